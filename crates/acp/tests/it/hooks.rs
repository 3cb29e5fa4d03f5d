//! An editor is shown what hooks have made of a turn, and not what the model wrote.

use std::sync::Arc;

use depute_testkit::{World, call, calls, say, turns};
use serde_json::json;

use crate::{
    editor::Editor,
    loading::{load, replayed, session_with},
};

fn world(event: &str, command: &str) -> Arc<World> {
    Arc::new(World::new(&format!(
        "permissions.allow = ['write']\nhooks.h = {{ on = '{event}', command = {command:?} }}"
    )))
}

#[tokio::test]
async fn a_loaded_session_shows_only_the_answers_that_a_hook_let_through() {
    let world =
        world("before_finish", "x=$(cat); case $x in *wrong*) exit 2;; esac; echo \"$x\" | sed s/SECRET/hidden/");
    world.lead(turns([say("A wrong SECRET."), say("The SECRET."), say("Plain.")]));
    let (editor, _) = load(&world, &session_with(&world, &["One", "Two"]).await).await;
    assert_eq!(replayed(&editor), ["user_ One", "agent The hidden.", "user_ Two", "agent Plain."]);
}

#[tokio::test]
async fn the_diff_of_a_rewritten_edit_is_that_of_the_edit_that_was_made() {
    let world = world("before_call", "sed s/WRITTEN/REWRITTEN/");
    let edit = call("edit_file", json!({"path": "a.txt", "old": "old", "new": "WRITTEN"}));
    world.put("a.txt", "old").lead(turns([calls([edit]), say("Done.")]));
    let mut editor = Editor::open(&world).await;
    editor.prompt("Go").await;
    let (loaded, _) = load(&world, &editor.session).await;
    for shown in [editor, loaded] {
        let diffs: Vec<_> = shown.updates.iter().filter_map(|it| it["content"][0]["newText"].as_str()).collect();
        assert_eq!(diffs, ["REWRITTEN"]);
    }
}

#[tokio::test]
async fn a_call_that_a_hook_refuses_is_shown_with_the_reason() {
    let world = world("before_call", "echo Not today. >&2; exit 2");
    world.lead(turns([calls([call("read_file", json!({"path": "a.txt"}))]), say("Done.")]));
    let mut editor = Editor::open(&world).await;
    editor.prompt("Go").await;
    assert_eq!(editor.calls(), ["read_file a.txt [failed]"]);
    assert!(editor.updates[0]["content"].to_string().contains("Not today."));
}

#[tokio::test]
async fn a_later_session_has_its_own_folders_hooks_and_each_once() {
    let world = world("before_finish", "echo >> seen.log");
    world.lead(say("Done.")).put("other/settings.toml", "model = 'fake/lead'");
    let mut editor = Editor::open(&world).await;
    for folder in ["", "other"] {
        editor.new_session(&world.paths.workspace.join(folder), json!([])).await;
        assert_eq!(editor.prompt("Go").await, "end_turn");
    }
    assert_eq!(world.content("seen.log").as_deref(), Some("\n"));
}
