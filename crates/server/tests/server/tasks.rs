//! Sending, getting, listing and cancelling.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    client::{answer, id, message, message_with, remark, state, to_worker},
    model::delegate,
    site::serve,
};

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

#[tokio::test]
async fn a_delegation_is_a_task_on_both_bindings_with_its_report_and_its_usage() {
    let (_site, _server, acme) = serve("").await;

    let sent = json!({"message": message(&delegate("worker", "a\0b"))});
    let task = acme.post("/message:send", sent).await.json::<Value>().await.unwrap()["task"].take();

    assert!(answer(&task).contains(r"a\u0000b"), "{task}");
    assert_eq!(acme.rpc("GetTask", json!({"id": id(&task)})).await, task);
    let report = acme.get(&format!("/runs/{}/report", id(&task))).await;
    assert_eq!((&report["run"], &report["delegations"][0]["result"]), (&task["id"], &json!("a\0b")));
    let usage = acme.get("/usage?by=model,month&since=2020-01").await;
    assert_eq!((&usage[0]["model"], &usage[0]["usage"]), (&json!("mock/usual"), &report["usage"]));
    assert_eq!(acme.get("/usage?by=model&until=2020-01").await, json!([]));
}

#[tokio::test]
async fn a_repeated_message_gives_the_same_task_and_another_under_its_id_is_refused() {
    let (site, server, acme) = serve("").await;
    let sent = message("once");

    let mut tasks = join_all((0..8).map(|_| acme.send(sent.clone()))).await;
    tasks.push(acme.send(sent.clone()).await);

    assert!(tasks.iter().all(|task| *task == tasks[0]), "{tasks:?}");
    assert_eq!((answer(&tasks[0]), site.model.count("once")), ("once", 1));
    assert_eq!(acme.send(message_with("twice", "messageId", &sent["messageId"])).await["code"], -32602);
    assert_ne!(id(&server.client("bolt").send(sent).await), id(&tasks[0]));
}

#[tokio::test]
async fn a_context_is_a_conversation_that_goes_on_past_a_failure_and_is_one_tenants() {
    let (_site, server, acme) = serve("").await;
    let context = acme.say("one").await["contextId"].take();
    let next = |text| message_with(text, "contextId", &context);

    acme.send(next("two")).await;
    let failed = acme.send(next("fail")).await;

    assert!(state(&failed) == "FAILED" && remark(&failed).contains("as asked"), "{failed}");
    assert_eq!(answer(&acme.send(next("recall")).await), "one, two, recall");
    assert_eq!(answer(&server.client("bolt").send(next("recall")).await), "recall");
    assert_eq!(answer(&acme.say("recall").await), "recall");
}

#[tokio::test]
async fn files_and_data_reach_the_model() {
    let (site, _server, acme) = serve("").await;
    let parts =
        json!([{"text": "See."}, {"raw": PIXEL}, {"raw": "77u/YSxi", "filename": "t.csv"}, {"data": {"k": "v"}}]);

    for mut sent in [message(""), to_worker("")] {
        sent["parts"] = parts.clone();
        let task = acme.send(sent).await;

        assert_eq!(
            answer(&task),
            "See.\n\n[Attached: part 2]\n\n<input from=\"t.csv\">\na,b\n</input>\n\n{\"k\":\"v\"}"
        );
        assert!(site.model.requests().last().unwrap().to_string().contains(PIXEL));
    }
}

#[tokio::test]
async fn a_bad_message_is_refused_with_its_cause_and_makes_no_task() {
    let (_site, _server, acme) = serve("").await;
    for (field, value, code, cause) in [
        ("messageId", json!(""), -32602, "messageId"),
        ("contextId", json!("a\0"), -32602, "contextId"),
        ("role", json!("ROLE_AGENT"), -32602, "role"),
        ("parts", json!([]), -32602, "parts"),
        ("parts", json!([{"text": " "}]), -32602, "empty"),
        ("parts", json!([{"url": "file:notes.md"}]), -32005, "raw"),
        ("parts", json!([{"raw": "AAEC", "filename": "a.bin"}]), -32005, "a.bin"),
        ("metadata", json!({"agent": "nobody"}), -32602, "nobody"),
        ("metadata", json!({"agent": 7}), -32602, "metadata.agent"),
        ("taskId", json!("0123456789abcdef"), -32001, "0123456789abcdef"),
    ] {
        let error = acme.send(message_with("hi", field, value)).await;
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(cause), "{error}");
    }
    assert_eq!(acme.get("/tasks").await["totalSize"], 0);
}

#[tokio::test]
async fn a_caller_is_autonomous_to_the_gate_and_a_refusal_is_rejected() {
    let (site, _server, acme) = serve("agents.delegation_mode = 'explicit_request_only'").await;

    let task = acme.send(to_worker("hi")).await;

    assert!(state(&task) == "REJECTED" && remark(&task).contains("explicit_only"), "{task}");
    assert_eq!(answer(&acme.say("/agent spawn worker hi").await), "/agent spawn worker hi");
    assert_eq!(site.model.count("hi"), 0);
}

#[tokio::test]
async fn a_list_has_pages_and_filters() {
    let (_site, _server, acme) = serve("").await;
    let mut made = Vec::new();
    for text in ["a", "b", "fail", "c", "d"] {
        made.insert(0, id(&acme.say(text).await));
    }

    let (mut listed, mut token) = (Vec::new(), String::new());
    for _ in 0..3 {
        let page = acme.get(&format!("/tasks?pageSize=2&pageToken={token}")).await;
        assert!(page["totalSize"] == 5 && page["tasks"][0]["artifacts"].is_null(), "{page}");
        listed.extend(page["tasks"].as_array().unwrap().iter().map(id));
        token = page["nextPageToken"].as_str().unwrap().into();
    }

    assert_eq!((&listed, &*token), (&made, ""));
    assert_eq!(acme.get("/tasks?status=TASK_STATE_FAILED").await["tasks"][0]["id"], made[2]);
    assert_eq!(acme.get("/tasks?status=TASK_STATE_AUTH_REQUIRED").await["totalSize"], 0);
    assert_eq!(acme.get("/tasks?statusTimestampAfter=2999-01-01T00:00:00Z").await["totalSize"], 0);
    let one = acme.get(&format!("/tasks?contextId={}&includeArtifacts=true&historyLength=0", made[0])).await;
    assert!(answer(&one["tasks"][0]) == "d" && one["totalSize"] == 1 && one["tasks"][0]["history"].is_null());
    assert_eq!(acme.open("/tasks?pageToken=x").await.status(), 400);
}

#[tokio::test]
async fn cancelling_stops_a_live_run_with_its_workers_and_a_queued_one_before_it_begins() {
    let (site, _server, acme) = serve("tenants.acme.max_runs = 1").await;
    let live = acme.submit(&delegate("worker", "hold on")).await;
    site.model.until_asked("hold on").await;
    let queued = acme.submit("never").await;

    for task in [&queued, &live, &live] {
        assert_eq!(state(&acme.cancel(task).await), "CANCELED");
    }

    assert_eq!(acme.get(&format!("/runs/{live}/report")).await["delegations"][0]["status"], "cancelled");
    let done = acme.say("later").await;
    assert_eq!(acme.cancel(&id(&done)).await["code"], -32002);
    assert_eq!(site.model.count("never"), 0);
    assert_eq!(acme.open(&format!("/runs/{queued}/report")).await.status(), 409);
}
