//! A user and a model that try one scenario's server as a connector.
//!
//! The model calls every tool that it is offered. The user logs in when Depute says to, with the very command that it gives.

use std::{
    env,
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    model_server::{Function, Message, Model, Request, Server},
    project::Run,
    scratch::{KillOnDrop, Scratch},
};

const TOOL_PREFIX: &str = "mcp__suite__";
/// Depute never logs in by itself, so how often to try is the user's choice.
const MOST_LOGINS: usize = 3;

/// What a scenario tells its client beside the address.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Given {
    client_id: Option<String>,
    client_secret: Option<String>,
    #[serde(rename = "toolCalls")]
    tool_calls: Vec<Value>,
}

pub(super) fn run(binary: &Path, url: &str) -> Result<()> {
    let given: Given =
        env::var("MCP_CONFORMANCE_CONTEXT").map_or(Ok(Given::default()), |it| serde_json::from_str(&it))?;
    let mut scratch = Scratch::new(binary)?;
    let mut connector = json!({"url": url});
    if let Some((id, secret)) = given.client_id.zip(given.client_secret) {
        connector["oauth"] = json!({"client_id": id, "client_secret_env": "CLIENT_SECRET"});
        scratch.export("CLIENT_SECRET", secret);
    }
    let model = Server::start(Caller { given_calls: given.tool_calls })?;
    scratch.configure(&(model.settings(0) + &toml::to_string(&json!({"connectors": {"suite": connector}}))?))?;
    scratch.define("caller", "tools: [mcp__suite]")?;

    for logins in 0.. {
        let output =
            scratch.command(binary).args(["run", "--agent", "caller", "--allow", "mcp__suite", "Go."]).output()?;
        let told = String::from_utf8([output.stderr, output.stdout].concat())?;
        println!("{told}");
        match told.split('`').find_map(|quoted| quoted.strip_prefix("depute login ")) {
            Some(arguments) if logins < MOST_LOGINS => log_in(&scratch, binary, arguments)?,
            _ if !output.status.success() || told.lines().any(is_fault) => bail!("the run had an error"),
            _ => break,
        }
    }
    Ok(())
}

/// One scenario lists a tool, and has no method to call it by.
fn is_fault(line: &str) -> bool {
    line.contains("connector `suite`") && !line.contains("error -32601")
}

fn log_in(scratch: &Scratch, binary: &Path, arguments: &str) -> Result<()> {
    let mut command = scratch.command(binary);
    let mut login = KillOnDrop(command.arg("login").args(arguments.split(' ')).stderr(Stdio::piped()).spawn()?);
    for line in BufReader::new(login.0.stderr.take().context("it has no pipe")?).lines() {
        let line = line?;
        println!("{line}");
        // The suite's pages agree at once, so to follow their redirects is all that a browser would do.
        if line.starts_with("http://") {
            scratch.command("node").args(["--eval", "fetch(process.argv[1])", &line]).read()?;
        }
    }
    ensure!(login.0.wait()?.success(), "the login failed");
    Ok(())
}

/// Calls the tools, and answers with their results.
struct Caller {
    given_calls: Vec<Value>,
}

impl Model for Caller {
    fn answer(&mut self, request: Request) -> Option<Message> {
        let offered = request.tools.iter().map(|tool| &tool["function"]);
        let offered: Vec<_> = offered.filter_map(|it| Some((it["name"].as_str()?, &it["parameters"]))).collect();
        let results = request.results();
        if offered.is_empty() || !results.is_empty() {
            return Some(Message::answer(format!("Results:\n{}", results.join("\n"))));
        }
        let calls = offered.iter().map(|&(name, schema)| {
            let arguments = match name.trim_start_matches(TOOL_PREFIX) {
                // It wants to see the other tool's schema, as that has reached the model.
                "json_schema_echo" => {
                    json!({"schema": offered.iter().find(|(other, _)| *other != name).map(|it| it.1)})
                }
                own => {
                    let given = self.given_calls.iter().find(|call| call["name"] == own);
                    given.map_or_else(|| required_arguments(schema), |call| call["arguments"].clone())
                }
            };
            Function::new(name, &arguments)
        });
        Some(Message::calling(&request.call_prefix(), calls.collect()))
    }
}

fn required_arguments(schema: &Value) -> Value {
    let names = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    names
        .map(|name| (name, if schema["properties"][name]["type"] == "number" { json!(1) } else { json!("a") }))
        .collect()
}
