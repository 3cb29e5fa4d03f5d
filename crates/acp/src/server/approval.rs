//! A run's asks, as the editor's permission requests.

use std::time::Duration;

use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionResponse, ToolCallUpdate,
};
use depute::{ApprovalRequest, Approver, Decision, async_trait, text::one_line};
use tokio::sync::{mpsc, oneshot};

use super::editor::Editor;

const ONCE: &str = "once";
const FOR_AGENT: &str = "agent";

/// A request for approval, with the way back to the agent that waits for it.
pub(super) struct Ask {
    request: ApprovalRequest,
    answer: oneshot::Sender<Decision>,
}

/// Hands asks to the turn under way, which shows each after the events that led to it.
pub(super) struct Relay(mpsc::UnboundedSender<Ask>);

impl Relay {
    /// The approver, and the end at which its asks arrive.
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Ask>) {
        let (sender, asks) = mpsc::unbounded_channel();
        (Self(sender), asks)
    }
}

#[async_trait]
impl Approver for Relay {
    async fn approve(&self, request: ApprovalRequest) -> Decision {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(Ask { request, answer });
        answered.await.unwrap_or(Decision::Deny)
    }
}

impl Ask {
    pub(super) fn request(&self) -> &ApprovalRequest {
        &self.request
    }

    /// Whether the agent that asked has stopped.
    pub(super) fn is_withdrawn(&self) -> bool {
        self.answer.is_closed()
    }

    /// Asks the person. Anything but a yes is a no: an error, a cancelled request, an option that was not offered.
    pub(super) async fn put_to(&mut self, editor: &Editor, call: ToolCallUpdate) -> Decision {
        let response = editor.ask(call, self.options()).block_task();
        let response = tokio::select! {
            biased;
            () = self.answer.closed() => return Decision::Deny,
            response = response => response,
        };
        let Ok(RequestPermissionResponse { outcome: RequestPermissionOutcome::Selected(choice), .. }) = response else {
            return Decision::Deny;
        };
        match &*choice.option_id.0 {
            ONCE => Decision::Once,
            FOR_AGENT => Decision::ForAgent(Duration::from_secs(Decision::USUAL_MINUTES * 60)),
            _ => Decision::Deny,
        }
    }

    pub(super) fn answer(self, decision: Decision) {
        let _ = self.answer.send(decision);
    }

    fn options(&self) -> Vec<PermissionOption> {
        let tool = one_line(&self.request.call.name, 40);
        let grant = format!("Allow {tool} for this agent, up to {} minutes", Decision::USUAL_MINUTES);
        vec![
            PermissionOption::new(ONCE, "Allow once", PermissionOptionKind::AllowOnce),
            PermissionOption::new(FOR_AGENT, grant, PermissionOptionKind::AllowAlways),
            PermissionOption::new("reject", "Reject", PermissionOptionKind::RejectOnce),
        ]
    }
}
