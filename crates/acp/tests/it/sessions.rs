//! What each session has of its own, what they share, and how they end.

use std::{path::Path, sync::Arc};

use depute::{Host, Paths, Status};
use depute_acp::Server;
use depute_testkit::{World, call, calls, delegate, never, say, turns};
use serde_json::json;

use crate::editor::Editor;

#[tokio::test]
async fn sessions_have_their_own_folders_and_share_the_slots() {
    let settings = "model = 'fake/lead'\nagents.max_concurrent = 1\n";
    let world = Arc::new(World::new(settings));
    let reading = turns([calls([call("read_file", json!({"path": "a.txt"}))]), say("Read.")]);
    world.agent("slow", "", never()).lead(reading).put("other/a.txt", "the other's");
    world.put("other/.depute/agents/reader.md", "---\nname: reader\ndescription: Reads.\n---\nRead.");
    let mut editor = Editor::open(&world).await;
    editor.begin("/agent spawn slow Wait").await;
    editor.until_shown("working").await;

    let first = editor.session.clone();
    editor.new_session(&world.paths.workspace.join("other"), json!([])).await;
    assert!(editor.prompt("/agent spawn slow Wait").await.contains("unknown_target"));
    editor.begin("/agent spawn reader Read").await;
    editor.until_shown("queued").await;
    assert!(world.models.asked("lead").is_empty());

    assert_eq!(editor.call("session/close", json!({"sessionId": first})).await["result"], json!({}));
    assert_eq!([editor.ending().await, editor.ending().await], ["cancelled", "end_turn"]);
    assert!(world.models.last("lead").mentions("the other's"));
    editor.session = first;
    assert!(editor.prompt("Go").await.starts_with("there is no session"));
}

#[tokio::test]
async fn a_folder_whose_limits_the_shared_manager_would_not_keep_is_refused() {
    let world = Arc::new(World::new(""));
    world.put("strict/settings.toml", "agents.max_concurrent = 1\njournal.enabled = false");
    world.put("loose/settings.toml", "agents.max_spawn_depth = 3");
    let mut editor = Editor::open(&world).await;

    let refused = editor.new_session(&world.paths.workspace.join("strict"), json!([])).await;
    assert!(refused["error"]["message"].as_str().unwrap().contains("`agents.max_concurrent`, `journal.enabled`"));
    editor.new_session(&world.paths.workspace.join("loose"), json!([])).await;
    editor.prompt("/help").await;
    assert!(editor.messages()[0].contains("`agents.max_spawn_depth`, and this folder's is looser"));
}

#[tokio::test]
async fn a_bad_request_gets_an_error_and_the_connection_goes_on() {
    let world = Arc::new(World::new(""));
    world.put("broken/settings.toml", "modle = 'x'");
    let mut editor = Editor::open(&world).await;
    let workspace = &world.paths.workspace;
    for (cwd, cause) in [
        (Path::new("."), "no absolute path of a folder"),
        (&workspace.join("missing"), "no absolute path of a folder"),
        (&workspace.join("broken"), "modle"),
    ] {
        let response = editor.new_session(cwd, json!([])).await;
        assert!(response["error"]["message"].as_str().unwrap().contains(cause), "{response}");
    }
    let unknown = editor.call("session/made_up", json!({"sessionId": editor.session})).await;
    assert_eq!(unknown["error"]["code"], -32601);
    assert_eq!(editor.prompt("/help").await, "end_turn");
}

#[tokio::test]
async fn notices_come_once_and_as_notices_where_the_client_takes_them() {
    let world = Arc::new(World::new(""));
    world.lead(say("Hello."));
    let mut editor = Editor::connect(&world, json!({"session": {"notices": {}}})).await;
    let headers = json!([{"name": "Authorization", "value": "secret"}]);
    let servers = json!([
        {"type": "http", "name": "keyed", "url": "unused", "headers": headers},
        {"name": "My Docs", "command": "/no/such/server", "args": [], "env": []},
    ]);
    editor.new_session(&world.paths.workspace, servers).await;

    editor.prompt("Go").await;
    let notices: Vec<_> = editor.updates.iter().filter_map(|it| it["title"].as_str()).collect();
    let expected = ["connector `My_Docs`", "connector `keyed` gives no tools: its `url` is invalid"];
    assert!(notices.len() == 2 && notices.iter().zip(expected).all(|(it, part)| it.contains(part)), "{notices:?}");
    assert_eq!(editor.messages(), ["Hello."]);
    editor.prompt("Again").await;
    assert_eq!(editor.updates.len(), 1);
}

