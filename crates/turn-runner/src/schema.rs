//! The JSON Schema that an answer must fit.

#[cfg(feature = "schemas")]
mod meter;
#[cfg(feature = "schemas")]
mod metered;
#[cfg_attr(not(feature = "schemas"), path = "schema/no_validator.rs")]
mod validation;

use std::{fmt, sync::Arc};

use depute_llm::Reply;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_SCHEMA_BYTES: usize = 256 << 10;
/// JSON is parsed to a depth of 128, and a journal nests the schema in its records.
const MAX_SCHEMA_DEPTH: usize = 100;
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// A valid JSON Schema of at most 256 KiB and 100 levels. A reference to another document is an error, never a fetch.
///
/// No schema or answer can exhaust the process: a check that passes 5 million steps or 5 seconds is given up, and the
/// answer then counts as wrong. That unwinds a helper thread, so it needs Rust's default of `panic = "unwind"`.
///
/// It needs the cargo feature `schemas`. In a build without that, no schema can be made but the empty one.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Value", try_from = "Value")]
pub struct ResultSchema(Arc<Value>);

/// A schema that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the result schema is not usable: {0}")]
pub struct InvalidSchema(String);

impl ResultSchema {
    /// `task`, followed by the instruction to answer in this schema.
    pub fn appended_to(&self, task: &str) -> String {
        format!(
            "{task}\n\nGive your final answer as one JSON value, with no other text, that fits this schema:\n{}",
            self.0
        )
    }

    pub(crate) fn as_json(&self) -> &Value {
        &self.0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.as_object().is_some_and(serde_json::Map::is_empty)
    }

    /// The JSON in `answer`, less any code fence and list of sources, or else what is wrong with it.
    pub fn check<'a>(&self, answer: &'a str) -> Result<&'a str, String> {
        // No JSON value holds a line break followed by a bare word, so this cuts into none.
        let answer = answer.split(Reply::SOURCES).next().unwrap_or(answer).trim();
        let fenced = answer.strip_prefix("```").and_then(|rest| rest.split_once('\n')?.1.strip_suffix("```"));
        let json = fenced.unwrap_or(answer).trim();
        if json.len() > MAX_ANSWER_BYTES {
            return Err("it is larger than 4 MiB".into());
        }
        let value: Value = serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"))?;
        validation::check_answer(&self.0, value, self.0.to_string().len() + json.len())?;
        Ok(json)
    }
}

impl TryFrom<Value> for ResultSchema {
    type Error = InvalidSchema;

    fn try_from(schema: Value) -> Result<Self, InvalidSchema> {
        if is_deeper_than(&schema, MAX_SCHEMA_DEPTH) {
            return Err(InvalidSchema("it is nested more than 100 levels deep".into()));
        }
        if schema.to_string().len() > MAX_SCHEMA_BYTES {
            return Err(InvalidSchema("it is larger than 256 KiB".into()));
        }
        let schema = Arc::new(schema);
        validation::check_schema(&schema).map_err(InvalidSchema)?;
        Ok(Self(schema))
    }
}

fn is_deeper_than(value: &Value, levels: usize) -> bool {
    let is_too_deep = |inner| levels == 0 || is_deeper_than(inner, levels - 1);
    match value {
        Value::Array(elements) => elements.iter().any(is_too_deep),
        Value::Object(members) => members.values().any(is_too_deep),
        _ => false,
    }
}

impl From<ResultSchema> for Value {
    fn from(schema: ResultSchema) -> Self {
        Arc::unwrap_or_clone(schema.0)
    }
}

impl PartialEq for ResultSchema {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl fmt::Debug for ResultSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ResultSchema({})", self.0)
    }
}

