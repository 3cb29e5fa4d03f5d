//! The limits on requests and on runs.

use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    client::{Events, answer, message, state},
    model::delegate,
    site::{eventually, serve, token},
};

#[tokio::test]
async fn a_request_past_the_size_is_refused_whether_or_not_it_says_its_length() {
    let (_site, server, acme) = serve("server.max_request_bytes = 1000").await;

    assert_eq!(acme.post("/message:send", json!({"message": message(&"a".repeat(1000))})).await.status(), 413);

    let mut connection = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let head = format!("POST / HTTP/1.1\r\nAuthorization: Bearer {}\r\nTransfer-Encoding: chunked\r\n", token("acme"));
    connection.write_all(format!("{head}\r\n800\r\n{}\r\n", "a".repeat(0x800)).as_bytes()).await.unwrap();
    let mut status = [0; 12];
    connection.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn deep_nesting_is_a_parse_error() {
    let (_site, _server, acme) = serve("").await;
    let body = format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {}"#, "[".repeat(100_000));

    let response = acme.request(Method::POST, "/").body(body).send().await.unwrap();

    assert_eq!(response.json::<serde_json::Value>().await.unwrap()["error"]["code"], -32700);
}

#[tokio::test]
async fn a_tenant_past_its_rate_is_told_when_to_come_back_and_others_are_served() {
    let (_site, server, acme) = serve("server.requests_per_minute = 1").await;
    assert_eq!(acme.open("/tasks").await.status(), 200);

    let refused = acme.open("/tasks").await;

    assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"));
    assert_eq!(server.client("bolt").open("/tasks").await.status(), 200);
}

#[tokio::test]
async fn a_stream_counts_as_an_open_request_until_its_caller_hangs_up() {
    let (_site, _server, acme) = serve("server.max_open_requests = 1").await;
    let stream = Events::of(acme.post("/message:stream", json!({"message": message("hold on")})).await);

    assert_eq!(acme.open("/tasks").await.status(), 429);
    drop(stream);
    eventually(async || acme.open("/tasks").await.status() == 200).await;
}

#[tokio::test]
async fn a_tenant_with_too_many_unfinished_tasks_must_end_one_first() {
    let (_site, _server, acme) = serve("server.max_unfinished_tasks = 1").await;
    let first = acme.submit("hold on").await;

    assert!(acme.say("more").await["message"].as_str().unwrap().contains("max_unfinished_tasks"));
    acme.cancel(&first).await;
    assert_eq!(answer(&acme.say("more").await), "more");
}

#[tokio::test]
async fn runs_past_either_cap_queue_and_tenants_take_turns() {
    let (site, server, acme) = serve("server.max_runs = 2\ntenants.bolt.max_runs = 1").await;
    let bolt = server.client("bolt");
    for (client, text) in [(&bolt, "hold bolt"), (&acme, "hold acme")] {
        client.submit(text).await;
        site.model.until_asked(text).await;
    }
    let mut queued = Vec::new();
    for _ in 0..10 {
        queued.push(acme.submit("flood").await);
    }
    let (capped, single) = (bolt.submit("capped").await, server.client("cloud").submit("single").await);
    assert_eq!(site.model.requests().len(), 2);

    site.model.release("acme");
    for task in &queued {
        acme.until(task, "COMPLETED").await;
    }

    server.client("cloud").until(&single, "COMPLETED").await;
    assert!(site.model.requests()[2..4].iter().any(|request| request.to_string().contains("\"single\"")));
    assert_eq!(state(&bolt.task(&capped).await), "SUBMITTED");
    site.model.release("bolt");
    bolt.until(&capped, "COMPLETED").await;
}

#[tokio::test]
async fn one_tenants_workers_take_none_of_anothers_slots() {
    let (site, server, acme) = serve("agents.max_concurrent = 1").await;
    acme.submit(&delegate("worker", "hold on")).await;
    site.model.until_asked("hold on").await;
    acme.submit(&delegate("worker", "second")).await;

    assert!(answer(&server.client("bolt").say(&delegate("worker", "free")).await).contains("free"));
    assert_eq!(site.model.count("second"), 0);
}
