//! The client's side of one turn: a session, one prompt, and what the agent reports and asks meanwhile.

use std::{path::PathBuf, pin::pin, sync::Arc, time::Duration};

use agent_client_protocol::{
    Agent, Client, ConnectTo, Error, UntypedMessage, on_receive_notification, on_receive_request,
    v1::{
        ConnectionTo,
        schema::{
            self as acp, CancelNotification, PromptRequest, RequestPermissionRequest, RequestPermissionResponse,
            SessionNotification, StopReason,
        },
    },
};
use depute::{
    Status,
    llm::Usage,
    subagent::{WorkerReport, WorkerTask},
    turn::Stop,
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    modes::Wish,
    permission::Permissions,
    session::{self, explain},
    transcript::Transcript,
};

/// Long enough for a launcher that first downloads the agent.
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// One turn of an agent whose program has started.
pub(super) struct Turn {
    pub(super) task: WorkerTask,
    /// The path by which the agent knows its folder.
    pub(super) folder: PathBuf,
    pub(super) mode: Wish,
}

/// Returns how the agent says that its turn ended. The outer error tells why it said nothing of the kind.
pub(super) async fn converse(
    agent: impl ConnectTo<Client> + 'static,
    turn: Turn,
) -> Result<Result<String, Stop>, String> {
    let transcript = Mutex::new(Transcript::new(&turn.task));
    let permissions = Arc::new(Permissions::new(&turn.task, turn.folder.clone()));
    let connection = Client
        .v1()
        .on_receive_notification(
            async |notification: SessionNotification, _| {
                transcript.lock().note(notification.update);
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async |request: RequestPermissionRequest, responder, agent: ConnectionTo<Agent>| {
                let (call, permissions) = (transcript.lock().complete(request.tool_call), permissions.clone());
                agent.spawn(async move {
                    let deciding = async { Ok(permissions.decide(&call, &request.options).await) };
                    let outcome = responder.cancellation().run_until_cancelled(deciding).await;
                    responder.respond_with_result(outcome.map(RequestPermissionResponse::new))
                })
            },
            on_receive_request!(),
        )
        // Left alone, a session's messages would be held for a handler that never comes.
        .on_receive_request(
            async |_: UntypedMessage, responder, _| responder.respond_with_error(Error::method_not_found()),
            on_receive_request!(),
        )
        .on_receive_notification(async |_: UntypedMessage, _| Ok(()), on_receive_notification!())
        .connect_with(agent, async |agent| Ok(take_turn(&agent, &turn, &transcript).await));
    let ending = connection.await;
    let text = transcript.into_inner().finish();
    Ok(outcome(ending.map_err(explain)??, text))
}

async fn take_turn(
    agent: &ConnectionTo<Agent>,
    turn: &Turn,
    transcript: &Mutex<Transcript<'_>>,
) -> Result<StopReason, String> {
    let supervisor = &turn.task.supervisor;
    let late = |_| format!("opened no ACP session in {} seconds", START_TIMEOUT.as_secs());
    let opening = session::open(agent, &turn.task, &turn.folder, &turn.mode);
    let session = timeout(START_TIMEOUT, opening).await.map_err(late)??;
    let beginning = supervisor.begin(&session.id.to_string(), session.is_new).await;
    beginning.map_err(|stop| format!("was not given its prompt: {}", stop.message))?;

    transcript.lock().begin();
    let mut answering = pin!(agent.send_request(PromptRequest::new(session.id.clone(), session.prompt)).block_task());
    let response = tokio::select! {
        biased;
        response = &mut answering => response,
        () = supervisor.limit_reached() => {
            agent.send_notification(CancelNotification::new(session.id)).map_err(explain)?;
            answering.await
        }
    };
    let response = response.map_err(explain)?;
    // An agent that does not know may fill the counts with zeros.
    if let Some(usage) = response.usage.as_ref().map(as_own_usage).filter(|usage| usage.total() > 0) {
        supervisor.report(WorkerReport::Tokens(usage));
    }
    Ok(response.stop_reason)
}

/// Agents differ in whether the input includes what was cached, and the output their thoughts. The total tells.
fn as_own_usage(usage: &acp::Usage) -> Usage {
    let cache_read_tokens = usage.cached_read_tokens.unwrap_or(0);
    let cache_write_tokens = usage.cached_write_tokens.unwrap_or(0);
    let with_cached = usage.input_tokens.saturating_add(cache_read_tokens).saturating_add(cache_write_tokens);
    let is_cached_apart = with_cached.saturating_add(usage.output_tokens) <= usage.total_tokens;
    let input_tokens = if is_cached_apart { with_cached } else { usage.input_tokens };
    let output_tokens = usage.output_tokens.max(usage.total_tokens.saturating_sub(input_tokens));
    Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens }
}

fn outcome(reason: StopReason, text: String) -> Result<String, Stop> {
    let (status, why) = match reason {
        StopReason::EndTurn => return Ok(text),
        StopReason::MaxTokens => (Status::BudgetExhausted, "it reached its own limit on tokens"),
        StopReason::MaxTurnRequests => (Status::StepLimit, "it reached its own limit on requests"),
        StopReason::Cancelled => (Status::Cancelled, "it cancelled its turn"),
        // `Status::Refused` would say that the gate did not admit it.
        StopReason::Refusal => (Status::Failed, "it refused to go on"),
        _ => (Status::Failed, "it stopped for a reason that Depute does not know"),
    };
    Err(if text.is_empty() { Stop::new(status, why) } else { Stop::new(status, format!("{why}, having said: {text}")) })
}
