//! Connectors, against a small server in Python and against the official ones.

use std::{net::TcpListener, process::Stdio};

use depute_llm::{ToolCall, ToolContext, ToolExecutor, ToolSpec};
use depute_tools::{Connectors, Environment, ProcessTree};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::world::{Outcome, World, assert_fails, mark, outcome, processes_with, until};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/server.py");

fn table(name: &str) -> String {
    format!("[connectors.{name}]\ncommand = 'python3'\nargs = ['{SERVER}']\n")
}

fn connect(settings: &str) -> (World, Connectors) {
    let world = World::new(settings);
    let connectors = Connectors::new(&world.settings, &world.paths, vec!["HOME".into()]);
    (world, connectors)
}

async fn call(connectors: &Connectors, tool: &str, arguments: Value) -> Outcome {
    let context = ToolContext::new("agent", std::env::temp_dir());
    outcome(connectors.execute(&ToolCall::new(tool, arguments), &context).await)
}

#[tokio::test]
async fn a_server_starts_once_on_first_need_and_all_its_pages_are_read() {
    let (world, connectors) = connect(&(table("a") + &table("unused")));
    let (specs, again) = tokio::join!(connectors.specs("a"), connectors.specs("a"));
    let specs = specs.unwrap();
    assert_eq!((specs.len(), again.unwrap().len()), (10, 10));
    assert_eq!(world.text("methods").matches("initialize\n").count(), 1);
    assert_eq!(specs.iter().filter(|it| it.is_read_only()).map(ToolSpec::name).collect::<Vec<_>>(), ["mcp__a__echo"]);
    assert_eq!(call(&connectors, "mcp__a__echo", json!({"x": 1})).await.unwrap(), r#"{"x": 1}"#);
}

#[tokio::test]
async fn an_alias_reaches_its_tool_and_rules_on_the_real_name_reach_the_alias() {
    let (_world, connectors) = connect(&table("a"));
    let specs = connectors.specs("a").await.unwrap();
    for real in ["odd.name".into(), "x".repeat(70) + "1", "x".repeat(70) + "2"] {
        let rule = format!("mcp__a__{real}").parse().unwrap();
        let spec = specs.iter().find(|spec| spec.is_covered_by(&rule)).unwrap();
        assert!(ToolSpec::is_legal_name(spec.name()) && spec.is_in("mcp__a"));
        assert_eq!(call(&connectors, spec.name(), json!({})).await.unwrap(), real);
    }
}

#[tokio::test]
async fn results_are_bounded_and_the_environment_is_listed() {
    let (_world, connectors) = connect(&(table("a") + "env = { GIVEN = '1' }"));
    connectors.specs("a").await.unwrap();
    let flood = call(&connectors, "mcp__a__flood", json!({})).await.unwrap();
    assert!(flood.len() < 65 << 10 && flood.contains("2000000 bytes"));
    assert_fails(call(&connectors, "mcp__a__fail", json!({})).await, "fail");
    assert_fails(call(&connectors, "mcp__a__echo", json!([])).await, "JSON object");
    let names = call(&connectors, "mcp__a__variables", json!({})).await.unwrap();
    let seen = ["GIVEN", "PATH", "HOME", "CARGO_PKG_NAME"].map(|name| names.split(' ').any(|it| it == name));
    assert_eq!(seen, [true, true, false, false]);
}

#[tokio::test]
async fn a_call_that_times_out_is_cancelled() {
    let (world, connectors) = connect(&(table("a") + "timeout = '100ms'"));
    connectors.specs("a").await.unwrap();
    assert_fails(call(&connectors, "mcp__a__hang", json!({})).await, "timed out after 100ms");
    until(|| world.text("methods").contains("notifications/cancelled")).await;
}

#[tokio::test]
async fn a_dead_server_fails_its_own_call_and_is_started_again() {
    let (world, connectors) = connect(&(table("a") + &table("b")));
    tokio::try_join!(connectors.specs("a"), connectors.specs("b")).unwrap();
    assert_fails(call(&connectors, "mcp__a__crash", json!({})).await, "`a` failed");
    call(&connectors, "mcp__b__echo", json!({})).await.unwrap();
    call(&connectors, "mcp__a__echo", json!({})).await.unwrap();
    assert_eq!(world.text("methods").matches("tools/call").count(), 3);
}

#[tokio::test]
async fn a_server_that_cannot_start_says_why_and_is_not_tried_again_at_once() {
    let (world, connectors) = connect(
        "connectors.missing.command = 'no-such-program'
         connectors.broken = { command = 'sh', args = ['-c', 'echo >> starts; echo no licence >&2'] }",
    );
    assert_fails(connectors.specs("missing").await, "`no-such-program`: No such file");
    assert_fails(connectors.specs("unknown").await, "not in the settings");
    for _ in 0..2 {
        assert_fails(connectors.specs("broken").await, "no licence");
    }
    assert_eq!(world.text("starts"), "\n");
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_times_out() {
    let (_world, connectors) = connect("connectors.a = { command = 'sleep', args = ['300'] }");
    assert_fails(connectors.specs("a").await, "timed out after 15s");
    let (_world, connectors) =
        connect("connectors.a = { command = 'sleep', args = ['300'], timeout = '10m', start_timeout = '20s' }");
    assert_fails(connectors.specs("a").await, "timed out after 20s");
}

#[tokio::test]
async fn a_server_that_stops_reading_is_said_to_have_closed_the_connection() {
    let hello = r#"{"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}"#;
    let script = format!(r#"read line; exec <&-; echo '{{"jsonrpc": "2.0", "id": 0, "result": {hello}}}'; sleep 300"#);
    let (_world, connectors) = connect(&format!("connectors.a = {{ command = 'sh', args = ['-c', {script:?}] }}"));
    assert_eq!(connectors.specs("a").await.unwrap_err().cause(), "it closed the connection");
}

#[tokio::test]
async fn a_servers_processes_end_on_shutdown_and_on_drop() {
    for shut_down in [true, false] {
        let ((_world, connectors), mark) = (connect(&table("a")), mark());
        connectors.specs("a").await.unwrap();
        call(&connectors, "mcp__a__fork", json!({"seconds": mark})).await.unwrap();
        until(|| processes_with(&mark) == 1).await;
        if shut_down {
            connectors.shutdown().await;
            assert_fails(call(&connectors, "mcp__a__echo", json!({})).await, "shut down");
        } else {
            drop(connectors);
        }
        until(|| processes_with(&mark) == 0).await;
    }
}

/// The server on HTTP, and its port.
async fn serve_http(folder: &World) -> (ProcessTree, String) {
    let mut command = Environment::new(Vec::new()).command("python3");
    command.args([SERVER, "http"]).current_dir(folder.path("")).stdout(Stdio::piped());
    let mut server = ProcessTree::spawn(command).unwrap();
    let port = BufReader::new(server.child().stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    (server, port)
}

#[tokio::test]
async fn an_answer_of_over_16_mib_fails_its_call_at_once_and_says_so_on_every_transport() {
    let folder = World::new("");
    let (_server, port) = serve_http(&folder).await;
    let on_http =
        |path| format!("[connectors.a]\nurl = 'http://127.0.0.1:{port}/{path}'\ntoken_env = 'CARGO_PKG_NAME'");
    for settings in [table("a"), on_http("json"), on_http("events")] {
        let (_world, connectors) = connect(&settings);
        connectors.specs("a").await.unwrap();
        assert_fails(call(&connectors, "mcp__a__flood", json!({"times": 3})).await, "answer is larger than 16 MiB");
        assert_eq!(call(&connectors, "mcp__a__echo", json!({})).await.unwrap(), "{}");
    }
}

#[tokio::test]
async fn a_server_on_http_gets_its_token_and_errors_do_not_show_its_address() {
    let folder = World::new("");
    let (server, port) = serve_http(&folder).await;
    let url = format!("url = 'http://127.0.0.1:{port}/mcp?key=hush'");
    let (_world, connectors) = connect(&format!(
        "[connectors]\na = {{ {url}, token_env = 'CARGO_PKG_NAME' }}\nb = {{ {url} }}\nc = {{ {url}, token_env = 'UNSET' }}"
    ));
    connectors.specs("a").await.unwrap();
    assert_eq!(call(&connectors, "mcp__a__echo", json!({})).await.unwrap(), "{}");
    // This server's 401 has no `WWW-Authenticate`.
    assert_fails(connectors.specs("b").await, "(HTTP 401); the user can run `depute login b`");
    assert_fails(connectors.specs("c").await, "`UNSET` is not set");
    server.end().await;
    let error = call(&connectors, "mcp__a__echo", json!({})).await.unwrap_err();
    assert!(!error.contains("hush"), "{error}");
}

#[tokio::test]
#[ignore = "needs `npm install -g @modelcontextprotocol/server-everything`"]
async fn the_official_everything_server_works_on_stdio_and_http() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = Environment::new(Vec::new()).command("mcp-server-everything");
    command.arg("streamableHttp").env("PORT", port.to_string()).stdout(Stdio::null()).stderr(Stdio::null());
    let _server = ProcessTree::spawn(command).unwrap();
    until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    for place in ["command = 'mcp-server-everything'".into(), format!("url = 'http://127.0.0.1:{port}/mcp'")] {
        let (_world, connectors) = connect(&format!("connectors.all.{place}"));
        assert!(connectors.specs("all").await.unwrap().len() > 5);
        assert_eq!(call(&connectors, "mcp__all__echo", json!({"message": "hi"})).await.unwrap(), "Echo: hi");
        assert!(call(&connectors, "mcp__all__get-tiny-image", json!({})).await.unwrap().contains("image/png"));
        assert_fails(call(&connectors, "mcp__all__get-sum", json!({"a": "x"})).await, "Invalid");
        connectors.shutdown().await;
    }
}

#[tokio::test]
#[ignore = "needs `npm install -g @modelcontextprotocol/server-filesystem`"]
async fn the_official_filesystem_server_works() {
    let (world, connectors) = connect("connectors.fs = { command = 'mcp-server-filesystem', args = ['.'] }");
    connectors.specs("fs").await.unwrap();
    call(&connectors, "mcp__fs__write_file", json!({"path": world.path("f"), "content": "text"})).await.unwrap();
    assert_eq!(call(&connectors, "mcp__fs__read_text_file", json!({"path": world.path("f")})).await.unwrap(), "text");
}

#[tokio::test]
async fn tools_are_listed_again_once_the_server_says_that_they_have_changed() {
    let (_world, connectors) = connect(&table("a"));
    let before = connectors.specs("a").await.unwrap().len();
    call(&connectors, "mcp__a__echo", json!({"add": "late"})).await.unwrap();
    // The notification is handled beside the call, and before the next one ends.
    call(&connectors, "mcp__a__echo", json!({})).await.unwrap();
    assert_eq!(connectors.specs("a").await.unwrap().len(), before + 1);
    assert_eq!(call(&connectors, "mcp__a__late", json!({})).await.unwrap(), "late");
}

fn connect_to_newest_version() -> (World, Connectors) {
    connect(&format!("connectors.a = {{ command = 'python3', args = ['{SERVER}', 'new'] }}"))
}

#[tokio::test]
async fn a_server_of_the_newest_version_tells_of_changed_tools_through_a_subscription() {
    let (world, connectors) = connect_to_newest_version();
    let before = connectors.specs("a").await.unwrap().len();
    until(|| world.text("methods").contains("subscriptions/listen")).await;
    // To subscribe counts as a change itself, which this takes up.
    call(&connectors, "mcp__a__echo", json!({})).await.unwrap();
    connectors.specs("a").await.unwrap();
    let listings = world.text("methods").matches("tools/list").count();
    connectors.specs("a").await.unwrap();
    assert_eq!(world.text("methods").matches("tools/list").count(), listings);

    call(&connectors, "mcp__a__echo", json!({"add": "late"})).await.unwrap();
    call(&connectors, "mcp__a__echo", json!({})).await.unwrap();
    assert_eq!(connectors.specs("a").await.unwrap().len(), before + 1);
}

#[tokio::test]
async fn a_question_for_the_user_is_declined_and_the_call_goes_on() {
    let (_world, connectors) = connect_to_newest_version();
    connectors.specs("a").await.unwrap();
    assert_eq!(call(&connectors, "mcp__a__echo", json!({"ask": true})).await.unwrap(), "decline kept");
}
