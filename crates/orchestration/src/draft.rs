//! Has a model write a plan, and checks what it wrote.

use std::fmt::Write;

use depute_config::ConfigError;
use depute_definitions::{AgentDefinition, Definitions};
use depute_subagent::Outcome;
use depute_turn_runner::{ResultSchema, Status};
use serde_json::json;

use crate::{Plan, Task, plan::PlanFile};

/// How many agents the model chooses among.
const MAX_AGENTS: usize = 500;
const MAX_DESCRIPTION_BYTES: usize = 240;
const NAME: &str = "the draft";
const INSTRUCTIONS: &str = "You write a plan for the user's goal, and do none of its work. You may read files first. \
    A plan is a few tasks, each for one of the agents below. An agent sees only its own `task` and the results of the \
    tasks whose ids are in its `needs`, so make each task stand on its own. Tasks run in parallel unless one needs \
    another, and a task starts from the files as those that it needs left them. Ids are short and unique, and needs must \
    form no cycle.\n\
    - `run` is a bash command in place of `agent` and `task`. Its output is its result. Prefer it where no judgement is \
    needed.\n\
    - `each` has a task done once for each item: of a list, of the files that match `{\"glob\": PATTERN}`, or of the JSON \
    array that another task gives, `{\"result\": ID}`. Write `{{item}}` or `{{item.FIELD}}` in its `task`, `run` or \
    `check`. In a command that is one quoted word, and it must not stand in a script for `sh -c` or `eval`.\n\
    - `check` is a command that must pass when the agent answers. Otherwise the agent gets its output and tries again, \
    for `attempts` answers in all. Give one wherever a command that you know this project to have can judge the work. \
    `escalate_to` is the model of the last attempt: use only one that the user names.\n\
    - `best_of` has that many agents try at once, at that many times the cost. The first to pass wins.\n\
    - `apply` has the agent work in a copy, and merges its changes into the user's files if the check passes there too.\n\
    - `result_schema` is the text of a JSON Schema that the agent's answer must fit.\n\
    The agents:";

/// A lead that answers a goal with a plan. It can read files, and can start no agent.
#[derive(Debug)]
pub struct Drafter {
    /// The lead.
    pub definition: AgentDefinition,
    /// What its answer must fit.
    pub schema: ResultSchema,
}

/// The JSON Schema of a plan whose tasks go to `agents`.
fn plan_schema(agents: &[&str]) -> serde_json::Value {
    let text = json!({"type": "string", "minLength": 1});
    let count = json!({"type": "integer", "minimum": 1, "maximum": 64});
    let items_from = |key: &str| json!({"type": "object", "required": [key], "additionalProperties": false, "properties": {key: text}});
    let task = json!({
        "type": "object",
        "required": ["id"],
        "additionalProperties": false,
        "oneOf": [{"required": ["agent", "task"]}, {"required": ["run"]}],
        "properties": {
            "id": text,
            "agent": {"enum": agents},
            "task": text,
            "run": text,
            "needs": {"type": "array", "items": text},
            "each": {"anyOf": [{"type": "array"}, items_from("result"), items_from("glob")]},
            "check": text,
            "attempts": count,
            "escalate_to": text,
            "best_of": count,
            "apply": {"type": "boolean"},
            "result_schema": text,
        },
    });
    json!({
        "type": "object",
        "required": ["task"],
        "additionalProperties": false,
        "properties": {"task": {"type": "array", "minItems": 1, "items": task}},
    })
}

impl Drafter {
    /// A drafter that chooses among the first 500 of `agents` that the built-in lead could delegate to.
    pub fn new(agents: &Definitions) -> Result<Self, ConfigError> {
        let invalid = |message: String| ConfigError::Invalid { place: NAME.into(), message };
        let mut instructions = INSTRUCTIONS.to_owned();
        let mut names = Vec::new();
        for agent in agents.iter().filter(|agent| agent.listed).take(MAX_AGENTS) {
            let about = &agent.description[..agent.description.floor_char_boundary(MAX_DESCRIPTION_BYTES)];
            let _ = write!(instructions, "\n- {}: {}", agent.name, about.replace('\n', " "));
            names.push(&*agent.name);
        }
        if names.is_empty() {
            return Err(invalid("there is no agent to give a task to".into()));
        }
        Ok(Self {
            definition: AgentDefinition::new("planner", "Writes a plan.").with_instructions(instructions),
            schema: ResultSchema::try_from(plan_schema(&names)).map_err(|error| invalid(error.to_string()))?,
        })
    }

    /// Turns its answer into a plan file. One that is no valid plan has failed, but is still given, to be mended.
    pub fn review(answer: &str) -> Outcome {
        let written = serde_json::from_str::<PlanFile<Task>>(answer).map_err(|error| error.to_string());
        let as_toml = written.and_then(|plan| toml::to_string(&plan).map_err(|error| error.to_string()));
        let (output, error) = match as_toml {
            Ok(text) => {
                let error = Plan::parse(&text, NAME).err().map(|error| error.to_string());
                (text, error)
            }
            Err(error) => (answer.to_owned(), Some(format!("{NAME}: {error}"))),
        };
        Outcome {
            status: if error.is_some() { Status::Failed } else { Status::Completed },
            output: output.into(),
            error,
        }
    }
}
