//! What a run's lead is asked.

use std::sync::Arc;

use depute_control_plane::{ResolvedAgent, saved::SavedAgent};
use depute_llm::{Content, History, Message, OutOfOrder};
use depute_turn_runner::{ResultSchema, thread::Purpose};

const SUMMARY_PROMPT: &str = "Write a summary of this conversation, which will take its place. Keep what the user \
    wants and has decided, what was done and found, the files and the ids of agents that still matter, and what \
    remains to do. Answer with the summary alone.";

/// A lead, the prompt that it is to answer, and any conversation from elsewhere that comes before that.
#[derive(Clone, Debug)]
#[must_use]
pub struct Lead {
    agent: Arc<SavedAgent>,
    /// The prompt is its last message.
    history: History,
    result_schema: Option<ResultSchema>,
    purpose: Purpose,
    news: Option<Arc<str>>,
}

impl Lead {
    /// One prompt, whose answer must fit `result_schema` if there is one.
    pub fn new(agent: &ResolvedAgent, prompt: impl Into<Content>, result_schema: Option<ResultSchema>) -> Self {
        let mut prompt = prompt.into();
        if let Some(schema) = &result_schema {
            let text = schema.appended_to(&prompt);
            prompt = prompt.with_text(text);
        }
        Self { result_schema, ..Self::of(agent.save().into(), History::from_prompt(prompt)) }
    }

    /// The request for a summary, which then takes the place of the conversation's history.
    pub fn summarising(agent: &ResolvedAgent) -> Self {
        Self { purpose: Purpose::Summary, ..Self::new(agent, SUMMARY_PROMPT, None) }
    }

    pub(crate) fn of(agent: Arc<SavedAgent>, history: History) -> Self {
        Self { agent, history, result_schema: None, purpose: Purpose::Task, news: None }
    }

    /// Puts a conversation from a host's own store before the prompt. It fails if that ends in calls without results.
    pub fn after(self, mut earlier: History) -> Result<Self, OutOfOrder> {
        for message in self.history.messages() {
            earlier.push(message.clone())?;
        }
        Ok(Self { history: earlier, ..self })
    }

    /// Puts a message before the prompt, which tells the lead what has happened outside its conversation.
    pub fn with_news(self, news: impl Into<Arc<str>>) -> Self {
        Self { news: Some(news.into()), ..self }
    }

    /// Adds one more prompt to the conversation, to which no result schema applies. It is for a new run, which
    /// stores its own copy of the history.
    pub fn continued(self, prompt: impl Into<Content>) -> Self {
        let mut history = self.history;
        // No constructor leaves a step open, and a message can follow anything else.
        let _ = history.push(Message::user(prompt));
        Self::of(self.agent, history)
    }

    /// The agent that answers.
    pub fn agent(&self) -> &SavedAgent {
        &self.agent
    }

    /// The prompt that it is to answer, if that is the last message.
    pub fn prompt(&self) -> &str {
        self.split().map_or("", |(_, prompt)| prompt)
    }

    /// The conversation so far.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// What comes before the prompt, and the prompt.
    pub(crate) fn split(&self) -> Option<(&[Message], &Content)> {
        if let [earlier @ .., Message::User(prompt)] = self.history.messages() { Some((earlier, prompt)) } else { None }
    }

    pub(crate) fn result_schema(&self) -> Option<&ResultSchema> {
        self.result_schema.as_ref()
    }

    pub(crate) fn news(&self) -> Option<&Arc<str>> {
        self.news.as_ref()
    }

    pub(crate) fn purpose(&self) -> Purpose {
        self.purpose
    }
}
