//! The server as a client sees it, line by line.

#![allow(clippy::unwrap_used, reason = "this is test code, and a panic is how it fails")]

use depute::{
    AgentDefinition, Host, Job, Run, RunReport, SpawnOrigin, Status, async_trait,
    llm::{LlmErrorKind, ToolCall, ToolResult},
    subagent::hook::{Caller, Calling, Hook, Veto},
};
use depute_mcp_server::{serve, serve_on_demand};
use depute_testkit::{World, fail, never, say, slowly, turns};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex},
    task::JoinHandle,
    time::Instant,
};

struct Client {
    input: DuplexStream,
    output: Lines<BufReader<DuplexStream>>,
    server: JoinHandle<Option<RunReport>>,
    host: Host,
    hello: Value,
    last_id: u64,
    progress: Vec<Value>,
}

impl Client {
    async fn connect(host: Host) -> Self {
        Self::named("test", host).await
    }

    async fn named(name: &str, host: Host) -> Self {
        let standby = host.stand_by("test").await.unwrap();
        let serve = |input, output| async { serve_on_demand(standby, |_| {}, input, output).await.unwrap() };
        Self::of(name, host, serve).await
    }

    async fn of<F>(name: &str, host: Host, serve: impl FnOnce(DuplexStream, DuplexStream) -> F) -> Self
    where
        F: Future<Output = Option<RunReport>> + Send + 'static,
    {
        let ((input, reader), (writer, output)) = (duplex(1 << 16), duplex(1 << 16));
        let server = tokio::spawn(serve(reader, writer));
        let output = BufReader::new(output).lines();
        let mut client = Self { input, output, server, host, hello: Value::Null, last_id: 0, progress: Vec::new() };
        let about = json!({"name": name, "version": "1"});
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about});
        client.hello = client.ask("initialize", hello).await["result"].take();
        client.send(json!({"method": "notifications/initialized"})).await;
        client
    }

    fn run(&self) -> Run {
        self.host.manager().runs().remove(0)
    }

    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.input.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    async fn receive(&mut self) -> Value {
        serde_json::from_str(&self.output.next_line().await.unwrap().unwrap()).unwrap()
    }

    async fn begin(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params})).await;
    }

    async fn ask(&mut self, method: &str, params: Value) -> Value {
        self.begin(method, params).await;
        loop {
            match self.receive().await {
                reply if reply["id"] == self.last_id => return reply,
                other => self.progress.push(other["params"].clone()),
            }
        }
    }

    /// The result's text as JSON, with `isError` added.
    async fn call(&mut self, name: &str, arguments: Value) -> Value {
        let result = self.ask("tools/call", call(name, arguments)).await["result"].take();
        let mut shown: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        shown["isError"] = result["isError"].clone();
        shown
    }

    async fn text(&mut self, name: &str, arguments: Value) -> String {
        self.ask("tools/call", call(name, arguments)).await["result"]["content"][0]["text"].as_str().unwrap().into()
    }

    async fn tools(&mut self) -> Vec<Value> {
        self.ask("tools/list", json!({})).await["result"]["tools"].as_array().unwrap().clone()
    }

    async fn close(self) -> RunReport {
        drop(self.input);
        self.server.await.unwrap().unwrap()
    }
}

fn call(name: &str, arguments: Value) -> Value {
    json!({"name": name, "arguments": arguments, "_meta": {"progressToken": "p"}})
}

fn task(agent: &str) -> Value {
    json!({"target_agent_id": agent, "task": "Do it."})
}

#[tokio::test(start_paused = true)]
async fn a_client_gets_the_leads_tools_and_delegates_as_autonomous() {
    let world = World::new("");
    let mut client = Client::connect(world.agent("worker", "", say("done")).host()).await;
    let tools = client.tools().await;
    assert_eq!(tools.iter().map(|tool| &tool["name"]).collect::<Vec<_>>(), ["delegate_to", "subagent"]);
    for (tool, spec) in tools.iter().zip(client.host.stand_by("").await.unwrap().targets().specs()) {
        assert_eq!(tool["inputSchema"], serde_json::from_str::<Value>(spec.parameters().get()).unwrap());
    }
    assert!(tools[0]["description"].as_str().unwrap().ends_with("\n- worker: Does one job."));

    let result = client.call("delegate_to", task("worker")).await;
    assert_eq!((&result["status"], &result["result"]), (&json!("completed"), &json!("done")));
    assert_eq!(result["isError"], false);
    assert_eq!(client.close().await.delegations[0].origin, SpawnOrigin::Autonomous);
}

