//! Makes Temporal's schedules match those of the settings.

use futures::TryStreamExt;
use temporalio_client::{
    Client,
    schedules::{CreateScheduleOptions, ScheduleAction, ScheduleError, ScheduleOverlapPolicy, ScheduleSpec},
    tonic::Code,
};

use crate::{ClusterError, JobName, workflows::FiringWorkflow};

/// A job, and when it fires.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecurringJob {
    /// What the [driver](crate::Driver::fire) is told.
    pub name: JobName,
    /// Five fields, or six with the second in front, or a word such as `@daily`.
    pub cron: String,
    /// An IANA name.
    pub time_zone: String,
}

/// Deletes the queue's schedules that are not among `jobs`, and creates those that are missing.
pub(crate) async fn keep(client: &Client, queue: &str, jobs: &[RecurringJob]) -> Result<(), ClusterError> {
    // An id holds all that its schedule says. So none is ever updated, and nodes that start together cannot collide.
    let prefix = format!("depute {queue:?} ");
    let id_of = |RecurringJob { name, cron, time_zone }: &RecurringJob| {
        format!("{prefix}{}", serde_json::json!([name.tenant, name.job, cron, time_zone]))
    };
    let wanted: Vec<_> = jobs.iter().map(id_of).collect();
    let existing: Vec<_> =
        client.list_schedules(Default::default()).try_collect().await.map_err(ClusterError::from_sdk)?;
    for id in existing.iter().map(|schedule| schedule.schedule_id()) {
        if id.starts_with(&prefix) && !wanted.iter().any(|wanted| wanted == id) {
            let deleted = client.get_schedule_handle(id).delete(Default::default()).await;
            ignoring(Code::NotFound, deleted).map_err(ClusterError::from_sdk)?;
        }
    }
    for (job, id) in jobs.iter().zip(wanted) {
        let JobName { tenant, job: name } = job.name.clone();
        let workflow_id = format!("{prefix}{}", serde_json::json!([tenant, name]));
        let options = CreateScheduleOptions::builder()
            .action(ScheduleAction::start_workflow(FiringWorkflow::run, job.name.clone(), queue, workflow_id))
            .spec(ScheduleSpec::builder().cron_strings(for_temporal(&job.cron)).timezone_name(&job.time_zone).build())
            .overlap_policy(ScheduleOverlapPolicy::Skip);
        let created = client.create_schedule(id, options.build()).await.map(drop);
        ignoring(Code::AlreadyExists, created).map_err(|error| {
            let why = if let ScheduleError::Rpc(status) = &error { status.message().into() } else { error.to_string() };
            ClusterError::Schedule { tenant, job: name, why }
        })?;
    }
    Ok(())
}

/// Counts an error with this `code` as a success. It means that another node has already made the same change.
fn ignoring(code: Code, result: Result<(), ScheduleError>) -> Result<(), ScheduleError> {
    match result {
        Err(ScheduleError::Rpc(status)) if status.code() == code => Ok(()),
        result => result,
    }
}

/// The expressions that together mean to Temporal what `cron` means to Depute.
///
/// Temporal takes a sixth field for the year, and has the second only in front of seven. It also demands both the day
/// of the month and that of the week, where cron is content with either.
fn for_temporal(cron: &str) -> Vec<String> {
    let mut fields: Vec<_> = cron.split_whitespace().map(|field| if field == "?" { "*" } else { field }).collect();
    if fields.len() == 5 {
        fields.insert(0, "0");
    }
    let [second, minute, hour, day, month, weekday] = fields[..] else { return vec![cron.trim().to_lowercase()] };
    let days = if day == "*" || weekday == "*" { vec![(day, weekday)] } else { vec![(day, "*"), ("*", weekday)] };
    days.into_iter().map(|(day, weekday)| format!("{second} {minute} {hour} {day} {month} {weekday} *")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sixth_field_stays_the_second_and_either_day_is_enough() {
        assert_eq!(for_temporal("0 9 * * mon-fri"), ["0 0 9 * * mon-fri *"]);
        assert_eq!(for_temporal("*/5  * * ? * *"), ["*/5 * * * * * *"]);
        assert_eq!(for_temporal("0 9 1 * mon"), ["0 0 9 1 * * *", "0 0 9 * * mon *"]);
        assert_eq!(for_temporal("@daily"), ["@daily"]);
    }
}
