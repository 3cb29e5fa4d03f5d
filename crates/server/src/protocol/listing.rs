//! `ListTasks`.

use a2a::{A2AError, ListTasksRequest, ListTasksResponse, TaskState};
use a2a_server::pagination::resolve_page_size;

use super::{incoming::check_id, outgoing};
use crate::{
    account::Account,
    error::Error,
    store::{Cursor, Filter, TaskStore},
    task::State,
};

/// One page of a tenant's tasks, the one that changed last first.
pub(super) async fn list(
    tasks: &dyn TaskStore,
    account: &Account,
    request: ListTasksRequest,
    history_length: usize,
) -> Result<ListTasksResponse, A2AError> {
    let context = request.context_id.filter(|context| !context.is_empty());
    context.iter().try_for_each(|context| check_id("contextId", context))?;
    let wanted = request.status.filter(|wanted| *wanted != TaskState::Unspecified);
    let is_wanted = |state: &State| wanted.as_ref().is_none_or(|wanted| *wanted == outgoing::state(*state));
    let filter = Filter {
        tenant: account.name().clone(),
        context,
        states: State::ALL.into_iter().filter(is_wanted).collect(),
        since: request.status_timestamp_after.map_or(0, |time| time.timestamp_millis().max(0) as u64),
    };
    let token = request.page_token.filter(|token| !token.is_empty());
    let after = token.as_deref().map(parse_page_token).transpose()?;
    let size = resolve_page_size(request.page_size);

    let mut page = tasks.list(&filter, after, size + 1).await.map_err(Error::from)?;
    let has_more = page.len() > size;
    page.truncate(size);
    let last = page.last().filter(|_| has_more);
    let shown = page.iter().map(|task| {
        let mut task = outgoing::task(task, history_length);
        if request.include_artifacts != Some(true) {
            task.artifacts = None;
        }
        task
    });
    Ok(ListTasksResponse {
        next_page_token: last.map(|task| page_token(Cursor::of(task))).unwrap_or_default(),
        tasks: shown.collect(),
        page_size: size as i32,
        total_size: tasks.count(&filter).await.map_err(Error::from)?.try_into().unwrap_or(i32::MAX),
    })
}

fn page_token(cursor: Cursor) -> String {
    format!("{}-{}", cursor.updated_at, cursor.run)
}

fn parse_page_token(token: &str) -> Result<Cursor, A2AError> {
    let parse = || {
        let (time, run) = token.split_once('-')?;
        // The stores keep times as signed numbers.
        let time: i64 = time.parse().ok()?;
        Some(Cursor { updated_at: time.try_into().ok()?, run: run.parse().ok()? })
    };
    parse().ok_or_else(|| A2AError::invalid_params("`pageToken` is not one that this server gave"))
}
