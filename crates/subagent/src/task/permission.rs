//! Whether an agent's worktree may be applied, by the rules or by a person's answer.

use depute_config::Access;
use depute_control_plane::{Authority, file_rights::WriteRights};
use depute_llm::ToolCall;
use depute_turn_runner::{AgentId, ApprovalRequest, delegation::SUBAGENT_TOOL_NAME};

use crate::{
    AgentError,
    agent::LiveAgent,
    live::LiveRun,
    task::approvals,
    worktrees::{folders, rights},
};

/// Why the worktree of `id` may not be applied on this `authority`, if it may not. Where a rule says so, the user is
/// asked, in the name of `asker` or else of the host, and under its `key` if it has one.
pub(crate) async fn refusal_to_apply(
    run: &LiveRun,
    asker: Option<&LiveAgent>,
    key: Option<&str>,
    authority: &Authority,
    id: AgentId,
) -> Result<Option<String>, AgentError> {
    // A no from before a resume stands, even if today's rules would not have asked.
    let earlier_refusal = || {
        let guard = run.lock();
        let questions = &guard.agent(asker.map_or(run.id().root(), LiveAgent::id)).questions;
        let ruling = questions.get(key?)?.ruling.as_ref()?;
        (!ruling.is_granted()).then(|| ruling.refusal())
    };
    let rights = WriteRights::of(authority);
    // An inspection is slow, so it is made only if the verdict or the user needs it.
    match rights.on_every_file() {
        Some(Access::Allow) => return Ok(earlier_refusal()),
        Some(Access::Deny) => return Ok(Some("Refused: `apply` needs the right to write files.".into())),
        Some(Access::Ask) | None => {}
    }
    let changes = folders::changes(run, id).await?;
    match rights::strictest(&rights, run.options(), &changes.files) {
        None | Some((Access::Allow, _)) => return Ok(earlier_refusal()),
        Some((Access::Deny, file)) => {
            return Ok(Some(format!("Refused: `apply` needs the right to write `{file}`, so nothing is applied.")));
        }
        Some((Access::Ask, _)) => {}
    }
    let call = ToolCall::new(SUBAGENT_TOOL_NAME, serde_json::json!({"action": "apply", "id": id}));
    let request = ApprovalRequest::new(call, Some(changes.diff));
    let key = key.map_or_else(|| AgentId::random().to_string(), str::to_owned);
    Ok(match approvals::ask(run, asker, &key, request).await {
        Ok(ruling) => (!ruling.is_granted()).then(|| ruling.refusal()),
        Err(stop) => Some(format!("Not run: {}.", stop.message)),
    })
}
