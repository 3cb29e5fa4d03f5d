//! A run whose answer is a value of a Rust type.

use std::{marker::PhantomData, sync::Arc};

use depute_llm::async_trait;
use depute_subagent::hook::{Caller, Finishing, Hook, Veto};
use depute_turn_runner::{ResultSchema, Status};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Error, Host, Job, Prompt, RunReport, tool::schema_of};

/// What [`Host::run_as`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Typed<T> {
    /// The answer, if the run completed. Otherwise the report says why not.
    pub value: Option<T>,
    /// The run.
    pub report: RunReport,
}

impl Host {
    /// Does a job as [`run`](Self::run) does, for an answer of type `T`. The schema of `T` is given to the lead of a
    /// prompt, or to the agent of a [`SpawnRequest`](crate::SpawnRequest). An answer that does not fit it goes back to
    /// the model with the reason, and so does one that fits but that `T` will not parse.
    ///
    /// Resume such a run through this method too.
    pub async fn run_as<T>(&self, job: impl Into<Job>) -> Result<Typed<T>, Error>
    where
        T: DeserializeOwned + JsonSchema + 'static,
    {
        let schema = ResultSchema::try_from(schema_of::<T>())?;
        let job = match job.into() {
            Job::Prompt(prompt) => Job::Prompt(Prompt { result_schema: Some(schema.clone()), ..prompt }),
            Job::Spawn(request) => Job::Spawn(request.answering(schema.clone())),
            other => other,
        };
        let parser = Arc::new(Parser::<T> { schema, value: PhantomData });
        let report = self.changed(|parts| parts.hooks.push(parser)).run(job).await?;
        let value = serde_json::from_str(&report.output).ok().filter(|_| report.status == Status::Completed);
        Ok(Typed { value, report })
    }
}

/// Sends back an answer that `T` will not parse. A type can demand more than its schema says, such as a valid date.
struct Parser<T> {
    schema: ResultSchema,
    value: PhantomData<fn() -> T>,
}

#[async_trait]
impl<T: DeserializeOwned> Hook for Parser<T> {
    async fn before_finish(&self, _: &Caller, answer: &mut Finishing) -> Result<(), Veto> {
        if answer.result_schema.as_ref() != Some(&self.schema) {
            return Ok(());
        }
        match serde_json::from_str::<T>(&answer.text) {
            Ok(_) => Ok(()),
            Err(error) => Err(Veto::new(format!("it cannot be read: {error}"))),
        }
    }

    /// This hook hides nothing, so an answer may be shown before it has passed.
    fn guards_answers(&self) -> bool {
        false
    }
}
