//! A random conversation with workers, approvals and provider pauses. What an agent does depends only on the seed and
//! its task, so it does the same after a resume.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZeroU64,
    path::Path,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use depute_config::{Access, Budget, ModelInfo, PermissionMode, SubAgentConfig, ToolRule, ToolRules};
use depute_control_plane::Resolver;
use depute_definitions::{AgentDefinition, Definitions};
use depute_llm::{
    Attachment, Content, Endpoint, LlmError, LlmErrorKind, LlmProvider, Message, ProviderRegistry, Reply, Request,
    ToolCall, ToolContext, ToolExecutor, ToolOutput, ToolSpec, Usage, group,
};
use depute_turn_runner::{ApprovalRequest, Approver, DELEGATE_TOOL_NAME, Decision, Ruling, Status};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::{Entry, Lead, MemoryJournal, Record, Run, RunId, RunOptions, SubAgentManager};

pub(super) const PROMPTS: usize = 3;

/// Clones share what has happened.
#[derive(Clone, Default)]
pub(super) struct Scenario {
    seed: u64,
    /// The requests that have met their one pause.
    paused: Arc<Mutex<HashSet<(String, usize)>>>,
    effects: Arc<Mutex<Vec<String>>>,
}

impl Scenario {
    pub(super) fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// The arguments of each side effect so far, sorted.
    pub(super) fn effects(&self) -> Vec<String> {
        let mut effects = self.effects.lock().clone();
        effects.sort();
        effects
    }

    /// Takes a new conversation, or the one in the journal, to its end. If it `is_watched`, this also gives the live
    /// state after each record.
    pub(super) async fn converse(
        &self,
        journal: &Arc<MemoryJournal>,
        recorded: Option<RunId>,
        tokens: u64,
        is_watched: bool,
    ) -> (RunId, Vec<(u64, String)>) {
        let manager = self.manager(journal, tokens, is_watched);
        let options = || manager.defaults().clone();
        let mut run = match recorded {
            Some(id) => resume(&manager, id).await,
            None => prompt(&manager, manager.start_run(options()).await.unwrap(), 0),
        };
        let mut snapshots = Vec::new();
        loop {
            let report = run.finish().await;
            snapshots.extend(run.live().lock().snapshots());
            let prompts = run.live().lock().state().prompt.number;
            if report.status == Status::AwaitingApproval {
                // One at a time, so that a run is also resumed with questions still open.
                let question = &report.questions[0];
                manager.decide(question.id, self.ruling_on(&question.call)).await.unwrap();
                run = resume(&manager, run.id()).await;
                continue;
            }
            assert!(report.is_flawless(), "seed {}: {report:#?}", self.seed);
            if prompts == PROMPTS {
                return (run.id(), snapshots);
            }
            run = prompt(
                &manager,
                manager.continue_conversation(run.id(), Some(&run), options()).await.unwrap(),
                prompts,
            );
        }
    }

    pub(super) fn manager(&self, journal: &Arc<MemoryJournal>, tokens: u64, is_watched: bool) -> SubAgentManager {
        let facts = ModelInfo { max_output_tokens: NonZeroU64::new(40), ..ModelInfo::default() };
        let endpoint = Endpoint::new("fake", self.clone()).with_model("model", facts);
        let providers = ProviderRegistry::default().with(endpoint).with_default_model("fake/model");
        let mut node = AgentDefinition::built_in_lead();
        node.name = "node".into();
        let config = SubAgentConfig { max_concurrent: 2.try_into().unwrap(), max_spawn_depth: 2, ..Default::default() };
        let spec = |name| ToolSpec::new(name, "", &json!({"type": "object"}));
        let tools = vec![spec("look").read_only().in_group(group::READ), spec("effect"), spec("risky")];
        let rules = ToolRules::default().then(Access::Ask, [ToolRule::named("risky")]);
        let rules = rules.then(Access::Allow, ["look", "effect"].map(ToolRule::named));
        let resolver = Resolver::new(Definitions::from_iter([node]), providers, config);
        let resolver = resolver.with_ceiling(tools, &rules, PermissionMode::Default, true);

        let mut options = RunOptions::new(resolver, Arc::new(self.clone()), Path::new("/work"));
        options.budget = Budget::tokens(tokens);
        options.approver = Some(Arc::new(self.clone()));
        options.parks = self.seed.is_multiple_of(2);
        options.title = if is_watched { crate::options::WATCHED.into() } else { String::new() };
        SubAgentManager::new(options, Some(journal.clone().into()))
    }

