//! Tool output, diffs and usage on their way to the editor, and images on their way from it.

use std::sync::Arc;

use depute::{
    async_trait,
    llm::{Endpoint, LlmError, LlmProvider, Message, Reply, Request},
};
use depute_acp::Server;
use depute_testkit::{World, call, calls, delegate, say, turns};
use serde_json::{Value, json};

use crate::editor::Editor;

/// A GIF of one pixel.
const GIF: &str = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7";

fn updates<'a>(editor: &'a Editor, kind: &str) -> Vec<&'a Value> {
    editor.updates.iter().filter(|update| update["sessionUpdate"] == kind).collect()
}

#[tokio::test]
async fn a_call_ends_with_its_output_and_an_edit_with_its_diff() {
    let world = Arc::new(World::new("permissions.allow = ['write']"));
    let long = "new ".repeat(500);
    let edit = |old| calls([call("edit_file", json!({"path": "a.txt", "old": old, "new": long}))]);
    let read = |path| calls([call("read_file", json!({"path": path}))]);
    world.put("a.txt", "old text\n").put("long.txt", &"a line of some length\n".repeat(1000));
    world.lead(turns([read("a.txt"), edit("old"), edit("absent"), read("long.txt"), say("Done.")]));
    let mut editor = Editor::open(&world).await;
    editor.prompt("Go").await;

    let ends = updates(&editor, "tool_call_update");
    let text = |call: usize, part: usize| ends[call]["content"][part]["content"]["text"].as_str().unwrap();
    assert!(text(0, 0).contains("old text"));
    let diff = json!({"type": "diff", "path": world.paths.workspace.join("a.txt"), "oldText": "old", "newText": long});
    assert_eq!(ends[1]["content"], json!([diff]));
    assert!(ends[2]["status"] == "failed" && text(2, 0).contains("a.txt"));
    assert!(text(3, 0).len() < 9000 && text(3, 1).ends_with("more bytes are not shown."));
}

#[tokio::test]
async fn usage_gives_the_leads_window_and_what_all_agents_have_cost() {
    let priced = "{ context_window = 100000, price = { input = 1, output = 2 } }";
    let world = Arc::new(World::new(&format!("[models]\n'fake/lead' = {priced}\n'fake/worker' = {priced}")));
    world.lead(turns([calls([delegate("worker", "Go")]), say("One."), say("Two.")])).agent("worker", "", say("Done."));
    let mut editor = Editor::open(&world).await;
    editor.prompt("Go").await;
    editor.prompt("Again").await;

    let usage = updates(&editor, "usage_update").pop().unwrap();
    let cost = f64::from(world.host().runs(1).await.unwrap()[0].cost_usd.unwrap());
    assert_eq!((&usage["size"], &usage["cost"]["currency"]), (&json!(100_000), &json!("USD")));
    assert!(cost > 0.0 && (usage["cost"]["amount"].as_f64().unwrap() - cost).abs() < 1e-12);
    let input = world.models.last("lead").input_tokens;
    assert!((input..input + 100).contains(&usage["used"].as_u64().unwrap()), "{usage}");
}

/// Answers with its prompt, and the types of its attachments.
struct Seeing;

#[async_trait]
impl LlmProvider for Seeing {
    async fn complete(&self, request: Request<'_>) -> Result<Reply, LlmError> {
        let Message::User(prompt) = &request.history.messages()[0] else { panic!("it begins with the prompt") };
        let types: Vec<_> = prompt.attachments().iter().map(|it| it.media_type()).collect();
        Ok(Reply::text(format!("{prompt}: {}", types.join(" "))))
    }

    fn reads_attachments(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn an_image_reaches_the_lead_and_a_broken_one_is_refused() {
    let world = World::new("");
    let folder = world.paths.workspace.clone();
    let server = Server::new(move |_| Ok(world.builder().provider(Endpoint::new("fake", Seeing))));
    let mut editor = Editor::of(server, json!({})).await;
    editor.new_session(&folder, json!([])).await;
    let image = |data: &str| json!({"type": "image", "data": data, "mimeType": "image/gif"});
    let file = json!({"type": "resource", "resource": {"uri": "file:///b.gif", "blob": GIF}});
    assert_eq!(editor.prompt(json!([{"type": "text", "text": "Compare"}, image(GIF), file])).await, "end_turn");
    assert_eq!(editor.messages(), ["Compare [Attached: an image] [Attached: /b.gif]: image/png image/png"]);

    for (data, why) in [("*", "not in Base64"), ("", "no PNG"), (&GIF[..20], "cannot be opened")] {
        let error = editor.prompt(json!([image(data)])).await;
        assert!(error.contains(why), "{error}");
    }
    let command = json!([{"type": "text", "text": "/agent spawn worker Look"}, image(GIF)]);
    assert!(editor.prompt(command).await.contains("a command takes no image"));
}

#[tokio::test]
async fn each_call_of_a_step_shows_its_output_although_others_are_still_open() {
    let world = Arc::new(World::new(""));
    let write = call("write_file", json!({"path": "b.txt", "content": ""}));
    world.put("a.txt", "THE TEXT").lead(calls([call("read_file", json!({"path": "a.txt"})), write]));
    let mut editor = Editor::open(&world).await;
    editor.begin("Go").await;
    editor.until(|message| message["method"] == "session/request_permission").await;
    assert!(updates(&editor, "tool_call_update")[0]["content"].to_string().contains("THE TEXT"));
}

#[tokio::test]
async fn a_call_that_a_cancellation_left_open_is_not_shown_again_at_the_next_prompt() {
    let world = Arc::new(World::new(""));
    world.lead(turns([calls([call("write_file", json!({"path": "a.txt", "content": ""}))]), say("Next.")]));
    let mut editor = Editor::open(&world).await;
    editor.begin("Go").await;
    editor.until(|message| message["method"] == "session/request_permission").await;
    editor.cancel().await;
    assert_eq!(editor.ending().await, "cancelled");
    assert_eq!(editor.prompt("Again").await, "end_turn");
    assert_eq!(editor.calls(), [""; 0]);
}