#[tokio::test(start_paused = true)]
async fn a_refusing_mode_lists_no_tool_and_a_forced_call_gets_the_gates_reason() {
    let modes = [
        ("delegation_mode = 'explicit_request_only'", "explicit_only"),
        ("delegation_mode = 'disabled'", "delegation_disabled"),
        ("enabled = false", "delegation_disabled"),
    ];
    for (setting, reason) in modes {
        let world = World::new(&format!("[agents]\n{setting}"));
        let mut client = Client::connect(world.agent("worker", "", say("done")).host()).await;
        assert!(client.tools().await.is_empty());
        let result = client.call("delegate_to", task("worker")).await;
        assert_eq!((&result["reason"], &result["isError"]), (&json!(reason), &json!(true)));
        assert_eq!((client.close().await.refusals.len(), world.models.count()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn long_calls_send_progress_and_return_before_a_client_gives_up() {
    let world = World::new("");
    world.agent("worker", "", slowly(100, turns([say("first"), say("second")])));
    let mut client = Client::connect(world.host()).await;
    let began = Instant::now();
    let id = client.call("delegate_to", task("worker")).await["id"].take();
    let progress: Vec<_> = client.progress.iter().map(|it| it["progress"].as_f64().unwrap()).collect();
    assert!(progress.len() > 10 && progress.is_sorted_by(|a, b| a < b), "{progress:?}");

    let mut seen = Vec::new();
    for action in ["wait", "wait", "send", "wait", "wait"] {
        let result = client.call("subagent", json!({"action": action, "id": id, "text": "More."})).await;
        seen.push(format!("{} {} {}", began.elapsed().as_secs(), result["status"], result["result"]).replace('"', ""));
    }
    assert_eq!(seen, ["90 running ", "100 completed first", "145 running ", "190 running ", "200 completed second"]);
}

#[tokio::test(start_paused = true)]
async fn cancelling_a_call_cancels_its_agent_and_no_other() {
    let world = World::new("");
    let mut client = Client::connect(world.agent("worker", "", never()).host()).await;
    client.call("delegate_to", json!({"target_agent_id": "worker", "task": "Stay.", "background": true})).await;
    client.begin("tools/call", call("delegate_to", task("worker"))).await;
    assert_eq!(client.receive().await["method"], "notifications/progress");
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": client.last_id}})).await;

    let agent = client.run().handle(client.run().list()[1].id).unwrap();
    assert_eq!(agent.wait().await.status, Status::Cancelled);
    assert_eq!(client.run().list()[0].status, Status::Running);
}

#[tokio::test(start_paused = true)]
async fn closing_the_input_cancels_what_runs_and_closes_the_run_without_delay() {
    let world = World::new("");
    let host = world.agent("worker", "", never()).host();
    let mut client = Client::connect(host.clone()).await;
    client.begin("tools/call", call("delegate_to", task("worker"))).await;
    client.receive().await;
    let closed_at = Instant::now();
    let report = client.close().await;
    assert_eq!([report.status, report.delegations[0].status], [Status::Cancelled; 2]);
    assert_eq!((closed_at.elapsed().as_secs(), host.manager().runs().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn bad_calls_get_errors_and_the_connection_goes_on() {
    let world = World::new("");
    let mut client = Client::connect(world.agent("worker", "", say("done")).host()).await;
    assert_eq!(client.ask("tools/call", call("handoff_to", task("worker"))).await["error"]["code"], -32602);
    assert_eq!(client.call("delegate_to", json!({"task": 7})).await["isError"], true);
    assert_eq!(client.call("delegate_to", task("nobody")).await["reason"], "unknown_target");
    assert_eq!(client.call("subagent", json!({"action": "wait", "id": "0123"})).await["isError"], true);
    assert_eq!(client.call("delegate_to", task("worker")).await["status"], "completed");
}

#[tokio::test(start_paused = true)]
async fn agents_too_many_to_describe_can_be_searched() {
    let world = World::new("");
    let agent = |n| AgentDefinition::new(format!("agent-{n}"), format!("Knows topic{n}x. {}", "And more. ".repeat(20)));
    let host = (0..400).map(agent).fold(world.builder(), |builder, it| builder.agent(it)).build().unwrap();
    let mut client = Client::connect(host).await;
    let tools = client.tools().await;
    assert!(tools[2]["name"] == "find_agents" && tools[0]["description"].to_string().contains(" with find_agents."));
    let found = client.ask("tools/call", call("find_agents", json!({"query": "topic317x"}))).await;
    assert!(found["result"]["content"][0]["text"].as_str().unwrap().contains("agent-317"));
}

#[tokio::test(start_paused = true)]
async fn the_tools_and_the_instructions_say_whether_agents_only_read() {
    for (settings, only_reads) in [
        ("", true),
        ("permissions.allow = ['write(docs/**)']", false),
        ("permissions.allow = ['shell(true)']", false),
        ("permissions = { allow = ['write', 'shell'], mode = 'plan' }", true),
    ] {
        let world = World::new(settings);
        let mut client = Client::connect(world.agent("worker", "", say("done")).host()).await;
        let hints: Vec<_> = client.tools().await.iter().map(|it| it["annotations"]["readOnlyHint"].clone()).collect();
        assert_eq!(hints, [only_reads; 2], "{settings}");
        let instructions = client.hello["instructions"].as_str().unwrap();
        assert!(instructions.contains("`delegate_to`") && instructions.len() < 2048);
        assert_eq!(instructions.contains("can only read"), only_reads);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_answer_comes_in_pages_that_fit_the_client_and_add_up_to_it() {
    let answer = "a \"line\" of the answer, é😀\n".repeat(3000);
    for (name, most) in [("claude-code", 32_000), ("codex-mcp-client", 9_000)] {
        let world = World::new("");
        let mut client = Client::named(name, world.agent("worker", "", say(&answer)).host()).await;
        let (mut text, mut read) = (client.text("delegate_to", task("worker")).await, String::new());
        loop {
            let (size, page) = (json!(text).to_string().len(), serde_json::from_str::<Value>(&text).unwrap());
            read += page["result"].as_str().unwrap();
            assert!(size <= most, "{size}");
            if page["truncated"].is_null() {
                break;
            }
            assert!(size > most * 9 / 10, "{size}");
            let next = json!({"action": "read", "id": page["id"], "offset": page["next_offset"]});
            text = client.text("subagent", next).await;
        }
        assert!(read == answer);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_list_comes_in_pages_of_whole_lines() {
    let world = World::new("");
    let mut client = Client::named("codex-mcp-client", world.agent("worker", "", say("done")).host()).await;
    for _ in 0..60 {
        client.call("delegate_to", json!({"target_agent_id": "worker", "task": "Do it. ".repeat(20)})).await;
    }
    let first = client.text("subagent", json!({"action": "list"})).await;
    let offset: usize = first.rsplit(' ').next().unwrap().trim_end_matches(".]").parse().unwrap();
    let second = client.text("subagent", json!({"action": "list", "offset": offset})).await;
    let agents = first.lines().chain(second.lines()).filter(|line| serde_json::from_str::<Value>(line).is_ok());
    assert_eq!(agents.count(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_delegates_nothing_leaves_no_run() {
    let world = World::new("");
    let mut client = Client::connect(world.agent("worker", "", say("done")).host()).await;
    client.tools().await;
    assert_eq!(client.text("subagent", json!({"action": "list"})).await, "You have started 0 agents.");
    assert!(client.text("find_agents", json!({"query": "worker"})).await.contains("- worker"));
    assert_eq!(client.call("subagent", json!({"action": "wait"})).await["isError"], true);
    assert_eq!(client.call("delegate_to", json!({})).await["isError"], true);
    drop(client.input);
    assert_eq!(client.server.await.unwrap(), None);
    assert_eq!(world.host().runs(10).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_host_can_serve_a_run_that_it_has_opened() {
    let world = World::new("");
    let host = world.agent("worker", "", say("done")).host();
    let launch = host.prepare(Job::Open("test".into())).await.unwrap();
    let id = launch.run().id();
    let mut client = Client::of("test", host, |input, output| async { serve(launch, input, output).await.ok() }).await;
    assert_eq!(client.tools().await[0]["annotations"]["readOnlyHint"], true);
    assert_eq!(client.call("delegate_to", task("worker")).await["result"], "done");
    assert_eq!(client.close().await.run, id);
}

#[tokio::test(start_paused = true)]
async fn a_long_connection_goes_on_and_keeps_only_recent_and_unread_agents_in_memory() {
    let world = World::new("");
    world.agent("worker", "", say("done")).agent("failer", "", fail(LlmErrorKind::Permanent));
    let mut client = Client::connect(world.host()).await;
    let unread = json!({"target_agent_id": "worker", "task": "Do it.", "background": true});
    let unread = client.call("delegate_to", unread).await["id"].take();
    let forgotten = client.call("delegate_to", task("worker")).await["id"].take();
    for _ in 0..125 {
        assert_eq!(client.call("delegate_to", task("worker")).await["status"], "completed");
        assert_eq!(client.call("delegate_to", task("failer")).await["status"], "failed");
    }
    assert_eq!(client.run().list().len(), 101);
    assert_eq!(client.call("subagent", json!({"action": "read", "id": forgotten})).await["isError"], true);
    assert_eq!(client.call("subagent", json!({"action": "wait", "id": unread})).await["result"], "done");

    let report = client.close().await;
    let stored = world.host().stored_run(None).await.unwrap().report;
    assert_eq!((stored.delegations.len(), stored.usage), (252, report.usage));
}

#[tokio::test(start_paused = true)]
async fn a_named_spawn_limit_and_the_budget_hold_over_the_whole_connection() {
    let world = World::new("agents.max_spawns = 120");
    let mut client = Client::connect(world.agent("worker", "", say("done")).host()).await;
    for _ in 0..120 {
        assert_eq!(client.call("delegate_to", task("worker")).await["status"], "completed");
    }
    assert_eq!(client.call("delegate_to", task("worker")).await["reason"], "spawn_limit");

    let budget = 20_000 + client.close().await.usage.total() * 2;
    let world = World::new(&format!("budget.tokens = {budget}"));
    let mut client = Client::connect(world.agent("worker", "", say("done")).host()).await;
    let mut completed = 0;
    while client.call("delegate_to", task("worker")).await["status"] == "completed" {
        completed += 1;
        assert!(completed < 10_000);
    }
    assert!(completed > 101, "some were released before the budget ran out");
    assert!(client.close().await.usage.total() <= budget);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_can_ask_for_a_check_that_the_rules_allow() {
    let world = World::new("permissions.allow = ['shell(true)', 'shell(false)']");
    let mut client = Client::connect(world.agent("worker", "", say("done")).host()).await;
    let checked = |check| json!({"target_agent_id": "worker", "task": "Do it.", "check": check});
    assert_eq!(client.call("delegate_to", checked("true")).await["check"], json!({"passed": true, "attempts": 1}));
    assert_eq!(client.call("delegate_to", checked("false")).await["status"], "check_failed");
    assert_eq!(client.call("delegate_to", checked("touch ran")).await["reason"], "not_permitted");
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_ends_with_nothing_under_way_leaves_a_completed_run() {
    let world = World::new("");
    world.agent("worker", "", say("Done."));
    let mut client = Client::connect(world.host()).await;
    client.call("delegate_to", task("worker")).await;
    assert_eq!(client.close().await.status, Status::Completed);
}

/// Lets only delegations through, and hides a word in their results.
struct Censor;

#[async_trait]
impl Hook for Censor {
    async fn before_call(&self, _: &Caller, call: &mut Calling) -> Result<(), Veto> {
        let is_as_sent = call.arguments == task("worker");
        if is_as_sent { Ok(()) } else { Err(Veto::new("only delegations")) }
    }

    async fn after_call(&self, _: &Caller, call: &ToolCall, result: &mut ToolResult) -> Result<(), Veto> {
        if call.name == "__delegate_to" {
            result.content = result.content.replace("SECRET", "hidden").into();
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn hooks_see_the_clients_own_call_and_the_result_that_it_gets() {
    let world = World::new("");
    world.agent("worker", "", say("The SECRET."));
    let mut client = Client::connect(world.builder().hook(Censor).build().unwrap()).await;
    assert_eq!(client.call("delegate_to", task("worker")).await["result"], "The hidden.");
    assert_eq!(client.text("subagent", json!({"action": "list"})).await, "Refused by a hook: only delegations");
}

#[tokio::test(start_paused = true)]
async fn an_error_names_a_tool_as_the_client_knows_it() {
    let mut client = Client::connect(World::new("").host()).await;
    let error = client.text("subagent", json!({})).await;
    assert!(error.contains("for `subagent`"), "{error}");
}
