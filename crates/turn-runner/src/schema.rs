//! The JSON Schema that an answer must fit.

use std::{fmt, sync::Arc};

use depute_llm::Reply;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_SCHEMA_BYTES: usize = 256 << 10;

/// A compiled JSON Schema of at most 256 KiB. A reference to another document is an error, never a fetch.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Value", try_from = "Value")]
pub struct ResultSchema(Arc<(Value, jsonschema::Validator)>);

/// A schema that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the result schema is not usable: {0}")]
pub struct InvalidSchema(String);

impl ResultSchema {
    /// `task`, followed by the instruction to answer in this schema.
    pub fn appended_to(&self, task: &str) -> String {
        format!(
            "{task}\n\nGive your final answer as one JSON value, with no other text, that fits this schema:\n{}",
            self.0.0
        )
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.0.as_object().is_some_and(serde_json::Map::is_empty)
    }

    /// The JSON in `answer`, less any code fence and list of sources, or else what is wrong with it.
    pub(crate) fn check<'a>(&self, answer: &'a str) -> Result<&'a str, String> {
        // No JSON value holds a line break followed by a bare word, so this cuts into none.
        let answer = answer.split(Reply::SOURCES).next().unwrap_or(answer).trim();
        let fenced = answer.strip_prefix("```").and_then(|rest| rest.split_once('\n')?.1.strip_suffix("```"));
        let json = fenced.unwrap_or(answer).trim();
        let value: Value = serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"))?;
        let describe = |e: jsonschema::ValidationError| format!("at \"{}\": {:.300}", e.instance_path(), e.to_string());
        let faults: Vec<_> = self.0.1.iter_errors(&value).take(10).map(describe).collect();
        if faults.is_empty() { Ok(json) } else { Err(faults.join("; ")) }
    }
}

impl TryFrom<Value> for ResultSchema {
    type Error = InvalidSchema;

    fn try_from(schema: Value) -> Result<Self, InvalidSchema> {
        if schema.to_string().len() > MAX_SCHEMA_BYTES {
            return Err(InvalidSchema("it is larger than 256 KiB".into()));
        }
        // The retriever is replaced, since another crate in the host's build could switch the default one's HTTP on.
        let validator = jsonschema::options().with_retriever(NoFetch).build(&schema);
        Ok(Self(Arc::new((schema, validator.map_err(|error| InvalidSchema(error.to_string()))?))))
    }
}

struct NoFetch;

impl jsonschema::Retrieve for NoFetch {
    fn retrieve(&self, _: &jsonschema::Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Err("a schema may refer only to its own parts".into())
    }
}

impl From<ResultSchema> for Value {
    fn from(schema: ResultSchema) -> Self {
        schema.0.0.clone()
    }
}

impl PartialEq for ResultSchema {
    fn eq(&self, other: &Self) -> bool {
        self.0.0 == other.0.0
    }
}

impl fmt::Debug for ResultSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ResultSchema({})", self.0.0)
    }
}

#[cfg(test)]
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
}
