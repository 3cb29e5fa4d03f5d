//! Questions, as `INPUT_REQUIRED`.

use serde_json::{Value, json};

use crate::{
    client::{answer, id, message_with, remark, state, to_worker},
    model::{call, delegate},
    site::serve,
};

pub(crate) fn write(path: &str) -> String {
    call("write_file", json!({"path": path, "content": "new"}))
}

pub(crate) fn reply(task: &Value, text: &str) -> Value {
    message_with(text, "taskId", id(task))
}

fn questions(task: &Value) -> &[Value] {
    assert_eq!(state(task), "INPUT_REQUIRED", "{task}");
    task["status"]["message"]["parts"][1]["data"]["questions"].as_array().unwrap()
}

#[tokio::test]
async fn a_workers_call_waits_without_a_place_until_its_caller_approves_it() {
    let (site, _server, acme) = serve("tenants.acme.max_runs = 1").await;
    let task = acme.say(&delegate("worker", &write("a.txt"))).await;
    assert_eq!(questions(&task)[0]["arguments"]["path"], "a.txt");
    assert!(remark(&task).contains("worker asks to call `write_file`"), "{task}");
    assert_eq!(answer(&acme.say("meanwhile").await), "meanwhile");

    assert_eq!(acme.send(reply(&task, "yes, unless it is new")).await["code"], -32602);
    assert_eq!(site.read("acme/a.txt"), None);
    let approval = reply(&task, "approve");
    let done = acme.send(approval.clone()).await;

    assert_eq!((state(&done), site.read("acme/a.txt").as_deref()), ("COMPLETED", Some("new")));
    assert_eq!(done["history"][1]["messageId"], approval["messageId"]);
    assert_eq!(acme.send(approval).await, done);
    assert_eq!(acme.send(reply(&task, "approve")).await["code"], -32004);
}

#[tokio::test]
async fn a_denial_gives_the_model_its_reason() {
    let (site, _server, acme) = serve("").await;
    let task = acme.send(to_worker(&write("a.txt"))).await;

    let done = acme.send(reply(&task, "deny: Not on Fridays.")).await;

    assert!(answer(&done).contains("Not on Fridays."), "{done}");
    assert_eq!(site.read("acme/a.txt"), None);
}

#[tokio::test]
async fn one_of_two_questions_can_be_decided_and_a_repeated_yes_decides_no_other() {
    let (site, _server, acme) = serve("").await;
    let both = ["a.txt", "b.txt"].map(|path| delegate("worker", &write(path))).join("\n");
    let task = acme.say(&both).await;
    let [first, second] = questions(&task) else { panic!("{task}") };
    let decision = |question: &Value| {
        let mut sent = reply(&task, "");
        sent["parts"] = json!([{"data": {"approve": true, "question": question}}]);
        sent
    };
    assert_eq!(acme.send(decision(&json!("ffff-9"))).await["code"], -32602);

    let approval = decision(&first["id"]);
    assert_eq!(questions(&acme.send(approval.clone()).await), std::slice::from_ref(second));
    let mut repeated = reply(&task, "approve");
    repeated["messageId"] = approval["messageId"].clone();
    assert_eq!(questions(&acme.send(repeated).await).len(), 1);
    answer(&acme.send(reply(&task, "no")).await);

    let written = |question: &Value| site.read(&format!("acme/{}", question["arguments"]["path"].as_str().unwrap()));
    assert_eq!((written(first).as_deref(), written(second)), (Some("new"), None));
}

#[tokio::test]
async fn cancelling_a_parked_task_closes_its_run_and_needs_neither_a_place_nor_a_model() {
    let (site, _server, acme) = serve("tenants.acme.max_runs = 1").await;
    let parked = [acme.say(&delegate("worker", &write("a.txt"))).await, acme.send(to_worker(&write("b.txt"))).await];
    let blocker = acme.submit("hold the place").await;
    site.model.until_asked("hold the place").await;
    let asked = site.model.requests().len();

    for task in &parked {
        assert_eq!(state(&acme.cancel(&id(task)).await), "CANCELED");
        let report = acme.get(&format!("/runs/{}/report", id(task))).await;
        assert!(report["status"] == "cancelled" && report["questions"].is_null(), "{report}");
        assert_eq!(report["delegations"][0]["status"], "cancelled");
    }

    acme.cancel(&blocker).await;
    assert_eq!((site.model.requests().len(), site.unfinished_runs().await), (asked, 0));
    let next = acme.send(message_with("recall", "contextId", &parked[0]["contextId"])).await;
    assert!(answer(&next).starts_with("call __delegate_to"), "{next}");
}

#[tokio::test]
async fn another_decision_under_the_same_message_id_is_an_error() {
    let (_site, _server, acme) = serve("").await;
    let task = acme.say(&write("a.txt")).await;
    let (approval, mut denial) = (reply(&task, "approve"), reply(&task, "deny"));
    denial["messageId"] = approval["messageId"].clone();

    assert_eq!(state(&acme.send(approval).await), "COMPLETED");

    assert_eq!(acme.send(denial).await["code"], -32602);
}
