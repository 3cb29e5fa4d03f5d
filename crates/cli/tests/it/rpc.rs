//! Talks to `depute mcp` and `depute acp` over their pipes.

use std::{
    io::{BufRead, BufReader, Write},
    process::Child,
};

use serde_json::{Value, json};

pub(crate) fn send(child: &mut Child, line: impl std::fmt::Display) {
    writeln!(child.stdin.as_mut().unwrap(), "{line}").unwrap();
}

pub(crate) fn request(child: &mut Child, id: u32, method: &str, params: Value) {
    send(child, json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
}

/// The next message. Any that came with it are lost.
pub(crate) fn response(child: &mut Child) -> Value {
    serde_json::from_str(&BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()).unwrap()
}

/// Opens the connection, and gives `worker` a task without waiting for the result.
pub(crate) fn delegate_over_mcp(child: &mut Child, task: &str) {
    let client = json!({"name": "test", "version": "1"});
    request(child, 1, "initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}));
    response(child);
    send(child, json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let arguments = json!({"target_agent_id": "worker", "task": task});
    request(child, 2, "tools/call", json!({"name": "delegate_to", "arguments": arguments}));
}
