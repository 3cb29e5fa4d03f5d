//! Exit statuses, and the failures that lead to them.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use depute::{
    Error, RunReport, Status, config::ConfigError, control_plane::ModelError, llm::Usage, subagent::AgentError,
};

use crate::{
    output, screen,
    signals::Signals,
    stdio::{self, Stream},
};

/// How long an exit waits for a reader of stderr who takes nothing.
const STDERR_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it waits for such a reader of either stream after a signal.
const INTERRUPTED_TIMEOUT: Duration = Duration::from_secs(1);
/// How long it waits for stderr after a second signal.
const FORCED_EXIT_TIMEOUT: Duration = Duration::from_millis(100);

/// The exit statuses that `--help` lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Completed = 0,
    Failed = 1,
    Usage = 2,
    Refused = 3,
    AwaitingApproval = 4,
    Interrupted = 130,
}

impl Exit {
    pub(crate) fn of(report: &RunReport, strict: bool) -> Self {
        match report.status {
            Status::Completed if report.is_flawless() || !strict => Self::Completed,
            Status::Refused => Self::Refused,
            Status::AwaitingApproval => Self::AwaitingApproval,
            _ => Self::Failed,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Waits until the output has been read, and gives the status to exit with. A signal ends the wait.
pub(crate) async fn after_output(exit: Exit) -> Exit {
    let Ok(mut signals) = Signals::listen() else { return deliver_output(exit).await };
    tokio::select! {
        exit = deliver_output(exit) => exit,
        _ = signals.next() => Exit::Interrupted,
    }
}

async fn deliver_output(mut exit: Exit) -> Exit {
    if exit == Exit::Interrupted {
        tokio::join!(
            Stream::Out.flush_unless_stalled(INTERRUPTED_TIMEOUT),
            Stream::Err.flush_unless_stalled(INTERRUPTED_TIMEOUT)
        );
        return exit;
    }
    // A result waits for as long as its reader likes, who may be a person with a pager.
    Stream::Out.flush().await;
    // A reader that has gone away has had all that it wanted.
    if let Some(error) = stdio::stdout_error().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        exit = Failure::new(Exit::Failed, format_args!("standard output: {error}")).report(false);
    }
    if io::stderr().is_terminal() {
        Stream::Err.flush().await;
    } else {
        Stream::Err.flush_unless_stalled(STDERR_TIMEOUT).await;
    }
    exit
}

/// Ends the process, and waits for no agent.
pub(crate) async fn at_once() -> ! {
    screen::tidy();
    let _ = tokio::time::timeout(FORCED_EXIT_TIMEOUT, Stream::Err.flush()).await;
    std::process::exit(Exit::Interrupted as i32)
}

/// A command that ended without a result.
#[derive(Debug)]
pub(crate) struct Failure {
    exit: Exit,
    message: String,
}

impl Failure {
    pub(crate) fn new(exit: Exit, message: impl ToString) -> Self {
        Self { exit, message: message.to_string() }
    }

    pub(crate) fn usage(message: impl ToString) -> Self {
        Self::new(Exit::Usage, message)
    }

    /// Tells the user; and with `--json` tells the script too, in the shape of a run that did nothing.
    pub(crate) fn report(self, json: bool) -> Exit {
        output::tell(format_args!("error: {}", self.message));
        if json {
            let status = match self.exit {
                Exit::Interrupted => Status::Interrupted,
                Exit::Refused => Status::Refused,
                _ => Status::Failed,
            };
            let _ = output::json(&serde_json::json!({
                "run": null, "status": status, "output": "", "error": self.message, "usage": Usage::default(),
                "cost_usd": null, "estimated": false, "max_cost_usd": null, "delegations": [], "refusals": [],
            }));
        }
        self.exit
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if let Error::Model(ModelError::NotConfigured) = error {
            return Self::usage(format_args!("{error}; or pass `--model provider/model`"));
        }
        let exit = match error {
            Error::Agent(AgentError::Refused(_)) => Exit::Refused,
            Error::Agent(
                AgentError::NotFound(_)
                | AgentError::NoQuestion(_)
                | AgentError::Ambiguous(_)
                | AgentError::NoJournal
                | AgentError::Model(_),
            ) => Exit::Usage,
            Error::Agent(_) | Error::Conflicts(_) => Exit::Failed,
            _ => Exit::Usage,
        };
        Self::new(exit, error)
    }
}

impl From<AgentError> for Failure {
    fn from(error: AgentError) -> Self {
        Error::from(error).into()
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::usage(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(Exit::Failed, error)
    }
}
