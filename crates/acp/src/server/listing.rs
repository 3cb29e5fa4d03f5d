//! The journal's conversations, as sessions that an editor can load.

use std::path::PathBuf;

use agent_client_protocol::{
    Error,
    v1::schema::{ListSessionsRequest, ListSessionsResponse, SessionId, SessionInfo},
};
use depute::{
    Host, RunSummary,
    subagent::{AgentError, JournalError, journal::RunFilter},
    text::one_line,
};
use jiff::Timestamp;

use super::{bookmark::Bookmarks, failed, invalid, render::TITLE_CHARS};

/// Each listed run is read in whole.
const PAGE_SESSIONS: usize = 50;

/// One page, the conversation that began last first. `folder` is the canonical form of the request's `cwd`.
pub(super) async fn list(
    host: &Host,
    folder: Option<PathBuf>,
    request: ListSessionsRequest,
) -> Result<ListSessionsResponse, Error> {
    let mut filter = RunFilter::default();
    filter.workspace = folder;
    let runs = match host.manager().find_runs(filter, usize::MAX).await {
        Err(AgentError::NoJournal) => Vec::new(),
        found => found.map_err(failed)?,
    };
    // A cursor is the id of the run with which its page begins, so a new run does not shift the pages.
    let start = match &request.cursor {
        Some(cursor) => runs.iter().position(|run| run.to_string() == *cursor),
        None => Some(0),
    };
    let start = start.ok_or_else(|| invalid("the cursor is not one of this list's: list the sessions without it"))?;

    let bookmarks = Bookmarks::read(host);
    let mut sessions = Vec::new();
    for &run in &runs[start..] {
        if sessions.len() == PAGE_SESSIONS {
            return Ok(ListSessionsResponse::new(sessions).next_cursor(run.to_string()));
        }
        let stored = match host.manager().inspect(run).await {
            Err(AgentError::NotFound(_) | AgentError::Journal(JournalError::Damaged(_))) => continue,
            stored => stored.map_err(failed)?,
        };
        let is_conversation = stored.lead.is_some() && stored.header.program.is_none();
        if is_conversation && let Some(id) = bookmarks.session_of(run) {
            sessions.push(describe(id, stored.summary(), request.cwd.clone()));
        }
    }
    Ok(ListSessionsResponse::new(sessions))
}

/// The folder is given back as the client spelt it, if it did.
fn describe(id: SessionId, run: RunSummary, cwd: Option<PathBuf>) -> SessionInfo {
    let updated_at = i64::try_from(run.updated_at).ok().and_then(|at| Timestamp::from_millisecond(at).ok());
    SessionInfo::new(id, cwd.unwrap_or(run.workspace))
        .title(one_line(&run.title, TITLE_CHARS))
        .updated_at(updated_at.map(|at| at.to_string()))
}
