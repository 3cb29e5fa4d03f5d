//! The questions that one agent has asked, until their calls go on.

use depute_llm::ToolCall;
use depute_turn_runner::{AgentId, Ruling, thread::IllegalRecord};

use crate::{QuestionId, record::Asked};

#[derive(Clone, Debug, Default)]
pub(crate) struct Questions {
    /// How many it has ever asked, so that no number is used twice.
    count: u32,
    kept: Vec<KeptQuestion>,
}

#[derive(Clone, Debug)]
pub(crate) struct KeptQuestion {
    number: u32,
    pub(crate) asked: Asked,
    pub(crate) asked_at: u64,
    /// `None` while it is open.
    pub(crate) ruling: Option<Ruling>,
}

impl KeptQuestion {
    pub(crate) fn id(&self, agent: AgentId) -> QuestionId {
        QuestionId::new(agent, self.number)
    }
}

impl Questions {
    pub(crate) fn get(&self, key: &str) -> Option<&KeptQuestion> {
        self.kept.iter().find(|question| question.asked.key == key)
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &KeptQuestion> {
        self.kept.iter().filter(|question| question.ruling.is_none())
    }

    pub(crate) fn any_open(&self) -> bool {
        self.open().next().is_some()
    }

    /// Whether any is open, or decided and not acted on.
    pub(crate) fn any(&self) -> bool {
        !self.kept.is_empty()
    }

    /// A question takes the place of an earlier one about the same call.
    pub(super) fn ask(&mut self, asked: &Asked, at: u64) {
        self.forget(|key| key == asked.key);
        self.count += 1;
        self.kept.push(KeptQuestion { number: self.count, asked: asked.clone(), asked_at: at, ruling: None });
    }

    /// Returns the call that was decided, unless an earlier yes covered it and it was never asked about.
    pub(super) fn decide(&mut self, key: &str, ruling: &Ruling) -> Result<Option<&ToolCall>, IllegalRecord> {
        let Some(question) = self.kept.iter_mut().find(|question| question.asked.key == key) else { return Ok(None) };
        if question.ruling.is_some() {
            return Err(IllegalRecord("decides a question twice"));
        }
        question.ruling = Some(ruling.clone());
        Ok(Some(&question.asked.call))
    }

    pub(super) fn forget(&mut self, is_over: impl Fn(&str) -> bool) {
        self.kept.retain(|question| !is_over(&question.asked.key));
    }
}
