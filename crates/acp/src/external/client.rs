//! The client's side of one task: initialize, one session, one prompt.

use std::{path::Path, sync::Arc, time::Duration};

use agent_client_protocol::{
    Agent, Client, ConnectTo, Error, ErrorCode, UntypedMessage, is_incoming_transport_closed, on_receive_notification,
    on_receive_request,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo,
        schema::{
            InitializeRequest, NewSessionRequest, PromptRequest, RequestPermissionRequest, RequestPermissionResponse,
            SessionId, SessionNotification, StopReason,
        },
    },
};
use depute::{Status, subagent::WorkerTask, turn::Stop};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{permission::Permissions, transcript::Transcript};
use crate::wire::identity;

pub(super) const HUNG_UP: &str = "ended before it had answered";
/// Long enough for a launcher that first downloads the agent.
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns how the agent says that its turn ended. The outer error tells why it said nothing of the kind.
pub(super) async fn converse(
    agent: impl ConnectTo<Client> + 'static,
    task: WorkerTask,
) -> Result<Result<String, Stop>, String> {
    let WorkerTask { prompt, folder, approver, on_call, .. } = task;
    let (transcript, permissions) = (Mutex::new(Transcript::default()), Arc::new(Permissions::new(approver)));
    let connection = Client
        .v1()
        .on_receive_notification(
            async |notification: SessionNotification, _| {
                let call = transcript.lock().note(notification.update);
                call.iter().for_each(&on_call);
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
        .connect_with(agent, async |agent| Ok(take_turn(&agent, &folder, &prompt).await));
    let reason = connection.await.map_err(|error| explain(&error))??;
    Ok(outcome(reason, transcript.into_inner().into_text()))
}

async fn take_turn(agent: &ConnectionTo<Agent>, folder: &Path, prompt: &str) -> Result<StopReason, String> {
    let late = |_| format!("opened no ACP session in {} seconds", START_TIMEOUT.as_secs());
    let session = timeout(START_TIMEOUT, open_session(agent, folder)).await.map_err(late)??;
    let response = agent.send_request(PromptRequest::new(session, vec![prompt.into()])).block_task().await;
    Ok(response.map_err(|error| explain(&error))?.stop_reason)
}

async fn open_session(agent: &ConnectionTo<Agent>, folder: &Path) -> Result<SessionId, String> {
    // The default capabilities offer neither files nor terminals.
    let hello = InitializeRequest::new(ProtocolVersion::V1).client_info(identity());
    let version = agent.send_request(hello).block_task().await.map_err(|error| explain(&error))?.protocol_version;
    if version != ProtocolVersion::V1 {
        return Err(format!("speaks version {version} of ACP, and Depute speaks version 1"));
    }
    let opened = agent.send_request(NewSessionRequest::new(folder)).block_task().await;
    Ok(opened.map_err(|error| explain(&error))?.session_id)
}

fn explain(error: &Error) -> String {
    match error.code {
        _ if is_incoming_transport_closed(error) => HUNG_UP.to_owned(),
        ErrorCode::AUTH_REQUIRED => "is not signed in: run it yourself once, or give it a key in its `env`".to_owned(),
        _ => format!("failed: {:.2000}", error.to_string()),
    }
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
