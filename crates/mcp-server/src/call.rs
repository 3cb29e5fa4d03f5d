//! Answers one tool call before the client's timeout, with progress meanwhile, and cancels its agent if the client
//! does.

use std::time::Duration;

use depute::{
    AgentId,
    llm::{ToolCall, ToolResult},
    subagent::front_end::Steps,
    turn::{
        DELEGATE_TOOL_NAME,
        delegation::{Answer, ChildAction, ChildCall, DelegatorCall, SUBAGENT_TOOL_NAME, results_of},
    },
};
use rmcp::{
    RoleServer,
    model::{JsonObject, ProgressNotificationParam},
    service::RequestContext,
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{connection::Connection, page::Page};

/// How long a call waits for its agent. Clients commonly give up after 60 seconds, progress or not.
const MAX_WAIT: Duration = Duration::from_secs(45);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// Answers a call of the tool that a lead knows as `name`.
pub(crate) async fn serve(
    connection: &Connection,
    context: RequestContext<RoleServer>,
    name: &str,
    arguments: JsonObject,
) -> ToolResult {
    let call = ToolCall::new(name, json!(arguments));
    let _open = connection.begin_call();
    if matches!(DelegatorCall::parse(&call), Some(Ok(DelegatorCall::Delegate(_))))
        && let Err(error) = connection.open().await
    {
        return failure(&call, format!("No run could be opened: {error}"));
    }
    let answer = |call, steps| Call { connection, context, steps }.answer(call);
    match connection.run() {
        // Hooks are to see the client's call and what it gets, and not the start and the wait that make them up.
        Some(run) => run.handle_in_steps(call, |call, steps| answer(call, Some(steps))).await,
        None => answer(call, None).await,
    }
}

struct Call<'a> {
    connection: &'a Connection,
    context: RequestContext<RoleServer>,
    /// `None` while the connection has no run.
    steps: Option<Steps<'a>>,
}

/// The part of a result that says which agent it is about.
#[derive(Deserialize)]
struct AgentInResult {
    id: AgentId,
}

