//! A run whose answer is a value of a Rust type.

use std::marker::PhantomData;

use depute_llm::async_trait;
use depute_subagent::hook::{Caller, Finishing, Hook, Veto};
use depute_turn_runner::{ResultSchema, Status};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Error, Job, Prompt, RunReport, tool::schema_of};

/// What [`Host::run_as`](crate::Host::run_as) gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Typed<T> {
    /// The answer, if the run completed. Otherwise the report says why not.
    pub value: Option<T>,
    /// The run.
    pub report: RunReport,
}

impl<T: DeserializeOwned> Typed<T> {
    pub(crate) fn of(report: RunReport) -> Self {
        let value = serde_json::from_str(&report.output).ok().filter(|_| report.status == Status::Completed);
        Self { value, report }
    }
}

/// Sends back an answer that `T` will not parse. A type can demand more than its schema says, such as a valid date.
pub(crate) struct Parser<T> {
    schema: ResultSchema,
    value: PhantomData<fn() -> T>,
}

impl<T: JsonSchema> Parser<T> {
    pub(crate) fn new() -> Result<Self, Error> {
        Ok(Self { schema: ResultSchema::try_from(schema_of::<T>())?, value: PhantomData })
    }

    /// `job`, with the schema of `T` for its answer. A job that resumes a run has its schema on record.
    pub(crate) fn with_schema(&self, job: Job) -> Job {
        match job {
            Job::Prompt(prompt) => Job::Prompt(Prompt { result_schema: Some(self.schema.clone()), ..prompt }),
            Job::Spawn(request) => Job::Spawn(request.answering(self.schema.clone())),
            other => other,
        }
    }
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
