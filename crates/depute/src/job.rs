//! The things that a host can be asked to do, each as one run.

use depute_config::SpawnOrigin;
use depute_llm::Attachment;
use depute_subagent::{Lead, SpawnRequest};
use depute_turn_runner::ResultSchema;

/// What one run is for. Text converts to a [`Prompt`], and that or a [`SpawnRequest`] to a job.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "there is one for each run")]
pub enum Job {
    /// A lead answers a prompt.
    Prompt(Prompt),
    /// A new run that starts from a copy of a conversation: see [`Run::conversation`](crate::Run::conversation) and
    /// [`Lead::continued`]. To go on in the same run, use a [`Session`](crate::Session).
    Turn(Box<Lead>),
    /// One sub-agent does a task.
    Spawn(SpawnRequest),
    /// A graph of tasks is worked through, or a map.
    #[cfg(feature = "orchestration")]
    Plan(Box<depute_orchestration::Plan>),
    /// A model writes a plan for this goal. The output is the text of a plan file, and no task is run.
    #[cfg(feature = "orchestration")]
    DraftPlan(String),
    /// A run goes on after an interruption. Without an id it is this workspace's latest unfinished run, or else its
    /// latest, whose report is then read back.
    Resume(Option<String>),
    /// As `Resume`, and the tasks of a plan or a map, or the agent of a [`Spawn`](Self::Spawn), are tried again if they
    /// had ended without completing. Without an id it is this workspace's latest run.
    Retry(Option<String>),
    /// A stopped sub-agent goes on.
    ResumeAgent {
        /// The agent, by any unique prefix of its id.
        id: String,
        /// What to tell it.
        prompt: Option<String>,
        /// Who asks.
        origin: SpawnOrigin,
    },
    /// Nothing starts by itself: the host drives the run, which has this title, through [`Launch::run`](crate::Launch::run).
    Open(String),
}

/// A prompt for a lead.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// What the user asks.
    pub text: String,
    /// The definition that leads. Unset, the built-in lead does.
    pub agent: Option<String>,
    /// What the answer must fit, in place of any schema that the definition has.
    pub result_schema: Option<ResultSchema>,
    /// The images and documents beside the text.
    pub attachments: Vec<Attachment>,
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl From<&String> for Prompt {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl<P: Into<Prompt>> From<P> for Job {
    fn from(prompt: P) -> Self {
        Self::Prompt(prompt.into())
    }
}

impl From<SpawnRequest> for Job {
    fn from(request: SpawnRequest) -> Self {
        Self::Spawn(request)
    }
}

#[cfg(feature = "orchestration")]
impl From<depute_orchestration::Plan> for Job {
    fn from(plan: depute_orchestration::Plan) -> Self {
        Self::Plan(plan.into())
    }
}
