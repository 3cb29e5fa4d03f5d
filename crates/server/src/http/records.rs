//! What a tenant can read beside A2A: a run's events and report, and its own usage.

use std::{fmt::Display, str::FromStr, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::{Path, Query, State, rejection::QueryRejection},
    http::HeaderMap,
    response::{
        IntoResponse, Sse,
        sse::{self, KeepAlive},
    },
    routing::get,
};
use depute::{RunReport, Split, UsageQuery, UsageRow, config::Period, subagent::AgentError};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;

use super::problem::Problem;
use crate::{
    account::Account,
    error::Error,
    task_api::TaskApi,
    watch::{Update, watch},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventsQuery {
    after: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpendingQuery {
    since: Option<String>,
    until: Option<String>,
    by: Option<String>,
}

pub(super) fn routes(api: Arc<TaskApi>) -> Router {
    let runs = Router::new().route("/runs/{id}/events", get(events)).route("/runs/{id}/report", get(report));
    runs.route("/usage", get(usage)).with_state(api)
}

async fn events(
    State(api): State<Arc<TaskApi>>,
    Extension(account): Extension<Arc<Account>>,
    Path(id): Path<String>,
    headers: HeaderMap,
    query: Result<Query<EventsQuery>, QueryRejection>,
) -> Result<impl IntoResponse, Problem> {
    // A client that reconnects by itself keeps its first address, and adds this header.
    let last_seen = headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
    let after = parsed("the position to go on from", last_seen.or(read_query(query)?.after))?;
    let task = api.find(&account, &id).await?;
    let events = watch(&api, account, task, after).filter_map(async |update| {
        let sent = sse::Event::default();
        Some(match update {
            Ok(Update::Event(event)) => match event.position {
                Some(position) => sent.id(position.to_string()).json_data(event),
                None => sent.json_data(event),
            },
            Ok(Update::Changed(_)) => return None,
            Ok(Update::AtRest(task)) => sent.event("end").json_data(json!({"state": task.state.name()})),
            Err(error) => sent.event("error").json_data(json!({"message": Problem::from(error).message()})),
        })
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::new()))
}

async fn report(
    State(api): State<Arc<TaskApi>>,
    Extension(account): Extension<Arc<Account>>,
    Path(id): Path<String>,
) -> Result<Json<RunReport>, Problem> {
    let task = api.find(&account, &id).await?;
    let stored = account.host().manager().inspect(task.run).await.map_err(|error| match error {
        AgentError::NotFound(_) => {
            Error::NotNow(format!("task {id} is {}, and has no recorded run", task.state.name()))
        }
        other => other.into(),
    })?;
    let mut report = stored.report;
    account.redactor().redact_report(&mut report);
    Ok(Json(report))
}

async fn usage(
    Extension(account): Extension<Arc<Account>>,
    query: Result<Query<SpendingQuery>, QueryRejection>,
) -> Result<Json<Vec<UsageRow>>, Problem> {
    let SpendingQuery { since, until, by } = read_query(query)?;
    let mut query = UsageQuery::default();
    if let Some(day) = parsed("`since`", since)? {
        query = query.since(day);
    }
    if let Some(day) = parsed("`until`", until)? {
        query = query.until(day);
    }
    for name in by.iter().flat_map(|names| names.split(',')) {
        query = query.by(match name {
            "model" => Split::Model,
            "day" => Split::Period(Period::Day),
            "month" => Split::Period(Period::Month),
            _ => return Err(Error::Invalid("`by` takes `model`, `day` and `month`, with commas between".into()).into()),
        });
    }
    Ok(Json(account.host().usage(&query).await.map_err(Error::from)?))
}

/// Gives axum's rejection the shape of our other errors.
fn read_query<T>(query: Result<Query<T>, QueryRejection>) -> Result<T, Error> {
    query.map(|Query(query)| query).map_err(|rejection| Error::Invalid(rejection.body_text()))
}

fn parsed<T: FromStr<Err: Display>>(what: &str, text: Option<String>) -> Result<Option<T>, Error> {
    text.map(|text| text.parse().map_err(|error| Error::Invalid(format!("{what}: {error}")))).transpose()
}
