//! Exit statuses, and the failures that lead to them.

use std::{io, process::ExitCode};

use depute::{Error, RunReport, Status, config::ConfigError, llm::Usage, subagent::AgentError};

use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Completed = 0,
    Otherwise = 1,
    Usage = 2,
    Refused = 3,
    Interrupted = 130,
}

impl Exit {
    pub(crate) fn of(report: &RunReport, strict: bool) -> Self {
        match report.status {
            Status::Completed if report.is_flawless() || !strict => Self::Completed,
            Status::Refused => Self::Refused,
            _ => Self::Otherwise,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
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
                "cost_usd": null, "delegations": [], "refusals": [],
            }));
        }
        self.exit
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error {
            Error::Agent(AgentError::Refused(_)) => Exit::Refused,
            Error::Agent(
                AgentError::NotFound(_) | AgentError::Ambiguous(_) | AgentError::NoJournal | AgentError::Model(_),
            ) => Exit::Usage,
            Error::Agent(_) | Error::Conflicts(_) => Exit::Otherwise,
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
        Self::new(Exit::Otherwise, error)
    }
}
