//! An external agent's requests for permission, put to its rules, and then to the run's approver.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use agent_client_protocol::v1::schema::{
    self as acp, ContentBlock, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    SelectedPermissionOutcome, ToolCallContent,
};
use depute::{
    ApprovalRequest, Approver, Decision,
    config::Access,
    subagent::{WorkerTask, worker::Supervisor},
};
use depute_tools::unified_diff;
use tokio::{sync::Mutex, time::Instant};

use super::{equivalents, transcript::to_own_call};

/// Decides the requests of one turn. A grant for the agent lasts no longer than that.
pub(super) struct Permissions {
    supervisor: Arc<dyn Supervisor>,
    approver: Arc<dyn Approver>,
    /// The path by which the agent knows its folder.
    folder: PathBuf,
    /// Until when each tool may run unasked. It is held while asking, so that a grant covers the requests behind it.
    grants: Mutex<HashMap<String, Instant>>,
}

impl Permissions {
    pub(super) fn new(task: &WorkerTask, folder: PathBuf) -> Self {
        Self { supervisor: task.supervisor.clone(), approver: task.approver.clone(), folder, grants: Mutex::default() }
    }

    /// Picks only options that hold once: the agent might store an "always" beyond this task.
    pub(super) async fn decide(&self, call: &acp::ToolCall, options: &[PermissionOption]) -> RequestPermissionOutcome {
        let option = |kind| options.iter().find(|option| option.kind == kind);
        let choosing = async {
            match option(PermissionOptionKind::AllowOnce) {
                Some(allow) if self.is_permitted(call).await => Some(allow),
                _ => option(PermissionOptionKind::RejectOnce),
            }
        };
        let chosen = tokio::select! {
            biased;
            // ACP has a client that cancels a turn answer its open requests so.
            () = self.supervisor.must_stop() => None,
            chosen = choosing => chosen,
        };
        chosen.map_or(RequestPermissionOutcome::Cancelled, |option| {
            RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
        })
    }

    async fn is_permitted(&self, call: &acp::ToolCall) -> bool {
        let equivalents = equivalents::of(call, &self.folder);
        let mut verdict = equivalents.at_best;
        for own in &equivalents.calls {
            verdict = verdict.min(self.supervisor.judge(own).await);
        }
        match verdict {
            Access::Allow => true,
            Access::Ask => self.is_approved(call).await,
            Access::Deny => false,
        }
    }

    async fn is_approved(&self, call: &acp::ToolCall) -> bool {
        let request = ApprovalRequest::new(to_own_call(call), preview(call));
        let tool = request.call.name.clone();
        let mut grants = self.grants.lock().await;
        if grants.get(&tool).is_some_and(|&until| Instant::now() < until) {
            return true;
        }
        match self.approver.approve(request).await {
            Decision::Once => true,
            Decision::ForAgent(length) => {
                // Calls without a name or a title have nothing in common.
                if !tool.is_empty()
                    && let Some(until) = Instant::now().checked_add(length)
                {
                    grants.insert(tool, until);
                }
                true
            }
            _ => false,
        }
    }
}

/// All that the agent says about the call, beyond its name and arguments.
fn preview(call: &acp::ToolCall) -> Option<String> {
    let title = call.name.as_ref().map(|_| call.title.clone());
    let places = call.locations.iter().map(|place| place.path.display().to_string());
    let content = call.content.iter().filter_map(|content| match content {
        ToolCallContent::Content(acp::Content { content: ContentBlock::Text(block), .. }) => Some(block.text.clone()),
        ToolCallContent::Diff(change) => {
            let path = change.path.to_string_lossy();
            let old = change.old_text.as_deref().unwrap_or_default();
            Some(format!("--- {path}\n+++ {path}\n{}", unified_diff(old, &change.new_text)))
        }
        _ => None,
    });
    let lines: Vec<_> = title.into_iter().chain(places).chain(content).collect();
    let text = lines.join("\n");
    (!text.is_empty()).then_some(text)
}
