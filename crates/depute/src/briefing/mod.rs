//! What follows a definition's instructions in a system prompt.
//!
//! The parts stand in the order of how seldom they change: what connectors say, the project's instructions, the
//! skills, and last the facts of the moment. A provider's cache holds up to the first byte that differs.

mod connectors;
mod facts;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use depute_config::{Paths, Settings};
use depute_llm::group;
use depute_subagent::briefer::{Briefer, BrieferFactory, Briefing, Situation};

pub(crate) use self::connectors::{ServerInstructions, with_instructions};
use self::facts::Place;
use crate::adapters::BuiltIn;

const MAX_INSTRUCTION_BYTES: usize = 64 << 10;
const MAX_SKILL_LIST_BYTES: usize = 16 << 10;

/// The briefers of a host's runs. Nothing is read until an agent begins.
pub(crate) fn factory(settings: &Settings, paths: &Paths, built_in: &BuiltIn) -> BrieferFactory {
    let denies_all_reading = settings.permissions.deny.iter().any(|rule| rule.is_bare() && rule.covers(group::READ));
    let gives_facts = settings.agents.briefing;
    let gives_instructions = settings.agents.project_instructions && !denies_all_reading;
    let paths = Arc::new(paths.clone());
    let hidden: Arc<[_]> = settings.sandbox.hidden.as_slice().into();
    let built_in = built_in.clone();
    Arc::new(move || {
        Box::new(RunBriefer {
            paths: paths.clone(),
            hidden: hidden.clone(),
            built_in: built_in.afresh(),
            gives_facts,
            gives_instructions,
            place: OnceLock::new(),
        })
    })
}

struct RunBriefer {
    paths: Arc<Paths>,
    /// The `sandbox.hidden` setting.
    hidden: Arc<[PathBuf]>,
    built_in: BuiltIn,
    gives_facts: bool,
    gives_instructions: bool,
    place: OnceLock<Place>,
}

impl Briefer for RunBriefer {
    fn brief(&self, situation: &Situation<'_>) -> Briefing {
        let definition = &situation.agent.definition;
        let authority = &situation.agent.authority;
        let denials = authority.path_denials();
        let quarter = situation.agent.quarter_of_window();

        let mut briefing = Briefing::default();
        if self.gives_instructions && definition.project_instructions {
            let max_bytes = MAX_INSTRUCTION_BYTES.min(quarter);
            briefing.sections.extend(self.built_in.instructions(denials, authority.reading(), max_bytes));
        }
        let preloaded = definition.skills.iter().filter_map(|name| self.built_in.preloaded_skill(name, denials));
        let mut skills: Vec<_> = preloaded.collect();
        if authority.tools().iter().any(|tool| tool.is_in(group::SKILL)) {
            skills.extend(self.built_in.skill_list(denials, &definition.skills, MAX_SKILL_LIST_BYTES.min(quarter / 2)));
            if skills.is_empty() {
                briefing.idle_tools.push(group::SKILL.to_owned());
            }
        }
        briefing.sections.extend(skills);
        if self.gives_facts && definition.briefing {
            let git_state = || BuiltIn::git_state(&self.paths, &self.hidden);
            let place = || Place::new(&self.paths.workspace, SystemTime::now(), git_state());
            briefing.sections.push(facts::section(self.place.get_or_init(place), situation));
        }
        briefing
    }
}
