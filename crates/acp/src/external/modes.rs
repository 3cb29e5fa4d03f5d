//! Picks the mode of a session that fits what the agent may do. ACP gives modes no meaning, so this goes by their names.

use agent_client_protocol::v1::schema::{
    SessionConfigId, SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelectOptions,
    SessionModeState,
};

use super::failure::Failure;

/// The modes in which agents change nothing, the best first. In `plan` they tend to propose work instead of answering.
const READING: [&str; 5] = ["read-only", "readonly", "read_only", "plan", "architect"];
/// The modes in which agents ask before they act, which lets Depute's rules and hooks judge their calls.
const ASKING: [&str; 2] = ["default", "ask"];

/// The mode that a turn needs.
#[derive(Clone, Debug)]
pub(super) enum WantedMode {
    /// The settings name it.
    Named(String),
    Reading {
        /// Whether the sandbox holds the agent to that in any mode.
        is_enforced: bool,
    },
    Writing,
}

/// The modes of one session.
#[derive(Debug, Default)]
pub(super) struct Modes {
    current: String,
    available: Vec<String>,
    option: Option<SessionConfigId>,
}

impl Modes {
    /// ACP has a client prefer the options, where an agent gives both.
    pub(super) fn new(modes: Option<SessionModeState>, options: Option<Vec<SessionConfigOption>>) -> Self {
        let of_state = |state: SessionModeState| Self {
            current: state.current_mode_id.to_string(),
            available: state.available_modes.iter().map(|mode| mode.id.to_string()).collect(),
            option: None,
        };
        let from_options = options.into_iter().flatten().find_map(Self::of_option);
        from_options.or(modes.map(of_state)).unwrap_or_default()
    }

    fn of_option(option: SessionConfigOption) -> Option<Self> {
        let (Some(SessionConfigOptionCategory::Mode), SessionConfigKind::Select(select)) =
            (option.category, option.kind)
        else {
            return None;
        };
        let choices = match select.options {
            SessionConfigSelectOptions::Ungrouped(choices) => choices,
            SessionConfigSelectOptions::Grouped(groups) => groups.into_iter().flat_map(|group| group.options).collect(),
            _ => Vec::new(),
        };
        let available = choices.iter().map(|choice| choice.value.to_string()).collect();
        Some(Self { current: select.current_value.to_string(), available, option: Some(option.id) })
    }

    /// The option by which the mode is set. Without one, `session/set_mode` does that.
    pub(super) fn option(&self) -> Option<&SessionConfigId> {
        self.option.as_ref()
    }

    /// The mode to change to, if any. The error says why the agent cannot take the turn.
    pub(super) fn pick(&self, wanted: &WantedMode) -> Result<Option<&str>, Failure> {
        let available = self.available.join(", ");
        let mode = match wanted {
            WantedMode::Named(name) => {
                let mode = self.first_of(&[name]);
                Some(mode.ok_or_else(|| Failure::NoSuchMode { wanted: name.clone(), available })?)
            }
            WantedMode::Reading { is_enforced: true } => self.first_of(&READING).or_else(|| self.first_of(&ASKING)),
            WantedMode::Reading { is_enforced: false } => {
                Some(self.first_of(&READING).ok_or(Failure::NoReadingMode { available })?)
            }
            // Some agents' `ask` means that they only answer questions.
            WantedMode::Writing => self.first_of(&["default"]).or_else(|| self.first_that_writes()),
        };
        Ok(mode.filter(|&mode| mode != self.current))
    }

    fn first_of(&self, names: &[&str]) -> Option<&str> {
        let find = |name: &&str| self.available.iter().find(|mode| mode.eq_ignore_ascii_case(name));
        names.iter().find_map(find).map(String::as_str)
    }

    fn first_that_writes(&self) -> Option<&str> {
        let writes = |mode: &&String| !READING.iter().any(|name| mode.eq_ignore_ascii_case(name));
        [&self.current].into_iter().chain(&self.available).find(writes).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(modes: &str, wanted: WantedMode) -> Result<Option<String>, String> {
        let available: Vec<_> = modes.split_whitespace().map(String::from).collect();
        let modes = Modes { current: available.first().cloned().unwrap_or_default(), available, option: None };
        modes.pick(&wanted).map(|mode| mode.map(String::from)).map_err(|failure| failure.to_string())
    }

    #[test]
    fn the_mode_fits_what_the_agent_may_do() {
        let reading = || WantedMode::Reading { is_enforced: true };
        for (modes, wanted, expected) in [
            ("auto default acceptEdits plan", reading(), Some("plan")),
            ("auto default acceptEdits plan", WantedMode::Writing, Some("default")),
            ("auto plan Read-Only", reading(), Some("Read-Only")),
            ("build plan", WantedMode::Writing, None),
            ("plan build", WantedMode::Writing, Some("build")),
            ("yolo default", reading(), Some("default")),
            ("", reading(), None),
            ("", WantedMode::Writing, None),
            ("a b", WantedMode::Named("b".into()), Some("b")),
        ] {
            assert_eq!(pick(modes, wanted).unwrap().as_deref(), expected, "{modes}");
        }
    }

    #[test]
    fn an_agent_that_nothing_would_hold_to_reading_gets_no_prompt() {
        assert!(
            pick("yolo default", WantedMode::Reading { is_enforced: false }).unwrap_err().contains("[yolo, default]")
        );
        assert_eq!(pick("a", WantedMode::Named("b".into())).unwrap_err(), "has no mode `b`, only: [a]");
    }
}
