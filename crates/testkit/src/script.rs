//! What a scripted model does with a request.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use depute::{
    llm::{LlmError, LlmErrorKind, Reply, ToolCall},
    turn::{DELEGATE_TOOL_NAME, delegation::SUBAGENT_TOOL_NAME},
};
use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};

use crate::Asked;

/// One attempt, under way.
pub type Play = BoxFuture<'static, Result<Reply, LlmError>>;

/// A model's behaviour.
#[derive(Clone)]
pub struct Script(Arc<dyn Fn(&Asked) -> Play + Send + Sync>);

impl Script {
    /// A script from a function.
    pub fn new(play: impl Fn(&Asked) -> Play + Send + Sync + 'static) -> Self {
        Self(Arc::new(play))
    }

    /// Answers one request.
    pub fn play(&self, asked: &Asked) -> Play {
        self.0(asked)
    }
}

impl From<Result<Reply, LlmError>> for Script {
    fn from(result: Result<Reply, LlmError>) -> Self {
        Self::new(move |_| std::future::ready(result.clone()).boxed())
    }
}

impl From<Reply> for Script {
    fn from(reply: Reply) -> Self {
        Ok(reply).into()
    }
}

impl std::fmt::Debug for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Script")
    }
}

/// Answers with text.
pub fn say(text: impl Into<String>) -> Script {
    Reply::text(text).into()
}

/// Answers with calls.
pub fn calls(calls: impl IntoIterator<Item = ToolCall>) -> Script {
    Reply::calls(calls).into()
}

/// Fails before the request is accepted.
pub fn fail(kind: LlmErrorKind) -> Script {
    Err(LlmError::new(kind, "scripted failure")).into()
}

/// Never answers.
pub fn never() -> Script {
    Script::new(|_| std::future::pending().boxed())
}

/// Answers after this many seconds on tokio's clock.
pub fn slowly(seconds: u64, script: Script) -> Script {
    Script::new(move |asked| {
        let play = script.play(asked);
        tokio::time::sleep(Duration::from_secs(seconds)).then(|()| play).boxed()
    })
}

/// Chooses by the request.
pub fn when(choose: impl Fn(&Asked) -> Script + Send + Sync + 'static) -> Script {
    Script::new(move |asked| choose(asked).play(asked))
}

/// Chooses by how many replies the history holds. The last repeats.
pub fn turns<const N: usize>(steps: [Script; N]) -> Script {
    when(move |asked| steps[asked.step().min(N - 1)].clone())
}

/// Chooses by how many requests came before. The last repeats.
pub fn attempts<const N: usize>(steps: [Script; N]) -> Script {
    let count = AtomicUsize::new(0);
    when(move |_| steps[count.fetch_add(1, Ordering::SeqCst).min(N - 1)].clone())
}

/// A call of any tool.
pub fn call(name: &str, arguments: Value) -> ToolCall {
    ToolCall::new(name, arguments)
}

/// A call of `__delegate_to`.
pub fn delegate(target: &str, task: &str) -> ToolCall {
    call(DELEGATE_TOOL_NAME, json!({"target_agent_id": target, "task": task}))
}

/// A call of `__subagent` on the child whose result is `child`.
pub fn subagent(action: &str, child: &Value, text: Option<&str>) -> ToolCall {
    call(SUBAGENT_TOOL_NAME, json!({"action": action, "id": child["id"], "text": text}))
}
