//! An editor on in-memory pipes.

use std::{path::Path, sync::Arc};

use depute::{Host, Paths, Settings};
use depute_acp::Server;
use depute_testkit::World;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex},
    task::JoinHandle,
};

pub(crate) struct Editor {
    input: DuplexStream,
    output: Lines<BufReader<DuplexStream>>,
    server: JoinHandle<std::io::Result<()>>,
    requests: u64,
    pub(crate) session: Value,
    /// Every `session/update` since the last prompt began.
    pub(crate) updates: Vec<Value>,
}

impl Editor {
    /// An editor with a session in the world's workspace.
    pub(crate) async fn open(world: &Arc<World>) -> Self {
        let mut editor = Self::connect(world, json!({})).await;
        editor.new_session(&world.paths.workspace, json!([])).await;
        editor
    }

    /// A folder's `settings.toml`, if it has one, stands in for the world's settings.
    pub(crate) async fn connect(world: &Arc<World>, capabilities: Value) -> Self {
        let world = world.clone();
        let server = Server::new(move |workspace| {
            let own = std::fs::read_to_string(workspace.folder.join("settings.toml"));
            let mut settings = own.map_or(Ok(world.settings.clone()), |text| text.parse::<Settings>())?;
            settings.connectors.extend(workspace.connectors);
            let paths = Paths { workspace: workspace.folder, ..world.paths.clone() };
            Ok(Host::builder(settings, paths).provider(world.endpoint()).storage(world.journal.clone()))
        });
        Self::of(server, capabilities).await
    }

    pub(crate) async fn of(server: Server, capabilities: Value) -> Self {
        let ((input, server_input), (output, server_output)) = (duplex(1 << 16), duplex(1 << 16));
        let server = tokio::spawn(async move { server.serve(server_input, server_output).await });
        let output = BufReader::new(output).lines();
        let mut editor = Self { input, output, server, requests: 0, session: Value::Null, updates: Vec::new() };
        let hello = json!({"protocolVersion": 1, "clientCapabilities": capabilities});
        assert_eq!(editor.call("initialize", hello).await["result"]["protocolVersion"], 1);
        editor
    }

    pub(crate) async fn new_session(&mut self, cwd: &Path, servers: Value) -> Value {
        let response = self.call("session/new", json!({"cwd": cwd, "mcpServers": servers})).await;
        if response["result"].is_object() {
            self.session = response["result"]["sessionId"].clone();
            self.until(|message| message["params"]["update"]["sessionUpdate"] == "available_commands_update").await;
        }
        response
    }

    pub(crate) async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.input.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    pub(crate) async fn request(&mut self, method: &str, params: Value) {
        self.requests += 1;
        self.send(json!({"id": self.requests, "method": method, "params": params})).await;
    }

    pub(crate) async fn call(&mut self, method: &str, params: Value) -> Value {
        self.request(method, params).await;
        self.response().await
    }

    /// Starts a prompt of one text, or of an array of blocks.
    pub(crate) async fn begin(&mut self, prompt: impl Into<Value>) {
        let prompt = match prompt.into() {
            Value::String(text) => json!([{"type": "text", "text": text}]),
            blocks => blocks,
        };
        self.updates.clear();
        self.request("session/prompt", json!({"sessionId": self.session, "prompt": prompt})).await;
    }

    pub(crate) async fn prompt(&mut self, prompt: impl Into<Value>) -> String {
        self.begin(prompt).await;
        self.ending().await
    }

    pub(crate) async fn cancel(&mut self) {
        self.send(json!({"method": "session/cancel", "params": {"sessionId": self.session}})).await;
    }

    /// The next response's stop reason, or else its error.
    pub(crate) async fn ending(&mut self) -> String {
        let response = self.response().await;
        response["result"]["stopReason"].as_str().or(response["error"]["message"].as_str()).unwrap().to_owned()
    }

    pub(crate) async fn response(&mut self) -> Value {
        self.until(|message| message.get("id").is_some()).await
    }

    /// Waits until a tool call shows this text.
    pub(crate) async fn until_shown(&mut self, text: &str) {
        self.until(|message| message["params"]["update"]["content"][0]["content"]["text"] == text).await;
    }

    pub(crate) async fn until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let message: Value = serde_json::from_str(&self.output.next_line().await.unwrap().unwrap()).unwrap();
            if message["method"] == "session/update" {
                self.updates.push(message["params"]["update"].clone());
            }
            if is_wanted(&message) {
                return message;
            }
            assert!(message.get("id").is_none(), "nobody waits for {message}");
        }
    }

    /// The agent's messages, each joined from its chunks.
    pub(crate) fn messages(&self) -> Vec<String> {
        let chunks: Vec<_> = self.updates.iter().filter(|it| it["sessionUpdate"] == "agent_message_chunk").collect();
        let text = |chunks: &[&Value]| chunks.iter().map(|it| it["content"]["text"].as_str().unwrap()).collect();
        chunks.chunk_by(|a, b| a["messageId"] == b["messageId"]).map(text).collect()
    }

    /// Each tool call's title without any agent's id, and the statuses that it went through.
    pub(crate) fn calls(&self) -> Vec<String> {
        let history = |call: &Value| {
            let updates = self.updates.iter().filter(|it| it["toolCallId"] == call["toolCallId"]);
            let mut statuses: Vec<_> = updates.map(|it| it["status"].as_str().unwrap_or("pending")).collect();
            statuses.dedup();
            let id = call["rawInput"]["id"].as_str().map_or("\n".into(), |id| format!(" {id:.8}"));
            format!("{} [{}]", call["title"].as_str().unwrap().replace(&id, ""), statuses.join(" "))
        };
        self.updates.iter().filter(|it| it["sessionUpdate"] == "tool_call").map(history).collect()
    }

    /// Closes the server's input, and waits for it to return.
    pub(crate) async fn leave(self) {
        drop(self.input);
        self.server.await.unwrap().unwrap();
    }
}
