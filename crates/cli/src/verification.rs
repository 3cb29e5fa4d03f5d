//! The flags that say how an agent's work is judged, which `agent spawn` and `map` share.

use std::{num::NonZeroU32, path::PathBuf};

use depute::{
    ResultSchema,
    config::{
        ModelSelector, Verification,
        text::read_text,
        verification::{BestOf, Check},
    },
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Checking the work")]
pub(crate) struct VerificationArgs {
    /// Runs on the agent's files, in the sandbox, whenever it answers. On a failure, its output goes back to the agent
    #[arg(long, value_name = "COMMAND", value_parser = not_blank)]
    check: Option<String>,
    /// How many answers are checked [default: 3]
    #[arg(long, value_name = "N")]
    attempts: Option<NonZeroU32>,
    /// The model that makes the last attempt, with the same history
    #[arg(long, value_name = "MODEL", value_delimiter = ',', value_parser = not_blank)]
    escalate_to: Vec<String>,
    /// Candidates that try at once, each in a worktree: a number, or AGENT,AGENT@MODEL,@MODEL. The first to pass wins
    #[arg(long, value_name = "N")]
    best_of: Option<BestOf>,
    /// Has it work in a worktree, and applies that if the check also passes on the merged result
    #[arg(long)]
    apply: bool,
    /// A JSON Schema that the answer must fit
    #[arg(long, value_name = "FILE", value_parser = |path: &str| schema_in(path.into()))]
    result_schema: Option<ResultSchema>,
}

impl VerificationArgs {
    pub(crate) fn resolve(self) -> (Verification, Option<ResultSchema>) {
        let verification = Verification {
            check: self.check.map(Check::Command),
            attempts: self.attempts,
            escalate_to: ModelSelector::chain(&self.escalate_to),
            best_of: self.best_of,
            apply: self.apply.then_some(true),
        };
        (verification, self.result_schema)
    }
}

/// A shell variable that was not set must not switch a check off.
fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

pub(crate) fn schema_in(path: PathBuf) -> Result<ResultSchema, String> {
    let text = read_text(&path).map_err(|error| error.to_string())?;
    serde_json::from_str(&text).map_err(|error| format!("{}: {error}", path.display()))
}
