//! Tells a command that fails because its program is not installed, and that no agent could mend.
//!
//! Status 127 alone does not say so. The agent may be meant to write `./run.sh`, or to add `jest` to what
//! `npm ci && npm test` installs.

use std::{env, path::PathBuf};

use depute_config::patterns::Word;
use depute_llm::SimpleCommand;

use crate::{bash::parse, paths::real_or_given, setup::Setup};

/// The status with which bash ends when it cannot find a program.
pub(super) const NOT_FOUND: i32 = 127;

/// Whether `script`, which has ended with [`NOT_FOUND`] and this `output`, will do so whatever agents write.
pub(super) fn lacks_program(setup: &Setup, script: &str, output: &str) -> bool {
    // After any of these, another command runs although the first has failed, and an agent may be able to mend that one.
    if ["||", ";", "\n"].iter().any(|separator| script.trim().contains(separator)) {
        return false;
    }
    let Some(program) = first_program(script) else { return false };
    // Bash says this only of a name that it has looked for in `PATH`.
    let is_the_cause = output.trim_end().ends_with(&format!(": {program}: command not found"));
    is_the_cause && !can_agents_install(setup)
}

/// The program that `script` starts before anything that could install it or change `PATH`.
fn first_program(script: &str) -> Option<String> {
    for command in parse::commands(script)? {
        let SimpleCommand::Plain(words) = command else { return None };
        match words.into_iter().next()? {
            Word::Literal(program) if program == "cd" => {}
            Word::Literal(program) => return Some(program),
            Word::Dynamic => return None,
        }
    }
    None
}

/// Whether agents can write a folder of `PATH`, as when the project's virtual environment is active.
fn can_agents_install(setup: &Setup) -> bool {
    let is_writable =
        |folder: PathBuf| folder.is_relative() || setup.places().is_open_to_agents(&real_or_given(&folder));
    !setup.settings.sandbox.enabled || env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(is_writable)
}
