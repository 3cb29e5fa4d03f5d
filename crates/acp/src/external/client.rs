//! The client's side of one turn: a session, one prompt, and what the agent reports and asks meanwhile.

use std::{path::PathBuf, pin::pin, sync::Arc, time::Duration};

use agent_client_protocol::{
    Agent, Client, ConnectTo, Error, JsonRpcMessage, UntypedMessage, on_receive_notification, on_receive_request,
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
    config::external::AgentQuirks,
    llm::Usage,
    subagent::{WorkerTask, worker::WorkerReport},
    turn::Stop,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    failure::Failure,
    modes::WantedMode,
    permission::Permissions,
    session::{self, Session},
    transcript::Transcript,
};

/// Long enough for a launcher that first downloads the agent.
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// One turn of an agent whose program has started.
pub(super) struct Turn {
    pub(super) task: WorkerTask,
    /// The path by which the agent knows its folder.
    pub(super) folder: PathBuf,
    pub(super) mode: WantedMode,
    pub(super) quirks: AgentQuirks,
}

/// Why a turn gave no answer.
pub(super) enum NoAnswer {
    /// The agent said that it stopped short.
    Stopped(Stop),
    /// The turn never came to a stop reason.
    Failed(Failure),
}

/// Takes the turn, and returns the agent's answer.
pub(super) async fn converse(agent: impl ConnectTo<Client> + 'static, turn: Turn) -> Result<String, NoAnswer> {
    let transcript = Mutex::new(Transcript::new(&turn.task));
    let permissions = Arc::new(Permissions::new(&turn.task, turn.folder.clone()));
    let connection = Client
        .v1()
        .on_receive_notification(
            async |notification: SessionNotification, _| {
                transcript.lock().note(notification);
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async |request: RequestPermissionRequest, responder, agent: ConnectionTo<Agent>| {
                let call = transcript.lock().complete(request.tool_call);
                let permissions = permissions.clone();
                // A handler holds up all later messages, and a person may take long to decide.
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
    match ending.map_err(Failure::from).flatten() {
        Ok(reason) => outcome(&reason, text).map_err(NoAnswer::Stopped),
        Err(cause) => Err(NoAnswer::Failed(cause)),
    }
}

/// Sends the prompt and waits for the turn's end. Once the agent must stop, it cancels the turn and still waits, since
/// the response says what the turn has cost.
///
/// It returns the stop reason, as the agent wrote it.
async fn take_turn(
    agent: &ConnectionTo<Agent>,
    turn: &Turn,
    transcript: &Mutex<Transcript<'_>>,
) -> Result<String, Failure> {
    let supervisor = &turn.task.supervisor;
    let session = tokio::select! {
        biased;
        () = supervisor.must_stop() => return Err(Failure::StoppedEarly),
        session = begin(agent, turn) => session?,
    };
    transcript.lock().begin(session.id.clone());
    // The typed response cannot be read at all if its stop reason is a new one, and its usage would be lost with it.
    let request = PromptRequest::new(session.id.clone(), session.prompt).to_untyped_message()?;
    let mut answering = pin!(agent.send_request(request).block_task());
    let response = tokio::select! {
        biased;
        response = &mut answering => response,
        () = supervisor.must_stop() => {
            agent.send_notification(CancelNotification::new(session.id))?;
            answering.await
        }
    };
    let response = response?;
    let usage: Option<acp::Usage> = serde_json::from_value(response["usage"].clone()).ok();
    // An agent that does not know may fill the counts with zeros.
    if let Some(usage) = usage.as_ref().map(to_own_usage).filter(|usage| usage.total() > 0) {
        let is_partial = turn.quirks.counts_last_request && transcript.lock().has_calls();
        supervisor.report(if is_partial { WorkerReport::SomeTokens(usage) } else { WorkerReport::Tokens(usage) });
    }
    let reason = response["stopReason"].as_str().ok_or(Failure::NoStopReason)?;
    Ok(reason.to_owned())
}

/// Opens the session, and records it.
async fn begin(agent: &ConnectionTo<Agent>, turn: &Turn) -> Result<Session, Failure> {
    let late = |_| Failure::StartTimeout { seconds: START_TIMEOUT.as_secs() };
    let meta = turn.quirks.session_meta.and_then(|json| serde_json::from_str(json).ok());
    let opening = session::open(agent, &turn.task, &turn.folder, &turn.mode, meta);
    let session = timeout(START_TIMEOUT, opening).await.map_err(late)??;
    let recording = turn.task.supervisor.begin(&session.id.to_string(), session.is_new).await;
    recording.map_err(|stop| Failure::NotPrompted(stop.message))?;
    Ok(session)
}

/// Agents differ in whether the input includes what was cached, and the output their thoughts. The total tells.
fn to_own_usage(usage: &acp::Usage) -> Usage {
    let cache_read_tokens = usage.cached_read_tokens.unwrap_or(0);
    let cache_write_tokens = usage.cached_write_tokens.unwrap_or(0);
    let with_cached = usage.input_tokens.saturating_add(cache_read_tokens).saturating_add(cache_write_tokens);
    let is_cached_apart = with_cached.saturating_add(usage.output_tokens) <= usage.total_tokens;
    let input_tokens = if is_cached_apart { with_cached } else { usage.input_tokens };
    let output_tokens = usage.output_tokens.max(usage.total_tokens.saturating_sub(input_tokens));
    Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens }
}

fn outcome(reason: &str, text: String) -> Result<String, Stop> {
    let (status, why) = match serde_json::from_value(Value::from(reason)) {
        Ok(StopReason::EndTurn) => return Ok(text),
        Ok(StopReason::MaxTokens) => (Status::BudgetExhausted, "it reached its own limit on tokens"),
        Ok(StopReason::MaxTurnRequests) => (Status::StepLimit, "it reached its own limit on requests"),
        Ok(StopReason::Cancelled) => (Status::Cancelled, "it cancelled its turn"),
        // `Status::Refused` would say that the gate did not admit it.
        Ok(StopReason::Refusal) => (Status::Failed, "it refused to go on"),
        _ => {
            return Err(Stop::failed(format_args!(
                "it stopped for a reason that Depute does not know: `{reason:.64}`"
            )));
        }
    };
    Err(Stop::new(status, why))
}
