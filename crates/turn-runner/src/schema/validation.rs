//! Compiles a schema and judges answers by it, within fixed limits. A model may have written both.
//!
//! A compiled schema is never kept: even to drop one can take more stack than the caller has.

use std::sync::Arc;

use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

use super::{
    meter::{TooCostly, within_limits},
    metered::{Metered, MeteredJson},
};

const LISTED_FAULTS: usize = 10;
/// The memory that the descriptions of faults may take together.
const FAULT_BYTES: usize = 32 << 20;
/// The memory that a schema's regular expressions share, and the most that one of them gets.
const PATTERN_BYTES: usize = 64 << 20;
const BYTES_OF_ONE_PATTERN: usize = 10 << 20;
const BACKTRACKS: usize = 100_000;

/// Says why `schema` cannot be used, if it cannot.
pub(super) fn check_schema(schema: &Arc<Value>) -> Result<(), String> {
    let schema = schema.clone();
    let compiled = within_limits(usize::MAX, move || compile(&schema).map(drop));
    compiled.unwrap_or_else(|TooCostly| Err("it takes too long to compile".into()))
}

/// Says what is wrong with `answer`, if anything. `text_bytes` is the length of both as JSON.
pub(super) fn check_answer(schema: &Arc<Value>, answer: Value, text_bytes: usize) -> Result<(), String> {
    let case = Case { schema: schema.clone(), answer: Arc::new(answer) };
    // The verdict comes first and alone. To describe faults can take far more than to find that there is one.
    match case.judge(usize::MAX, |validator, answer| validator.is_valid(answer)) {
        Ok(true) => return Ok(()),
        Ok(false) => {}
        Err(TooCostly) => return Err("it takes too much work to check against the schema".into()),
    }
    // A fault may hold a copy of the schema and of the answer, and a parsed value takes up to 16 times its text.
    let max_faults = (FAULT_BYTES / (1024 + 16 * text_bytes)).max(2);
    let all = case.judge(max_faults, |validator, answer| {
        validator.iter_errors(answer).take(LISTED_FAULTS).map(describe).collect::<Vec<_>>().join("; ")
    });
    let first = || case.judge(max_faults, |validator, answer| validator.validate(answer).err().map(describe));
    let described = all.ok().or_else(|| first().ok()?);
    Err(described.unwrap_or_else(|| "it breaks the schema in too many ways to list".into()))
}

struct Case {
    schema: Arc<Value>,
    answer: Arc<Value>,
}

impl Case {
    /// Compiles the schema and puts `ask` to it, all on a metered thread.
    fn judge<T: Send + 'static>(
        &self,
        max_faults: usize,
        ask: fn(&Validator<MeteredJson>, Metered<&Value>) -> T,
    ) -> Result<T, TooCostly> {
        let schema = self.schema.clone();
        let answer = self.answer.clone();
        let verdict = within_limits(max_faults, move || {
            let validator = compile(&schema).ok()?;
            Some(ask(&validator, Metered(&answer)))
        });
        verdict?.ok_or(TooCostly)
    }
}

fn compile(schema: &Value) -> Result<Validator<MeteredJson>, String> {
    let share = (PATTERN_BYTES / automata(schema).max(1)).min(BYTES_OF_ONE_PATTERN);
    let patterns = PatternOptions::fancy_regex().size_limit(share).dfa_size_limit(share).backtrack_limit(BACKTRACKS);
    // The retriever is replaced, since another crate in the host's build could switch the default one's HTTP on.
    let options = jsonschema::options_for().with_retriever(NoFetch).with_pattern_options(patterns);
    options.build(schema).map_err(|error| format!("{:.600}", error.to_string()))
}

/// About how many automata the patterns in `schema` compile to. A look-around or a word boundary splits a pattern.
fn automata(schema: &Value) -> usize {
    let in_pattern = |pattern: &str| {
        let splits = ["(?=", "(?!", "(?<", "(?>", "\\b", "\\B"].map(|mark| pattern.matches(mark).count());
        1 + 2 * splits.iter().sum::<usize>()
    };
    let in_member = |(name, value): (&String, &Value)| match (name.as_str(), value) {
        ("pattern", Value::String(pattern)) => in_pattern(pattern),
        ("patternProperties", Value::Object(schemas)) => {
            schemas.keys().map(|pattern| in_pattern(pattern)).sum::<usize>() + automata(value)
        }
        _ => automata(value),
    };
    match schema {
        Value::Object(members) => members.iter().map(in_member).sum(),
        Value::Array(elements) => elements.iter().map(automata).sum(),
        _ => 0,
    }
}

fn describe(fault: ValidationError<'_>) -> String {
    // A long value would push the reason, which follows it, out of the message.
    let value = fault.instance().to_string();
    let value = if value.chars().nth(100).is_some() { format!("{value:.100}…") } else { value };
    format!("at \"{:.200}\": {:.300}", fault.instance_path().as_str(), fault.masked_with(value).to_string())
}

struct NoFetch;

impl jsonschema::Retrieve for NoFetch {
    fn retrieve(&self, _: &jsonschema::Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Err("a schema may refer only to its own parts".into())
    }
}
