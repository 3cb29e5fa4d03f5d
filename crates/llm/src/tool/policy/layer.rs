//! What one list of rules says about one tool.

use depute_config::{
    Access, ToolRule, ToolRules,
    patterns::{CommandPattern, FilePath, FileUse, HostPattern, Match, PathPattern},
};
use serde::{Deserialize, Serialize};

use crate::{Reach, SimpleCommand, ToolSpec};

/// Rules that are limited to paths, in order.
type PathRules = Vec<(ToolRule, Access)>;

/// One list's rules for one tool: its patterns in order, then the verdict on whatever they leave. The journal stores
/// it, so the names of its fields are part of the format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Layer {
    pub(super) patterns: Vec<(CommandPattern, Access)>,
    pub(super) otherwise: Access,
    /// The path rules of the tool's own group, which decide its calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    paths: PathRules,
    /// The path rules of another group. A denial binds this tool too; the others are only exceptions to those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    denials: PathRules,
    /// A ceiling's rules that name files or hosts. A layer that has these has nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    openings: Vec<(ToolRule, Access)>,
    /// The rules that are limited to hosts, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<(ToolRule, Access)>,
    #[serde(default, skip_serializing_if = "Readers::is_none")]
    pub(super) readers: Readers,
}

/// Which commands that only read a layer lets through, though none of its patterns names them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Readers {
    /// The tool cannot hold a command to reading.
    #[default]
    None,
    /// The rules say nothing of reading files.
    Filters,
    /// Filters only, because the rules deny the reading of files, ask about it, or limit it to some paths.
    FilesWithheld,
    /// The rules let the agent read files anyway.
    All,
}

impl Readers {
    fn of(rules: &ToolRules) -> Self {
        let is_on_reading = |rule: &ToolRule| rule.covers(FileUse::Read.group()) || rule.covers("read_file");
        let by_path = rules.path_rules(FileUse::Read, is_on_reading);
        let has_path = |wanted| by_path.iter().any(|(_, access)| *access == wanted);
        match rules.iter().find(|(rule, _)| rule.is_bare() && is_on_reading(rule)) {
            _ if has_path(Access::Ask) => Self::FilesWithheld,
            Some((_, Access::Allow)) => Self::All,
            None if !has_path(Access::Allow) => Self::Filters,
            _ => Self::FilesWithheld,
        }
    }

    fn is_none(&self) -> bool {
        *self == Self::None
    }
}

impl Layer {
    fn uniform(otherwise: Access) -> Self {
        Self {
            patterns: Vec::new(),
            otherwise,
            paths: Vec::new(),
            denials: Vec::new(),
            openings: Vec::new(),
            hosts: Vec::new(),
            readers: Readers::None,
        }
    }

    pub(super) fn of(tool: &ToolSpec, rules: &ToolRules) -> Self {
        let mut layer = Self::uniform(Access::Deny);
        for (rule, access) in rules.iter().filter(|(rule, _)| tool.is_covered_by(rule)) {
            if rule.is_bare() {
                layer.otherwise = access;
                break;
            }
            if let Some(pattern) = rule.pattern() {
                layer.patterns.push((pattern.clone(), access));
            }
            if rule.hosts().is_some() {
                layer.hosts.push((rule.clone(), access));
            }
        }
        if tool.shared.confines_readers {
            layer.readers = Readers::of(rules);
        }
        for &file_use in uses_of(tool) {
            if tool.is_in(file_use.group()) {
                layer.paths.extend(rules.path_rules(file_use, |rule| tool.is_covered_by(rule)));
            } else {
                layer.denials.extend(rules.path_denials(file_use));
            }
        }
        layer
    }

    /// The layer that holds the files and hosts which a ceiling's `rules` name.
    pub(super) fn of_openings(tool: &ToolSpec, rules: &ToolRules) -> Self {
        let can_open = |(file_use, pattern): (_, &PathPattern)| uses_of(tool).contains(&file_use) && pattern.can_name();
        let names_host =
            |rule: &ToolRule| tool.is_covered_by(rule) && rule.hosts().is_some_and(HostPattern::is_one_host);
        let names = |rule: &ToolRule| rule.paths().is_some_and(can_open) || names_host(rule);
        let naming = rules.iter().filter(|(rule, access)| *access != Access::Deny && names(rule));
        let openings = naming.map(|(rule, access)| (rule.clone(), access)).collect();
        Self { openings, ..Self::uniform(Access::Allow) }
    }