#[cfg(all(test, feature = "schemas"))]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_may_be_fenced_and_a_fault_names_its_place() {
        let schema = ResultSchema::try_from(json!({"properties": {"n": {"type": "integer"}}})).unwrap();
        assert_eq!(schema.check("```json\n{\"n\": 1}\n```\n"), Ok("{\"n\": 1}"));
        assert_eq!(schema.check("{}\n\nSources:\n- https://example.org"), Ok("{}"));
        assert!(schema.check(r#"{"n": "x"}"#).unwrap_err().contains("/n"));
        assert!(schema.check("Sure!").unwrap_err().contains("not JSON"));
    }

    #[test]
    fn a_reference_to_another_document_is_refused() {
        let error = ResultSchema::try_from(json!({"$ref": "file:///no/such/schema.json"})).unwrap_err();
        assert!(error.to_string().contains("only to its own parts"), "{error}");
    }

    #[test]
    fn a_schema_that_only_refers_to_itself_ends() {
        let looped = json!({"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}]}}, "type": "object"});
        assert!(ResultSchema::try_from(looped).ok().is_none_or(|schema| schema.check("1").is_err()));
    }

    fn nested(levels: usize, innermost: Value, wrap: impl Fn(Value) -> Value) -> Value {
        (0..levels).fold(innermost, |inner, _| wrap(inner))
    }

    /// Definitions `0` to `length`, each of which but the last is made from a reference to the next.
    fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
        let links = (0..length).map(|at| (at.to_string(), link(json!({"$ref": format!("#/$defs/{}", at + 1)}))));
        let definitions: serde_json::Map<_, _> = links.chain([(length.to_string(), last)]).collect();
        json!({"$ref": "#/$defs/0", "$defs": definitions})
    }

    fn expressions(choice: &str) -> Value {
        let node =
            |name| json!({"properties": {"args": {"items": {"$ref": "#"}}, "op": {"const": name}}, "type": "object"});
        json!({choice: [node("and"), node("or"), node("not"), node("call"), {"type": "number"}]})
    }

    fn expression(leaf: Value) -> Value {
        nested(40, leaf, |inner| json!({"op": "and", "args": [inner]}))
    }

    #[test]
    fn a_wrong_answer_gets_a_short_message_however_the_schema_multiplies_its_faults() {
        let text = json!({"type": "string"});
        let to_root = json!({"$ref": "#"});
        let deep_array = nested(120, json!(1), |inner| json!([inner]));
        let long_key = "k".repeat(1 << 20);
        let unevaluated = |next| json!({"anyOf": [next, next], "unevaluatedProperties": false});
        let cases = [
            (expressions("oneOf"), expression(json!("no number"))),
            (expressions("anyOf"), expression(json!("no number"))),
            (json!({"type": "array", "items": {"allOf": [to_root, to_root]}}), deep_array.clone()),
            (chain(60, |next| json!({"allOf": [next, next]}), text.clone()), json!(1)),
            (chain(60, |next| json!({"anyOf": [next, next]}), json!(false)), json!(1)),
            (chain(60, unevaluated, json!({})), json!({"a": 1})),
            (chain(4000, |next| json!({"allOf": [next]}), json!({"type": "array", "items": to_root})), deep_array),
            (json!({"additionalProperties": {"items": text}}), json!({long_key: vec![0; 50_000]})),
            (json!({"items": {"enum": Vec::from_iter(1..30_000)}}), json!(vec![0; 50_000])),
            (json!({"pattern": "^(?=a)(a|aa)+\\1$"}), json!("a".repeat(200) + "!")),
            (json!({}), json!("a".repeat(5 << 20))),
            (json!({}), nested(200, json!(1), |inner| json!([inner]))),
        ];
        for (number, (schema, answer)) in cases.into_iter().enumerate() {
            let fault = ResultSchema::try_from(schema).unwrap().check(&answer.to_string()).unwrap_err();
            assert!((1..6000).contains(&fault.len()), "case {number}: {fault:.200}");
        }
    }

    #[test]
    fn deep_and_long_answers_that_fit_are_accepted() {
        let rows =
            json!({"items": {"properties": {"id": {"type": "integer"}}, "required": ["id"]}, "uniqueItems": true});
        let many = (0..50_000).map(|id| json!({"id": id})).collect();
        for (schema, answer) in [(expressions("oneOf"), expression(json!(1))), (rows, many)] {
            assert_eq!(ResultSchema::try_from(schema).unwrap().check(&answer.to_string()).err(), None);
        }
    }

    #[test]
    fn of_very_many_faults_the_first_is_still_named() {
        let schema = ResultSchema::try_from(json!({"items": {"type": "string"}})).unwrap();
        let fault = schema.check(&json!(vec![0; 50_000]).to_string()).unwrap_err();
        assert_eq!(fault, r#"at "/0": 0 is not of type "string""#);
    }

    #[test]
    fn a_schema_that_is_too_deep_or_whose_patterns_are_too_large_is_refused_briefly() {
        let patterns = Vec::from_iter((0..2000).map(|n| json!({"pattern": format!("(a{{100}}){{100}}{n}")})));
        let deep = nested(101, json!({}), |inner| json!({"not": inner}));
        for schema in [deep, json!({"allOf": patterns}), json!({"type": "a".repeat(100_000)})] {
            assert!(ResultSchema::try_from(schema).unwrap_err().to_string().len() < 1000);
        }
    }
}
