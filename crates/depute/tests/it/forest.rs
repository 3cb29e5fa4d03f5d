//! Random trees of agents for the property tests. What an agent does depends only on its task, so it does the same
//! after a resume.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use depute::{
    HostBuilder, Tool,
    llm::{LlmError, LlmErrorKind, Reply, ToolCall, Usage},
};
use depute_testkit::{Asked, Script, World, call, delegate};
use futures_util::FutureExt;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

pub(crate) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: cases / 4,
        ..Config::default()
    }
}

/// Runs on a paused clock, on which a deadlock shows as a day gone by.
pub(crate) fn on_paused_clock<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    runtime.block_on(async {
        tokio::time::timeout(Duration::from_secs(86_400), test).await.unwrap_or_else(|_| panic!("it hung"))
    })
}

/// What the agents of one forest did.
#[derive(Debug, Default)]
pub(crate) struct Forest {
    seed: u64,
    /// Whether agents also fail, panic, hang and use their whole output cap.
    is_stormy: bool,
    /// The task of each request and call under way.
    working: Mutex<Vec<String>>,
    pub(crate) most_working: AtomicUsize,
    pub(crate) effects: Mutex<HashMap<String, usize>>,
    pub(crate) billed: Mutex<Vec<(String, Usage)>>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Key {
    key: String,
}

struct Working<'a>(&'a Forest, String);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        let mut working = self.0.working.lock().unwrap();
        let index = working.iter().position(|task| *task == self.1).unwrap();
        working.swap_remove(index);
    }
}

impl Forest {
    /// Makes the lead and the agent `node` of `world` grow this forest. The lead's prompt must be `t`.
    pub(crate) fn plant(world: &World, seed: u64, is_stormy: bool, header: &str) -> Arc<Self> {
        let forest = Arc::new(Self { seed, is_stormy, ..Self::default() });
        let own = forest.clone();
        let script = Script::new(move |asked| own.clone().reply(asked.clone()).boxed());
        let header = format!("tools: [look, effect]\ncan_delegate_to: [node]\n{header}");
        world.lead(script.clone()).agent("node", &header, script);
        forest
    }

    pub(crate) fn tools(self: &Arc<Self>, builder: HostBuilder) -> HostBuilder {
        let tool = |name: &'static str| {
            let forest = self.clone();
            Tool::new(name, "", move |Key { key }| forest.clone().use_tool(name, key))
        };
        builder.tool(tool("look").read_only()).tool(tool("effect"))
    }

    async fn use_tool(self: Arc<Self>, name: &str, key: String) -> Result<String, String> {
        let _working = self.work(key.split('/').next().unwrap());
        if name == "effect" {
            *self.effects.lock().unwrap().entry(key.clone()).or_default() += 1;
        }
        tokio::time::sleep(Duration::from_secs(self.rng(&key).u64(0..3))).await;
        Ok(key)
    }

    async fn reply(self: Arc<Self>, asked: Asked) -> Result<Reply, LlmError> {
        let (task, step) = (asked.task(), asked.step());
        let _working = self.work(task);
        let mut rng = self.rng((task, step));
        let mut luck = self.rng((task, step, self.billed.lock().unwrap().len()));
        tokio::time::sleep(Duration::from_secs(rng.u64(0..4))).await;
        let output = if self.is_stormy && luck.bool() { asked.cap } else { 5 };
        let usage = Usage::new(asked.input_tokens, output);
        self.billed.lock().unwrap().push((task.to_owned(), usage));
        let error = |kind| Err(LlmError::new(kind, "scripted").accepted(Some(usage).filter(|_| task.len() % 2 == 0)));
        match if self.is_stormy && task != "t" { luck.u8(0..24) } else { u8::MAX } {
            0 => return error(LlmErrorKind::Permanent),
            1..=3 => return error(LlmErrorKind::Transient),
            4 => std::panic::resume_unwind(Box::new("scripted")),
            5 => std::future::pending().await,
            _ => {}
        }
        let count = if step < 2 && task.len() < 8 { rng.usize(usize::from(task == "t")..4) } else { 0 };
        let calls = (0..count).map(|index| any_call(&mut rng, task, step * 4 + index));
        Ok(Reply { usage: Some(usage), text: format!("done {task}"), ..Reply::calls(calls) })
    }

    fn work(&self, task: &str) -> Working<'_> {
        let mut working = self.working.lock().unwrap();
        working.push(task.to_owned());
        self.most_working.fetch_max(working.iter().filter(|task| *task != "t").collect::<HashSet<_>>().len(), SeqCst);
        Working(self, task.to_owned())
    }

    fn rng(&self, about: impl Hash) -> fastrand::Rng {
        let mut hasher = DefaultHasher::new();
        (self.seed, about).hash(&mut hasher);
        fastrand::Rng::with_seed(hasher.finish())
    }
}

fn any_call(rng: &mut fastrand::Rng, task: &str, number: usize) -> ToolCall {
    let (child, key) = (format!("{task}.{number}"), json!({"key": format!("{task}/{number}")}));
    match rng.u8(0..6) {
        0 => call("look", key),
        1 => call("effect", key),
        2 => call("__delegate_to", json!({"target_agent_id": "node", "task": child, "background": true})),
        _ => delegate("node", &child),
    }
}