#[tokio::test]
async fn the_end_of_the_input_interrupts_the_runs_and_records_them() {
    let world = Arc::new(World::new(""));
    world.lead(calls([delegate("slow", "Wait")])).agent("slow", "", never());
    let mut editor = Editor::open(&world).await;
    editor.begin("Go").await;
    editor.until_shown("working").await;
    editor.leave().await;

    let stored = world.host().stored_run(None).await.unwrap();
    assert_eq!(stored.agents().map(|it| it.status).collect::<Vec<_>>(), [Status::Interrupted; 2]);
    assert!(matches!(stored.entries.last().unwrap().record, depute::subagent::Record::Closed { .. }));
}

#[tokio::test]
async fn a_prompt_may_follow_a_cancellation_at_once() {
    let world = Arc::new(World::new(""));
    world.lead(turns([calls([delegate("slow", "Wait")]), say("Next.")])).agent("slow", "", never());
    let mut editor = Editor::open(&world).await;
    editor.begin("Go").await;
    editor.until_shown("working").await;
    editor.cancel().await;
    editor.begin("Something else").await;
    assert_eq!([editor.ending().await, editor.ending().await], ["cancelled", "end_turn"]);
}

#[tokio::test]
async fn a_command_reaches_no_agent_of_another_folder() {
    let world = Arc::new(World::new(""));
    world.agent("worker", "", say("Done.")).put("other/a.txt", "");
    let mut editor = Editor::open(&world).await;
    editor.prompt("/agent spawn worker Go").await;
    let id = editor.updates.iter().find_map(|it| it["rawInput"]["id"].as_str()).unwrap();
    let command = format!("/agent status {id}");
    assert_eq!(editor.prompt(&*command).await, "end_turn");
    editor.new_session(&world.paths.workspace.join("other"), json!([])).await;
    let error = editor.prompt(command).await;
    assert!(error.contains(world.paths.workspace.to_str().unwrap()), "{error}");
}

#[tokio::test]
async fn without_a_journal_a_command_reaches_the_live_agents_of_its_own_folder_alone() {
    let world = Arc::new(World::new("journal.enabled = false"));
    world.agent("slow", "", never()).put("other/a.txt", "");
    let shared = world.clone();
    let server = Server::new(move |workspace| {
        let paths = Paths { workspace: workspace.folder, ..shared.paths.clone() };
        Ok(Host::builder(shared.settings.clone(), paths).provider(shared.endpoint()))
    });
    let mut editor = Editor::of(server, json!({})).await;
    editor.new_session(&world.paths.workspace, json!([])).await;
    editor.begin("/agent spawn slow Wait").await;
    editor.until_shown("working").await;
    let id = editor.updates.iter().find_map(|it| it["rawInput"]["id"].as_str()).unwrap().to_owned();

    editor.new_session(&world.paths.workspace.join("other"), json!([])).await;
    for command in [format!("/agent status {id}"), format!("/agent send {id} Stop"), format!("/agent cancel {id}")] {
        let error = editor.prompt(&*command).await;
        assert!(error.contains(world.paths.workspace.to_str().unwrap()), "{command}: {error}");
    }
    editor.prompt("/agent status").await;
    assert!(!editor.messages().concat().contains("slow"), "{:?}", editor.messages());

    editor.new_session(&world.paths.workspace, json!([])).await;
    for command in [format!("/agent status {id}"), "/agent status".into()] {
        assert_eq!(editor.prompt(command).await, "end_turn");
        assert!(editor.messages().concat().contains("running"), "{:?}", editor.messages());
    }
}

#[tokio::test]
async fn closing_the_first_session_ends_its_servers() {
    let world = Arc::new(World::new(""));
    world.lead(say("Hello."));
    let hello = r#"{"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}"#;
    let script = format!(
        r#"read line; echo '{{"jsonrpc": "2.0", "id": 0, "result": {hello}}}'; read line
        read line; echo '{{"jsonrpc": "2.0", "id": 1, "result": {{"tools": []}}}}'; cat > /dev/null; touch ended"#
    );
    let mut editor = Editor::connect(&world, json!({})).await;
    let servers = json!([{"name": "s", "command": "/bin/sh", "args": ["-c", script], "env": []}]);
    editor.new_session(&world.paths.workspace, servers).await;
    editor.prompt("Go").await;
    assert_eq!((editor.messages(), world.content("ended")), (vec!["Hello.".to_owned()], None));

    editor.call("session/close", json!({"sessionId": editor.session})).await;
    let ended = async {
        while world.content("ended").is_none() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), ended).await.unwrap();
}
