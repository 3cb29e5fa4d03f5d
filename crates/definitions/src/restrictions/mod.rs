//! What a repository's settings for other products take away. They never grant, so they need no trust.

#[cfg(feature = "files")]
mod files;

use std::path::{Path, PathBuf};

use depute_config::ToolRules;
use wildmatch::WildMatch;

#[cfg(feature = "files")]
pub(crate) use self::files::load;
use crate::{
    Diagnostic, Format,
    targets::{TargetRule, TargetRules},
};

/// The limits that one of a repository's settings files puts on some agents.
/// [`Definitions::restrictions_on`](crate::Definitions::restrictions_on) gives those that bind an agent.
#[derive(Clone, Debug)]
pub struct Restriction {
    path: PathBuf,
    scope: Scope,
    limits: Vec<ToolRules>,
    /// A target must pass all of these.
    delegation: Vec<TargetRules>,
    failure: Option<Diagnostic>,
}

/// Whom a restriction binds.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    Everyone,
    /// The agents whose files have this format.
    Product(Format),
    /// The one of those with this name.
    Agent(Format, String),
}

impl Restriction {
    /// That of the file which `failure` is about. It leaves no agent any tool.
    pub(crate) fn unreadable(failure: Diagnostic) -> Self {
        Self {
            path: failure.path.clone(),
            scope: Scope::Everyone,
            limits: vec![ToolRules::default()],
            delegation: Vec::new(),
            failure: Some(failure),
        }
    }

    /// The settings file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The lists of rules that a call must all pass.
    pub fn limits(&self) -> &[ToolRules] {
        &self.limits
    }

    /// Whether an agent that it binds may start the agent of this name.
    pub fn allows_target(&self, name: &str) -> bool {
        let speaks_of_it = |rule: &&TargetRule| rule.speaks_of(name, &WildMatch::new_case_insensitive(&rule.glob));
        self.delegation.iter().all(|rules| rules.iter().find(speaks_of_it).is_some_and(|rule| rule.allows))
    }

    /// Why the file could not be read, if it could not. Nobody knows what it denies, so it leaves no agent any tool.
    pub fn failure(&self) -> Option<&Diagnostic> {
        self.failure.as_ref()
    }

    pub(crate) fn binds(&self, format: Option<Format>, name: &str) -> bool {
        match &self.scope {
            Scope::Everyone => true,
            Scope::Product(product) => format == Some(*product),
            Scope::Agent(product, agent) => format == Some(*product) && agent.eq_ignore_ascii_case(name),
        }
    }
}
