//! A definition while its header is being read, and the steps that all formats share.

use std::{ops::RangeInclusive, path::Path};

use depute_config::{Access, ToolRule, ToolRules};

use crate::{
    AgentDefinition, ClaudeHooks, Severity,
    claude_hooks::read::HookSite,
    diagnostic::{Finding, Place, is_unprintable},
    narrow,
    syntax::{Field, Node, same_word},
    targets::{TargetRule, TargetRules, Unlinked},
};

const MAX_NAME_BYTES: usize = 200;
const TEMPERATURES: RangeInclusive<f64> = 0.0..=2.0;

/// One file's header, the definition that is being filled from it, and what there is to say about it so far.
pub(crate) struct Draft<'a> {
    pub(crate) fields: &'a [Field],
    pub(crate) agent: AgentDefinition,
    /// See [`Unlinked::label`].
    pub(crate) label: Option<String>,
    /// The lists of rules that a target must all pass: see [`Unlinked::delegation`].
    pub(crate) delegation: Vec<TargetRules>,
    /// Whether the file switches its agent off.
    pub(crate) disabled: bool,
    /// Its file, and where that one's hooks would run, if the host runs any.
    pub(crate) hook_site: Option<(&'a Path, HookSite<'a>)>,
    pub(crate) hooks: Option<ClaudeHooks>,
    pub(crate) remarks: Vec<(Severity, Finding)>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(name: String, fields: &'a [Field], body: &str) -> Self {
        let agent = AgentDefinition::new(name, "").with_instructions(body.trim());
        Self {
            fields,
            agent,
            label: None,
            delegation: Vec::new(),
            disabled: false,
            hook_site: None,
            hooks: None,
            remarks: Vec::new(),
        }
    }

    /// Every value under any of these keys, which match in any letter case and with any punctuation.
    pub(crate) fn all(&self, keys: &'a [&str]) -> impl Iterator<Item = &'a Node> + use<'a> {
        let wanted = move |field: &&Field| keys.iter().any(|key| same_word(key, &field.key));
        self.fields.iter().filter(wanted).map(|field| &field.node)
    }

    /// The value of a key that may be given once.
    pub(crate) fn one(&self, key: &str) -> Result<Option<&'a Node>, Finding> {
        let mut fields = self.fields.iter().filter(|field| same_word(key, &field.key));
        let Some(first) = fields.next() else { return Ok(None) };
        // A key that is repeated with the same text does no harm.
        let repeats_first =
            |field: &Field| matches!((field.node.text(), first.node.text()), (Ok(text), Ok(same)) if text == same);
        match fields.find(|field| !repeats_first(field)) {
            Some(again) => Err(Finding::new(again.at, format!("`{key}` is given twice"), "keep one of the two")),
            None => Ok(Some(&first.node)),
        }
    }

    /// Reads a key that restricts the agent: a bad value stops the file.
    pub(crate) fn strict<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Finding>,
    ) -> Result<Option<T>, Finding> {
        self.one(key)?.map(read).transpose()
    }

    /// Reads a key that restricts nothing: a bad value is passed over, with a warning.
    pub(crate) fn lenient<T>(&mut self, key: &str, read: impl FnOnce(&'a Node) -> Result<T, Finding>) -> Option<T> {
        let field = self.fields.iter().find(|field| same_word(key, &field.key) && !field.node.is_blank())?;
        match read(&field.node) {
            Ok(value) => Some(value),
            Err(finding) => {
                self.warn_of(finding, &format!("`{key}` is passed over"));
                None
            }
        }
    }

    pub(crate) fn note(&mut self, at: impl Into<Option<Place>>, message: impl Into<String>, fix: impl Into<String>) {
        self.remarks.push((Severity::Note, Finding::new(at, message, fix)));
    }

    pub(crate) fn warn(&mut self, at: impl Into<Option<Place>>, message: impl Into<String>, fix: impl Into<String>) {
        self.remarks.push((Severity::Warning, Finding::new(at, message, fix)));
    }

    /// Warns of a bad value, and says what is done instead.
    pub(crate) fn warn_of(&mut self, finding: Finding, outcome: &str) {
        self.remarks.push((Severity::Warning, finding.so(outcome)));
    }

    /// Takes away whatever `rules` do not allow. Foreign files change their tools in no other way, so no key of theirs
    /// can undo another.
    pub(crate) fn limit(&mut self, rules: &ToolRules) {
        if rules.has_path_rules() {
            self.agent.limits.push(rules.clone());
        } else {
            self.agent.tools = narrow::intersect(&self.agent.tools, rules);
        }
    }

    pub(crate) fn deny(&mut self, rules: impl IntoIterator<Item = ToolRule>) {
        self.limit(&narrow::except(Access::Deny, rules));
    }

    pub(crate) fn limit_to_reading(&mut self) {
        self.limit(&ToolRules::allowing([ToolRule::named("read")]));
    }

    /// Lets it delegate only to those whom these rules and all earlier ones allow.
    pub(crate) fn limit_targets(&mut self, rules: impl IntoIterator<Item = TargetRule>) {
        self.delegation.push(rules.into_iter().collect());
    }

    pub(crate) fn forbid_delegation(&mut self) {
        self.limit_targets([]);
    }

    pub(crate) fn read_description(&mut self) {
        match self.lenient("description", Node::text) {
            Some(text) => self.agent.description = text.to_owned(),
            None => self.warn(None, "there is no description, so a model cannot tell when to use it", "add one"),
        }
    }

    /// The agent, unless its file switches it off, and the remarks.
    pub(crate) fn finish(self) -> (Option<Unlinked>, Vec<(Severity, Finding)>) {
        let Self { agent: definition, label, delegation, disabled, hooks, remarks, .. } = self;
        ((!disabled).then_some(Unlinked { definition, label, delegation, hooks }), remarks)
    }
}

pub(crate) fn is_usable_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name != "*" && !name.contains(is_unprintable)
}

pub(crate) fn steps(node: &Node) -> Result<usize, Finding> {
    node.number("a whole number of steps")
}

pub(crate) fn temperature(node: &Node) -> Result<f64, Finding> {
    const WANTED: &str = "a number from 0 to 2";
    let value = node.number(WANTED)?;
    if TEMPERATURES.contains(&value) { Ok(value) } else { Err(node.expected(WANTED)) }
}
