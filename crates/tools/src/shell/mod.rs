//! `shell`.

mod output;
mod parse;
mod wrappers;

use std::{path::Path, sync::Arc, time::Duration};

use depute_config::{Paths, Settings, duration};
use depute_llm::{SimpleCommand, ToolCall, ToolContext, ToolOutput, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{io::AsyncRead, time::timeout};

use self::output::Output;
use crate::{
    blocking::blocking,
    sandbox::{Sandbox, Scratch},
};

pub(crate) const NAME: &str = "shell";

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// How long to wait for the last output, should a process that got away still hold the pipe.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
/// Linux takes no argument above 128 KiB.
const MAX_COMMAND_BYTES: usize = 120 << 10;

#[derive(Debug, Deserialize)]
pub(crate) struct Arguments {
    command: String,
    timeout: Option<Value>,
}

impl Arguments {
    fn timeout(&self) -> Result<Duration, String> {
        let Some(given) = &self.timeout else { return Ok(DEFAULT_TIMEOUT) };
        let text = given.as_str().map_or_else(|| given.to_string(), str::to_owned);
        let length = duration::parse(&text).or_else(|_| duration::parse(&format!("{text}s"))).ok();
        length
            .filter(|length| !length.is_zero())
            .ok_or_else(|| "`timeout` must be a positive number of seconds.".into())
    }
}

/// The simple commands that a call would run.
pub(crate) fn commands(call: &ToolCall) -> Vec<SimpleCommand> {
    let script = call.parse::<Arguments>().ok().filter(|_| call.name == NAME);
    script.and_then(|it| parse::commands(&it.command)).unwrap_or_else(|| vec![SimpleCommand::unknown()])
}

/// Runs commands in the sandbox.
#[derive(Debug)]
pub(crate) struct Shell {
    pub(crate) sandbox: Arc<Sandbox>,
}

impl Shell {
    pub(crate) fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        Self { sandbox: Arc::new(Sandbox::new(settings, paths, secret_variables)) }
    }

    pub(crate) fn spec(&self) -> ToolSpec {
        let settings = &self.sandbox.settings;
        let limits = match (settings.enabled, settings.network) {
            (false, _) => "",
            (true, true) => " It can write only your folder and $TMPDIR, and git can only read.",
            (true, false) => " It can write only your folder and $TMPDIR, git can only read, and there is no network.",
        };
        let description =
            format!("Runs a bash command in your folder. Background processes end with the command.{limits}");
        let seconds =
            json!({"type": "number", "description": format!("Seconds; {} if omitted", DEFAULT_TIMEOUT.as_secs())});
        let properties = json!({"command": {"type": "string"}, "timeout": seconds});
        ToolSpec::new(NAME, description, &json!({"type": "object", "properties": properties, "required": ["command"]}))
    }

    pub(crate) async fn execute(&self, arguments: Arguments, context: &ToolContext) -> Result<ToolOutput, String> {
        let limit = arguments.timeout()?;
        self.run(arguments.command, context.folder().clone(), context.state(), limit).await.map(ToolOutput::ok)
    }

    /// Gives the command's output, as an error unless it succeeded. Dropping the future kills its processes.
    pub(crate) async fn run(
        &self,
        script: String,
        folder: Arc<Path>,
        scratch: Arc<Scratch>,
        limit: Duration,
    ) -> Result<String, String> {
        if script.len() > MAX_COMMAND_BYTES {
            return Err("The command is longer than 120 KiB. Write it to a file and run that.".into());
        }
        let sandbox = self.sandbox.clone();
        let started = blocking(move |_| sandbox.start(&script, &folder, scratch)).await;
        let mut running = started.map_err(|error| format!("Cannot run the command: {error}"))?;
        let child = running.tree.child();
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let ending = async {
            let status = timeout(limit, running.tree.child().wait()).await;
            (status, blocking(move |_| running.finish()).await)
        };
        let (mut text, (status, mut notes)) = collect(stdout, stderr, ending).await;
        match status {
            Ok(Ok(status)) if status.success() => {}
            Ok(Ok(status)) => {
                notes.push(format!("The command failed with {status}."));
                notes.extend(self.sandbox.hint(&text).map(String::from));
            }
            Ok(Err(error)) => notes.push(format!("The command was lost: {error}.")),
            Err(_) => notes.push(format!("The command timed out after {} and was killed.", duration::format(limit))),
        }
        if notes.is_empty() {
            return Ok(if text.is_empty() { "[The command succeeded with no output.]".into() } else { text });
        }
        text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
        Err(format!("{text}[{}]", notes.join(" ")))
    }
}

/// Reads both pipes until `ending` is over.
async fn collect<T>(
    stdout: Option<impl AsyncRead + Unpin>,
    stderr: Option<impl AsyncRead + Unpin>,
    ending: impl Future<Output = T>,
) -> (String, T) {
    let (mut output, mut complaints) = (Output::default(), Output::default());
    let end = {
        let reading = async { tokio::join!(output.read(stdout), complaints.read(stderr)) };
        tokio::pin!(reading, ending);
        tokio::select! {
            _ = &mut reading => ending.await,
            end = &mut ending => {
                let _ = timeout(LAST_OUTPUT, reading).await;
                end
            }
        }
    };
    (complaints.into_text() + &output.into_text(), end)
}