impl Call<'_> {
    async fn answer(self, call: ToolCall) -> ToolResult {
        let parsed = match DelegatorCall::parse(&call).transpose() {
            Ok(parsed) => parsed,
            Err(why) => return failure(&call, why.replace(&call.name, public_name(&call.name))),
        };
        let result = match &parsed {
            Some(DelegatorCall::Child(child)) => self.act_on(child, call).await,
            Some(DelegatorCall::Delegate(task)) => self.delegate(&call, task.background).await,
            _ => self.handle(call).await,
        };
        let content = self.page_of(&result.content, parsed.as_ref());
        if let Ok(AgentInResult { id }) = serde_json::from_str(&content) {
            self.connection.note_use(id);
        }
        ToolResult { content: content.into(), ..result }
    }

    /// As much of a result as this client shows whole, from the offset that the call has asked for.
    fn page_of(&self, content: &str, call: Option<&DelegatorCall>) -> String {
        let client = self.context.client_info().map(|client| client.name).unwrap_or_default();
        let page = Page::of(&client);
        let Some(DelegatorCall::Child(child)) = call else { return page.cut(content, 0) };
        let offset = child.offset.unwrap_or(0);
        match child.action {
            ChildAction::Read | ChildAction::Diff => page.cut(content, offset),
            ChildAction::List => page.cut_list(content, offset),
            _ => page.cut(content, 0),
        }
    }

    /// Starts an agent, and waits for it unless the client has asked for the `background`.
    async fn delegate(&self, asked: &ToolCall, background: Option<bool>) -> ToolResult {
        let mut arguments: JsonObject = asked.parse().unwrap_or_default();
        // Started in the background, the agent has an id by which to report on it and to cancel it.
        arguments.insert("background".into(), true.into());
        self.renew_spawn_count();
        let started = self.handle(ToolCall::new(DELEGATE_TOOL_NAME, json!(arguments))).await;
        match serde_json::from_str(&started.content) {
            Ok(AgentInResult { id }) if background != Some(true) => {
                let id = id.to_string();
                self.wait_for(&id, subagent_call("wait", &id)).await
            }
            _ => started,
        }
    }

    /// Serves a call about an agent that was started earlier.
    async fn act_on(&self, child: &ChildCall, call: ToolCall) -> ToolResult {
        let id = child.id.as_deref().unwrap_or_default().trim();
        // Noting it first keeps the agent from being released under this call.
        if let Some(agent) = self.connection.agent(id) {
            self.connection.note_use(agent.id);
        }
        if child.action == ChildAction::Send {
            self.renew_spawn_count();
        }
        match child.action {
            ChildAction::Wait | ChildAction::Send => self.wait_for(id, call).await,
            _ => self.handle(call).await,
        }
    }

    /// A connection lasts for as many of a person's prompts as its client does, so each new task counts as one.
    fn renew_spawn_count(&self) {
        if let Some(run) = self.connection.run() {
            run.renew_spawn_count();
        }
    }

    /// Serves a call that waits for the agent `id`. If that takes too long, it tells how the agent stands instead.
    async fn wait_for(&self, id: &str, call: ToolCall) -> ToolResult {
        let next_action = tokio::select! {
            biased;
            result = self.handle(call) => return result,
            () = self.context.ct.cancelled() => "cancel",
            () = sleep(MAX_WAIT) => "read",
            () = self.send_progress(id) => "read",
        };
        // A wait for whichever stops first is about no one agent.
        self.handle(subagent_call(if id.is_empty() { "list" } else { next_action }, id)).await
    }

    /// Reports the seconds waited, if the client asked for progress. It never ends.
    async fn send_progress(&self, id: &str) {
        let Some(token) = self.context.meta.get_progress_token() else { return std::future::pending().await };
        let began = Instant::now();
        while let Some(agent) = self.connection.agent(id) {
            let work = format!("{} steps, {} tool calls", agent.steps, agent.tool_calls);
            let progress = ProgressNotificationParam::new(token.clone(), began.elapsed().as_secs_f64())
                .with_message(format!("{} {}: {}, {work}", agent.agent_id, agent.id, agent.status));
            // A client that has gone is noticed at the input.
            let _ = self.context.peer.notify_progress(progress).await;
            sleep(PROGRESS_INTERVAL).await;
        }
        std::future::pending().await
    }

    async fn handle(&self, call: ToolCall) -> ToolResult {
        match &self.steps {
            Some(steps) => steps.handle(&call).await,
            None => self.handle_without_run(&call),
        }
    }

    /// Answers as an empty run would, so that only a delegation has to open one.
    fn handle_without_run(&self, call: &ToolCall) -> ToolResult {
        const NONE_YET: &str = "You have started 0 agents.";
        let answer = match DelegatorCall::parse(call) {
            None => self.connection.targets().find_agents(call),
            Some(Ok(DelegatorCall::Child(ChildCall { action: ChildAction::List, .. }))) => Ok(NONE_YET.into()),
            Some(_) => Err(NONE_YET.into()),
        };
        answer.map_or_else(|why| failure(call, why), |text| ToolResult::ok(call, text))
    }
}

/// The name under which clients know a lead's tool.
pub(crate) fn public_name(name: &str) -> &str {
    name.trim_start_matches('_')
}

/// An error, in the words in which a run gives its own.
fn failure(call: &ToolCall, why: String) -> ToolResult {
    let worded = results_of(&[call], &[Answer::Error(why.clone())], 0).pop();
    worded.unwrap_or_else(|| ToolResult::error(call, why))
}

fn subagent_call(action: &str, id: &str) -> ToolCall {
    ToolCall::new(SUBAGENT_TOOL_NAME, json!({"action": action, "id": id}))
}