    /// The layer that allows every call, but still denies and opens the same paths.
    pub(super) fn only_on_paths(&self) -> Self {
        let denies = |rules: &PathRules| {
            let or_allow = |access| if access == Access::Deny { access } else { Access::Allow };
            rules.iter().map(|(rule, access)| (rule.clone(), or_allow(*access))).collect()
        };
        let paths = denies(&self.paths);
        let denials = denies(&self.denials);
        Self { paths, denials, openings: self.openings.clone(), ..Self::uniform(Access::Allow) }
    }

    pub(super) fn answering_asks(&self, answer: Access) -> Self {
        let mut layer = self.clone();
        let of_commands = layer.patterns.iter_mut().map(|(_, access)| access);
        let rules = layer.paths.iter_mut().chain(&mut layer.openings).chain(&mut layer.hosts);
        for access in of_commands.chain(rules.map(|(_, access)| access)).chain([&mut layer.otherwise]) {
            if *access == Access::Ask {
                *access = answer;
            }
        }
        layer
    }

    /// The verdict on one command. `widest` is the most that the whole policy lets a reader show.
    pub(super) fn on_command(&self, command: &SimpleCommand, widest: Reach) -> Access {
        // `best` is the surest that a match can be: a loaded command may do more than its words say.
        let (words, best, otherwise) = match command {
            SimpleCommand::Plain(words) => (words, Match::Yes, self.otherwise),
            &SimpleCommand::Reader(ref words, reach) => (words, Match::Yes, self.on_unnamed_reader(reach, widest)),
            SimpleCommand::Loaded(words) => (words, Match::Maybe, self.otherwise),
            SimpleCommand::Implied(words) => (words, Match::Yes, Access::Allow),
        };
        // A pattern that only may match can tighten the verdict, but cannot settle it.
        let mut verdict = Access::Allow;
        for (pattern, access) in &self.patterns {
            match pattern.matches(words).min(best) {
                Match::Yes => return verdict.min(*access),
                Match::Maybe => verdict = verdict.min(*access),
                Match::No => {}
            }
        }
        verdict.min(otherwise)
    }

    /// The verdict on a command that only reads, and that no pattern matches.
    pub(super) fn on_unnamed_reader(&self, reach: Reach, widest: Reach) -> Access {
        let is_within_reach = match self.readers {
            Readers::None => false,
            Readers::Filters | Readers::FilesWithheld => reach == Reach::Input,
            Readers::All => reach <= widest,
        };
        let gives_the_tool = self.verdicts().any(|access| access != Access::Deny);
        if is_within_reach && gives_the_tool { Access::Allow } else { self.otherwise }
    }

    pub(super) fn tells_commands_apart(&self) -> bool {
        !self.patterns.is_empty() || (self.readers != Readers::None && self.otherwise != Access::Allow)
    }

    /// The verdict of the first rule that holds all of the commands of `pattern`, or else that on any other command.
    pub(super) fn on_pattern(&self, pattern: &CommandPattern) -> Access {
        let holding = self.patterns.iter().find(|(own, _)| own.contains(pattern));
        holding.map_or(self.otherwise, |(_, access)| *access)
    }

    /// The verdict of the first rule that holds all of `hosts`.
    pub(super) fn on_host(&self, hosts: &HostPattern) -> Option<Access> {
        first_holding(&self.hosts, hosts)
    }

    pub(super) fn opens_host(&self, host: &HostPattern) -> Access {
        first_holding(&self.openings, host).unwrap_or(Access::Deny)
    }

    pub(super) fn hosts_with(&self, wanted: impl Fn(Access) -> bool) -> impl Iterator<Item = &HostPattern> {
        self.hosts.iter().filter(move |(_, access)| wanted(*access)).filter_map(|(rule, _)| rule.hosts())
    }

    /// The hosts outside which nothing is fetched. There are none unless the layer limits the tool to hosts.
    pub(super) fn allowed_hosts(&self) -> Vec<&HostPattern> {
        self.hosts_with(|access| access != Access::Deny && self.otherwise == Access::Deny).collect()
    }

    pub(super) fn on_file(&self, file_use: FileUse, file: FilePath<'_>) -> Access {
        if self.denial(file_use, file).is_some() {
            return Access::Deny;
        }
        first_match(&self.paths, file_use, file).map_or(self.otherwise, |(_, access)| *access)
    }

