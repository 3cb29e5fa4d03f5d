//! Scripts for the offline `stub` provider, and the agents that follow them.

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    project::Run,
    scratch::{Report, Scratch},
};

/// The steps of each model. Every agent has a model of its own name, and the lead's is `lead`.
#[derive(Default)]
pub(super) struct Script(BTreeMap<String, [Value; 2]>);

impl Script {
    /// Has `model` make `calls` in one step, and then give `answer`, in which `{{result.N}}` is the Nth call's result.
    pub(super) fn add(&mut self, model: &str, calls: &[Value], answer: &str) {
        self.0.insert(model.to_owned(), [json!({"calls": calls}), json!({"text": answer})]);
    }

    /// Writes the script, and settings that have nothing but it and the lead's model.
    pub(super) fn install(&self, scratch: &Scratch) -> Result<()> {
        let file = scratch.home().join("script.toml");
        fs::write(&file, toml::to_string(&self.0)?)?;
        let settings = json!({"model": "stub/lead", "providers": {"stub": {"kind": "stub", "script": file}}});
        scratch.configure(&toml::to_string(&settings)?)
    }
}

/// Defines an agent that may change files, with this `isolation`.
pub(super) fn define_worker(scratch: &Scratch, name: &str, isolation: &str) -> Result<()> {
    scratch.define(name, &format!("model: stub/{name}\ntools: [read, write, shell]\nisolation: {isolation}"))
}

pub(super) fn call(tool: &str, arguments: Value) -> Value {
    json!({"tool": tool, "arguments": arguments})
}

/// A command whose result says how it ended: see [`exit_status`].
pub(super) fn shell_with_status(command: &str) -> Value {
    call("shell", json!({"command": format!("({command}); echo \"exit=$?\"")}))
}

/// The status in the result of a [`shell_with_status`]. `None` if the command did not run to its end.
pub(super) fn exit_status(result: &str) -> Option<u8> {
    result.rsplit_once("exit=")?.1.split_whitespace().next()?.parse().ok()
}

/// The binary, with the grants that fixers need.
pub(super) fn depute_allowing_changes(scratch: &Scratch, args: &[&str]) -> Command {
    let mut command = scratch.depute(args);
    command.args(["--allow", "write", "--allow", "shell"]);
    command
}

/// Runs the binary with those grants. It is an error unless every agent completes.
pub(super) fn complete(scratch: &Scratch, args: &[&str]) -> Result<Report> {
    Ok(serde_json::from_str(&depute_allowing_changes(scratch, args).read()?)?)
}