    fn ruling_on(&self, call: &ToolCall) -> Ruling {
        if self.rng(&call.arguments).bool() { Decision::Once.into() } else { Ruling::deny("not this one") }
    }

    fn rng(&self, about: impl Hash) -> fastrand::Rng {
        let mut hasher = DefaultHasher::new();
        (self.seed, about).hash(&mut hasher);
        fastrand::Rng::with_seed(hasher.finish())
    }
}

fn prompt(manager: &SubAgentManager, run: Run, number: usize) -> Run {
    let lead = manager.defaults().resolver.resolve(&AgentDefinition::built_in_lead().into(), None).unwrap();
    let prompt = Content::from(format!("t{number}")).with(Attachment::new("image/png", vec![7; 30]));
    run.lead(Lead::new(&lead, prompt, None)).unwrap();
    run
}

async fn resume(manager: &SubAgentManager, id: RunId) -> Run {
    let run = manager.reopen_run(id, manager.defaults().clone()).await.unwrap();
    run.continue_unfinished().unwrap();
    run
}

/// The arguments of the side effects that these entries say have begun.
pub(super) fn effects_begun(entries: &[Entry]) -> Vec<String> {
    let has_begun = |id: &String| entries.iter().any(|it| matches!(&it.record, Record::Acting(Some(own)) if own == id));
    let calls = entries.iter().flat_map(|entry| match &entry.record {
        Record::Message(Message::Assistant(reply)) => &reply.calls[..],
        _ => &[],
    });
    calls.filter(|call| has_begun(&call.id)).map(|call| call.arguments.clone()).collect()
}

/// The latest task or prompt, and how many replies have followed it.
fn task_and_step(messages: &[Message]) -> (String, usize) {
    let mut step = 0;
    for message in messages.iter().rev() {
        match message {
            Message::User(task) if task.starts_with('t') => return (task.to_string(), step),
            Message::Assistant(_) => step += 1,
            _ => {}
        }
    }
    panic!("{messages:?} has no task")
}

#[async_trait]
impl LlmProvider for Scenario {
    async fn complete(&self, request: Request<'_>) -> Result<Reply, LlmError> {
        let (task, step) = task_and_step(request.history.messages());
        let mut rng = self.rng((&task, step));
        if rng.u8(0..5) == 0 && self.paused.lock().insert((task.clone(), step)) {
            return Err(LlmError::new(LlmErrorKind::Transient, "busy").retry_after(Some(Duration::from_secs(5))));
        }
        sleep(Duration::from_secs(rng.u64(0..3))).await;
        let any_call = |index| {
            let child = format!("{task}.{index}");
            match rng.u8(..if task.len() < 6 { 5 } else { 3 }) {
                kind @ 0..3 => ToolCall::new(["look", "effect", "risky"][usize::from(kind)], json!({"key": child})),
                kind => ToolCall::new(
                    DELEGATE_TOOL_NAME,
                    json!({"target_agent_id": "node", "task": child, "background": kind == 3}),
                ),
            }
        };
        let reply = match step {
            0 => Reply::calls((0..if task.len() == 2 { 3 } else { 1 }).map(any_call)),
            1 if self.rng(&task).u8(0..4) == 0 => Reply::text(""),
            _ => Reply::text(format!("done {task}")),
        };
        let input = (request.preamble.size() + request.history.size()) as u64 / 4;
        Ok(Reply { usage: Some(Usage::new(input, 10)), ..reply })
    }

    fn reads_attachments(&self) -> bool {
        true
    }
}

#[async_trait]
impl ToolExecutor for Scenario {
    async fn execute(&self, call: &ToolCall, _: &ToolContext) -> ToolOutput {
        if call.name != "look" {
            self.effects.lock().push(call.arguments.clone());
        }
        sleep(Duration::from_secs(1)).await;
        // Longer than what is said of an interrupted call, so that a resume needs no more tokens.
        ToolOutput::ok("word ".repeat(200))
    }
}

#[async_trait]
impl Approver for Scenario {
    async fn approve(&self, request: ApprovalRequest) -> Decision {
        self.decide(request).await.decision()
    }

    async fn decide(&self, request: ApprovalRequest) -> Ruling {
        sleep(Duration::from_secs(20)).await;
        self.ruling_on(&request.call)
    }
}
