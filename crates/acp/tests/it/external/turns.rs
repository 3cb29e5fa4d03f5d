//! One turn: what the agent is given, what it asks, and how it ends.

use std::time::Duration;

use depute::{Decision, EventKind, SpawnRequest, Status, llm::Attachment};
use depute_testkit::Answers;
use serde_json::json;

use super::*;

#[tokio::test]
async fn it_gets_its_folder_its_own_variables_and_nothing_else() {
    let file_request = r#"request fs/read_text_file '"path":"/a"'"#;
    let talk = r#"say "$GIVEN"; say " ${CARGO_MANIFEST_DIR:-hidden}""#;
    let mut world = playing("", &format!("{talk}; {CALL}; {file_request}; say Done.; stop end_turn"));
    guest(&mut world).env.insert("GIVEN".into(), "given".into());
    let launch = host(world.builder()).prepare(task()).await.unwrap();
    let mut events = launch.run().subscribe();
    let report = launch.complete().await.unwrap();

    assert_eq!((report.status, &*report.output), (Status::Completed, "given hidden\n\nDone."));
    let [hello, session, prompt, file] = &received(&world)[..] else { panic!("{:?}", received(&world)) };
    let capabilities = &hello["params"]["clientCapabilities"];
    assert_eq!(capabilities["fs"], json!({"readTextFile": false, "writeTextFile": false}));
    assert_eq!(capabilities["terminal"], false);
    assert_eq!(session["params"], json!({"cwd": world.paths.workspace, "mcpServers": []}));
    assert_eq!(prompt["params"]["prompt"], json!([{"type": "text", "text": "Help"}]));
    assert_eq!(file["error"]["code"], -32601);
    let mut calls = Vec::new();
    while let Some(event) = events.next().await {
        if let EventKind::Calling { call } = event.kind {
            calls.push([call.name, call.arguments]);
        }
    }
    assert_eq!(calls, [["Edit a", r#"{"n":1}"#]]);
}

#[tokio::test]
async fn only_the_end_of_a_turn_counts_as_completed() {
    for (script, status, cause) in [
        ("say Half; stop max_tokens", Status::BudgetExhausted, "limit on tokens"),
        ("stop max_turn_requests", Status::StepLimit, "limit on requests"),
        ("stop refusal", Status::Failed, "refused to go on"),
        ("stop cancelled", Status::Cancelled, "cancelled its turn"),
        ("stop made_up", Status::Failed, "a reason that Depute does not know: `made_up`"),
        ("reply '{}'", Status::Failed, "`sh` ended its turn without a `stopReason`"),
        (r"printf '\033[1;31mError:\033[0m no key\n' >&2; exit 1", Status::Failed, "its stderr ends: Error: no key"),
        (r#"send '"id":'$id',"error":{"code":-32000,"message":""}'"#, Status::Failed, "not signed in"),
        (r#"send '"id":'$id',"error":{"code":-32603,"message":"No quota"}'"#, Status::Failed, "failed: No quota"),
        ("say Half", Status::Failed, "`sh` ended before it had answered"),
        ("sleep 600 & exit 4", Status::Failed, "ended before it had answered (exit status: 4)"),
        ("seq 100000 >&2; exit 3", Status::Failed, "99999\n100000"),
    ] {
        let report = run(&playing("", script)).await;
        let error = report.error.unwrap_or_default();
        assert_eq!(&*report.output, if script.contains("Half") { "Half" } else { "" });
        assert!(report.status == status && error.contains(cause) && error.len() < 2200, "{script}: {error}");
    }
}

#[tokio::test]
async fn neither_a_stray_line_nor_another_sessions_update_joins_the_answer() {
    let world = playing("", &format!(r"printf '\377\n'; say Foreign | sed 's/\x22s\x22/\x22t\x22/'; {DONE}"));
    assert_eq!(&*run(&world).await.output, "Done.");
}

#[tokio::test]
async fn a_program_that_cannot_take_the_task_is_named() {
    let mut world = playing("", "");
    guest(&mut world).env.insert("VERSION".into(), "7".into());
    assert!(run(&world).await.error.unwrap().contains("version 7"));
    guest(&mut world).command = "no-such-agent".into();
    assert!(run(&world).await.error.unwrap().starts_with("`no-such-agent` did not start"));
}

#[tokio::test]
async fn its_requests_go_to_the_approver_and_never_get_an_always() {
    let (all, grant) =
        ("allow_always allow_once reject_always reject_once", Decision::ForAgent(Duration::from_mins(9)));
    for (decision, options, chosen, asks) in [
        (Some(Decision::Once), all, "allow_once", 2),
        (Some(grant), all, "allow_once", 1),
        (Some(Decision::ForAgent(Duration::ZERO)), all, "allow_once", 2),
        (Some(Decision::Deny), all, "reject_once", 2),
        (None, all, "reject_once", 0),
        (Some(grant), "allow_always reject_always", "cancelled", 0),
    ] {
        let diff = r#""content":[{"type":"diff","path":"/a","oldText":"x\n","newText":"y\n"}]"#;
        let change = format!(r#"update '"sessionUpdate":"tool_call_update","toolCallId":"c",{diff}'"#);
        let world =
            playing("permissions.ask = ['shell']", &format!("{CALL}; {change}; ask {options}; ask {options}; {DONE}"));
        let approver = decision.map(|decision| Answers::after(0, decision));
        let builder = approver.iter().fold(world.builder(), |builder, it| builder.approver(it.clone()));
        host(builder).run(task()).await.unwrap();

        let outcomes: Vec<_> = received(&world)[3..].iter().map(|it| it["result"]["outcome"].clone()).collect();
        let choices: Vec<_> = outcomes.iter().map(|it| it.get("optionId").unwrap_or(&it["outcome"])).collect();
        assert_eq!(choices, [chosen; 2]);
        let asked = approver.map(|it| it.asked()).unwrap_or_default();
        assert_eq!(asked.len(), asks);
        for request in asked {
            assert_eq!((&*request.call.name, &**request.lineage.last().unwrap()), ("Edit a", "guest"));
            assert_eq!(request.preview.unwrap(), "--- /a\n+++ /a\n@@ -1 +1 @@\n-x\n+y\n");
        }
    }
}

#[tokio::test]
async fn interrupting_it_ends_all_that_it_started() {
    let world = playing("", &format!("exec 3> $STATE/lock; flock 3; sleep 600 & {CALL}; wait"));
    assert_eq!(interrupted(&world).await.status, Status::Interrupted);

    // The lock is free only when the script and its child are both gone.
    let lock = fs::File::open(state_of(&world, "guest").join("lock")).unwrap();
    let all_gone = tokio::task::spawn_blocking(move || lock.lock());
    tokio::time::timeout(Duration::from_secs(60), all_gone).await.unwrap().unwrap().unwrap();
}

#[tokio::test]
async fn an_image_reaches_an_agent_that_takes_images_and_fails_any_other_before_its_prompt() {
    let image = Attachment::new("image/png", vec![1, 2, 3]);
    let mut world = playing("", DONE);
    let blind = host(world.builder()).run(task().with(image.clone())).await.unwrap();
    assert!(blind.error.unwrap().contains("image/png") && prompts(&world).is_empty());

    guest(&mut world).env.insert("CAN".into(), r#""promptCapabilities":{"image":true}"#.into());
    assert!(host(world.builder()).run(task().with(image.clone())).await.unwrap().is_flawless());
    assert_eq!(requests(&world, "session/prompt")[0]["prompt"][1]["data"], *image.to_base64());
}

#[tokio::test]
async fn a_table_without_a_description_is_only_for_an_explicit_request() {
    let mut world = playing("", DONE);
    guest(&mut world).description = None;
    let host = host(world.builder());
    assert!(host.find("guest").is_err());
    assert!(host.run(SpawnRequest::external("guest", "Help").explicit()).await.unwrap().is_flawless());
}
