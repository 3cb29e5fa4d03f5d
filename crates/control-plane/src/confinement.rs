//! An agent's authority over files, in the terms in which a sandbox can hold another program to it.

use depute_config::{Access, ToolRule, ToolRules, patterns::FileUse};
use depute_llm::ToolPolicy;

use crate::{
    Authority,
    scope::{allows_something, denying_paths_to_commands},
};

/// What an external agent may do with the files of its folder. It runs tools of its own, so no policy of a tool can
/// bind it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Confinement {
    /// Whether it may write any file there.
    pub may_write: bool,
    /// The paths that are [denied](ToolPolicy::denial) to it, and the secrets that are [opened](ToolPolicy::opens).
    pub paths: ToolPolicy,
}

impl Confinement {
    /// For an agent with this authority, whose question about writing got `answer`. Nobody is asked about each file
    /// that it reads, so what needs approval to be read is denied.
    pub(crate) fn new(authority: &Authority, openings: &ToolPolicy, answer: Access) -> Self {
        let mut confinement = Self { may_write: false, paths: openings.limited_by(authority.path_denials()) };
        for (file_use, answer) in [(FileUse::Read, Access::Deny), (FileUse::Write, answer)] {
            let tools = authority.tools().iter().filter(|tool| tool.is_in(file_use.group()));
            let answered = tools.map(|tool| tool.policy.answering_asks(answer));
            let policies: Vec<_> = answered.filter(allows_something).collect();
            let denials = policies.iter().map(ToolPolicy::only_on_paths);
            for denial in denials.chain(denying_other_paths(file_use, &policies)) {
                confinement.paths = confinement.paths.limited_by(&denial);
            }
            confinement.may_write |= file_use == FileUse::Write && !policies.is_empty();
        }
        confinement
    }
}

/// The policy that denies a command this use of the whole workspace, but for the paths that `policies` are limited to.
/// `None` if one of them is not limited to paths.
pub(crate) fn denying_other_paths(file_use: FileUse, policies: &[ToolPolicy]) -> Option<ToolPolicy> {
    let limits: Vec<_> = policies.iter().map(ToolPolicy::limited_to_paths).collect::<Option<_>>()?;
    let rest = "./**".parse().ok().map(|everything| ToolRule::for_paths(file_use, everything));
    let rules = ToolRules::allowing(limits.into_iter().flatten().cloned()).then(Access::Deny, rest);
    Some(denying_paths_to_commands(&ToolPolicy::default(), &rules))
}
