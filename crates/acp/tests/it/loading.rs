//! A session is one lasting conversation, which a later process can load.

use std::sync::Arc;

use depute_testkit::{World, call, calls, never, say, turns};
use serde_json::{Value, json};

use crate::editor::Editor;

fn world() -> Arc<World> {
    let world = Arc::new(World::new(""));
    world.lead(turns([say("First."), say("Second."), say("Third.")]));
    world
}

/// Connects anew, and returns the editor with its response to `session/load`.
pub(crate) async fn load(world: &Arc<World>, session: &Value) -> (Editor, Value) {
    let mut editor = Editor::connect(world, json!({})).await;
    editor.session = session.clone();
    let request = json!({"sessionId": session, "cwd": world.paths.workspace, "mcpServers": []});
    let response = editor.call("session/load", request).await;
    (editor, response)
}

/// Has a session in which these are typed, and returns its id.
pub(crate) async fn session_with(world: &Arc<World>, prompts: &[&str]) -> Value {
    let mut editor = Editor::open(world).await;
    for &prompt in prompts {
        assert_eq!(editor.prompt(prompt).await, "end_turn");
    }
    let session = editor.session.clone();
    editor.leave().await;
    session
}

pub(crate) fn replayed(editor: &Editor) -> Vec<String> {
    let line = |it: &Value| Some(format!("{:.5} {}", it["sessionUpdate"].as_str()?, it["content"]["text"].as_str()?));
    editor.updates.iter().filter_map(line).collect()
}

#[tokio::test]
async fn a_loaded_session_shows_its_conversation_and_goes_on_in_the_same_run() {
    let world = world();
    let session = session_with(&world, &["One", "Two"]).await;
    let (mut editor, _) = load(&world, &session).await;
    assert_eq!(replayed(&editor), ["user_ One", "agent First.", "user_ Two", "agent Second."]);
    assert_eq!(editor.prompt("Three").await, "end_turn");
    assert_eq!(editor.messages(), ["Third."]);
    let runs = world.host().runs(10).await.unwrap();
    assert_eq!(runs.iter().map(|run| run.prompts).collect::<Vec<_>>(), [3]);
}

#[tokio::test]
async fn what_was_cleared_does_not_come_back_but_loads_by_its_own_id() {
    let world = world();
    let session = session_with(&world, &["One", "/clear"]).await;
    let (editor, response) = load(&world, &session).await;
    assert_eq!((replayed(&editor), &response["error"]), (vec![], &Value::Null));

    let run = world.host().runs(1).await.unwrap()[0].run;
    assert_eq!(replayed(&load(&world, &json!(run)).await.0), ["user_ One", "agent First."]);
}

#[tokio::test]
async fn an_unknown_session_does_not_load_and_takes_no_prompt() {
    let world = world();
    for id in ["../config.toml", "0123456789abcdef", ""] {
        let (mut editor, response) = load(&world, &json!(id)).await;
        assert_eq!(response["error"]["code"], -32602, "{response}");
        assert!(editor.prompt("Go").await.starts_with("there is no session"));
    }
}

#[tokio::test]
async fn a_resumed_session_goes_on_without_showing_its_conversation_again() {
    let world = world();
    let mut editor = Editor::connect(&world, json!({})).await;
    editor.session = session_with(&world, &["One"]).await;
    let request = json!({"sessionId": editor.session, "cwd": world.paths.workspace});
    assert_eq!(editor.call("session/resume", request).await["result"]["modes"]["currentModeId"], "default");
    assert!(replayed(&editor).is_empty());
    assert_eq!(editor.prompt("Two").await, "end_turn");
    assert_eq!(editor.messages(), ["Second."]);
}

#[tokio::test]
async fn a_loaded_session_shows_the_leads_calls_with_their_output() {
    let world = world();
    let read = |path| call("read_file", json!({"path": path}));
    world.put("a.txt", "THE TEXT").lead(turns([calls([read("a.txt"), read("b.txt")]), say("Read.")]));
    let (editor, _) = load(&world, &session_with(&world, &["Go"]).await).await;
    assert_eq!(editor.calls(), ["read_file a.txt [completed]", "read_file b.txt [failed]"]);
    assert!(editor.updates[1]["content"].to_string().contains("THE TEXT"));
}

#[tokio::test]
async fn a_conversation_loads_whichever_session_of_its_process_had_it_or_wants_it() {
    let world = world();
    let of_a_first = session_with(&world, &["One"]).await;
    let mut editor = Editor::open(&world).await;
    editor.new_session(&world.paths.workspace, json!([])).await;
    editor.prompt("Other").await;
    let of_a_second = std::mem::replace(&mut editor.session, of_a_first);

    let request = json!({"sessionId": editor.session, "cwd": world.paths.workspace});
    assert_eq!(editor.call("session/resume", request).await["error"], Value::Null);
    editor.prompt("Two").await;
    assert_eq!(editor.messages(), ["Second."]);
    assert_eq!(replayed(&load(&world, &of_a_second).await.0), ["user_ Other", "agent First."]);
}

#[tokio::test]
async fn loading_a_session_ends_its_turn_first() {
    let world = Arc::new(World::new(""));
    world.lead(calls([depute_testkit::delegate("slow", "Wait")])).agent("slow", "", never());
    let mut editor = Editor::open(&world).await;
    editor.begin("Go").await;
    editor.until_shown("working").await;
    let request = json!({"sessionId": editor.session, "cwd": world.paths.workspace, "mcpServers": []});
    editor.request("session/load", request).await;
    assert_eq!(editor.ending().await, "cancelled");
    assert!(editor.response().await["result"].is_object());
}

#[tokio::test]
async fn a_resumed_session_uses_no_id_again() {
    let world = world();
    let mut before = Editor::open(&world).await;
    before.prompt("One").await;
    let mut after = Editor::connect(&world, json!({})).await;
    after.session = before.session.clone();
    after.call("session/resume", json!({"sessionId": after.session, "cwd": world.paths.workspace})).await;
    after.prompt("Two").await;
    let id = |editor: &Editor| editor.updates.iter().find_map(|it| it.get("messageId").cloned()).unwrap();
    assert_ne!(id(&before), id(&after));
}
