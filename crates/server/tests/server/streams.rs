//! A2A's streams, and the stream of a run's events.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    approvals::{reply, write},
    client::{Events, id, message, remark, state},
    model::delegate,
    site::serve,
};

/// The answer, as a client puts it together from a stream.
fn assembled(responses: &[Value]) -> String {
    let mut text = String::new();
    for update in responses.iter().map(|it| &it["artifactUpdate"]).filter(|it| it.is_object()) {
        if update["append"] != true {
            text.clear();
        }
        text.push_str(update["artifact"]["parts"][0]["text"].as_str().unwrap());
    }
    text
}

fn last_state(responses: &[Value]) -> &str {
    state(&responses.last().unwrap()["statusUpdate"])
}

#[tokio::test]
async fn a_stream_tells_of_the_workers_and_ends_with_the_answer() {
    let (_site, _server, acme) = serve("").await;

    let sent = json!({"message": message(&delegate("worker", "found"))});
    let responses = Events::of(acme.post("/message:stream", sent).await).rest().await;

    assert_eq!(state(&responses[0]["task"]), "SUBMITTED");
    let remarks = responses.iter().map(|it| remark(&it["statusUpdate"])).filter(|text| !text.is_empty());
    assert_eq!(remarks.collect::<Vec<_>>(), ["worker has started", "worker has stopped: completed"]);
    assert!(assembled(&responses).contains("found") && last_state(&responses) == "COMPLETED", "{responses:?}");
}

#[tokio::test]
async fn a_run_outlasts_its_caller_who_can_subscribe_again() {
    let (site, _server, acme) = serve("").await;
    let mut first = Events::of(acme.post("/message:stream", json!({"message": message("hold tight")})).await);
    let task = id(&first.next().await.unwrap()["task"]);
    site.model.until_asked("hold tight").await;
    drop(first);

    let mut again = Events::of(acme.open(&format!("/tasks/{task}:subscribe")).await);
    assert_eq!(state(&again.next().await.unwrap()["task"]), "WORKING");
    site.model.release("tight");
    let responses = again.rest().await;

    assert_eq!((&*assembled(&responses), last_state(&responses)), ("Held tight", "COMPLETED"));
    assert_eq!(acme.rpc("SubscribeToTask", json!({"id": task})).await["code"], -32004);
}

#[tokio::test]
async fn the_leads_text_comes_before_its_reply_is_whole() {
    let (site, _server, acme) = serve("").await;
    let sent = json!({"message": message(&delegate("worker", "hold worker"))});
    let mut stream = Events::of(acme.post("/message:stream", sent).await);
    while remark(&stream.next().await.unwrap()["statusUpdate"]) != "worker has started" {}

    site.model.release("worker");
    let responses = stream.rest().await;

    let [.., draft, whole, _] = &responses[..] else { panic!("{responses:?}") };
    assert!(draft["artifactUpdate"]["lastChunk"] != true && whole["artifactUpdate"]["lastChunk"] == true);
    assert_eq!(assembled(std::slice::from_ref(draft)), assembled(&responses));
}

#[tokio::test]
async fn a_stream_ends_at_a_question_and_the_answer_opens_the_next() {
    let (_site, _server, acme) = serve("").await;
    let asked = Events::of(acme.post("/message:stream", json!({"message": message(&write("a"))})).await).rest().await;
    assert_eq!(last_state(&asked), "INPUT_REQUIRED");

    let sent = json!({"message": reply(&asked[0]["task"], "approve")});
    let responses = Events::of(acme.post("/message:stream", sent).await).rest().await;

    assert_eq!((state(&responses[0]["task"]), last_state(&responses)), ("WORKING", "COMPLETED"));
}

#[tokio::test]
async fn events_go_on_from_their_last_id_across_a_crash_with_none_lost_or_repeated() {
    let (site, server, acme) = serve("").await;
    let path = format!("/runs/{}/events", acme.submit(&delegate("worker", "hold it")).await);
    let mut events = Events::of(acme.open(&path).await);
    let mut seen = Vec::new();
    while seen.last().is_none_or(|event: &Value| event["agent_id"] != "worker") {
        seen.push(events.next().await.unwrap());
    }
    server.kill().await;

    let server = site.start().await;
    let acme = server.client("acme");
    let resumed = acme.request(Method::GET, &path).header("Last-Event-ID", events.last_id.unwrap()).send();
    let mut events = Events::of(resumed.await.unwrap());
    site.model.release("it");
    seen.extend(events.rest().await);

    assert_eq!(seen.pop(), Some(json!({"state": "completed"})));
    let mut whole = Events::of(acme.open(&path).await).rest().await;
    whole.pop();
    seen.retain(|event| event["position"].is_string());
    assert_eq!(seen, whole);
    let after_all = format!("{path}?after={}", events.last_id.unwrap());
    assert_eq!(Events::of(acme.open(&after_all).await).rest().await.len(), 1);
    assert_eq!(acme.open(&format!("{path}?after=soon")).await.status(), 400);
}