    pub(super) fn denial(&self, file_use: FileUse, file: FilePath<'_>) -> Option<&ToolRule> {
        let denial_of = |file_use| {
            let first = first_match(&self.paths, file_use, file).or_else(|| first_match(&self.denials, file_use, file));
            first.filter(|(_, access)| *access == Access::Deny).map(|(rule, _)| rule)
        };
        match file_use {
            FileUse::Read => denial_of(FileUse::Read),
            // An edit shows what it replaces, and a file that may not be seen should not be overwritten unseen.
            FileUse::Write => denial_of(FileUse::Write).or_else(|| denial_of(FileUse::Read)),
        }
    }

    pub(super) fn opens(&self, file_use: FileUse, file: FilePath<'_>) -> Access {
        let names = |rule: &ToolRule| rule.paths().is_some_and(|(own, pattern)| own == file_use && pattern.names(file));
        self.openings.iter().find(|(rule, _)| names(rule)).map_or(Access::Deny, |(_, access)| *access)
    }

    /// Whether the layer leaves all of these paths to the tool, or none of them. Denials of only some do not count.
    pub(super) fn admits(&self, wanted: &PathPattern) -> Match {
        let mut admitted = Match::No;
        for (rule, access) in &self.paths {
            match (rule.paths().map(|(_, pattern)| pattern.covers(wanted)), access) {
                (Some(Match::Yes), Access::Deny) => return admitted,
                (Some(covered), Access::Ask | Access::Allow) => admitted = admitted.max(covered),
                _ => {}
            }
        }
        if self.otherwise == Access::Deny { admitted } else { Match::Yes }
    }

    pub(super) fn has_openings(&self) -> bool {
        !self.openings.is_empty()
    }

    pub(super) fn has_path_rules(&self) -> bool {
        !self.paths.is_empty() || !self.denials.is_empty() || self.has_openings()
    }

    pub(super) fn changes_nothing(&self) -> bool {
        let binds_others = !self.denials.is_empty() || self.has_openings() || self.readers == Readers::FilesWithheld;
        !binds_others && self.verdicts().all(|access| access == Access::Allow)
    }

    pub(super) fn verdicts(&self) -> impl Iterator<Item = Access> {
        let of_commands = self.patterns.iter().map(|(_, access)| *access);
        let of_rules = self.paths.iter().chain(&self.hosts).map(|(_, access)| *access);
        of_commands.chain(of_rules).chain([self.otherwise])
    }

    pub(super) fn patterns_with(&self, wanted: impl Fn(Access) -> bool) -> impl Iterator<Item = &CommandPattern> {
        self.patterns.iter().filter(move |(_, access)| wanted(*access)).map(|(pattern, _)| pattern)
    }

    /// The path rules outside which nothing runs. There are none unless the layer limits the tool to paths.
    pub(super) fn allowed_paths(&self) -> Vec<&ToolRule> {
        if self.otherwise != Access::Deny {
            return Vec::new();
        }
        self.paths.iter().filter(|(_, access)| *access != Access::Deny).map(|(rule, _)| rule).collect()
    }

    pub(super) fn denied_paths(&self) -> impl Iterator<Item = &ToolRule> {
        self.paths.iter().chain(&self.denials).filter(|(_, access)| *access == Access::Deny).map(|(rule, _)| rule)
    }
}

/// The uses whose path rules concern a tool.
fn uses_of(tool: &ToolSpec) -> &'static [FileUse] {
    if tool.is_in(FileUse::Write.group()) || tool.runs_commands() {
        &FileUse::ALL
    } else if tool.is_in(FileUse::Read.group()) || tool.is_in(crate::group::SKILL) {
        &[FileUse::Read]
    } else {
        &[]
    }
}

fn first_match<'a>(rules: &'a PathRules, file_use: FileUse, file: FilePath<'_>) -> Option<&'a (ToolRule, Access)> {
    rules.iter().find(|(rule, _)| rule.paths().is_some_and(|(own, pattern)| own == file_use && pattern.matches(file)))
}

fn first_holding(rules: &[(ToolRule, Access)], hosts: &HostPattern) -> Option<Access> {
    rules.iter().find(|(rule, _)| rule.hosts().is_some_and(|own| own.contains(hosts))).map(|(_, access)| *access)
}
