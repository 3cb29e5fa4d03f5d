//! Whom an agent may delegate to, and the specs of the tools by which it does.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write, sync::LazyLock};

use depute_llm::{ToolCall, ToolSpec};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use crate::DelegateDescriptor;

/// The tool that starts a sub-agent.
pub const DELEGATE_TOOL_NAME: &str = "__delegate_to";
/// The tool that steers the caller's children.
pub const SUBAGENT_TOOL_NAME: &str = "__subagent";
/// The tool that hands the conversation to another agent.
pub const HANDOFF_TOOL_NAME: &str = "__handoff_to";
/// The tool that gives the rest of a result that was cut. It is offered only once one has been.
pub(crate) const READ_ON_TOOL_NAME: &str = "__read_on";
/// The tool that searches the targets. It is offered only when there are too many to describe.
pub const FIND_TOOL_NAME: &str = "__find_agents";

/// The most that a list of targets takes.
const MAX_LIST_BYTES: usize = 16 << 10;
/// The caps on a description that are tried in turn, until the list fits.
const DESCRIPTION_CAPS: [usize; 3] = [600, 240, 100];
const MAX_FOUND: usize = 20;

/// Whether a turn keeps this name for its own tools.
pub fn is_reserved_name(name: &str) -> bool {
    [DELEGATE_TOOL_NAME, SUBAGENT_TOOL_NAME, HANDOFF_TOOL_NAME, FIND_TOOL_NAME, READ_ON_TOOL_NAME].contains(&name)
}

/// Parses the [conformed](ToolSpec::conform) arguments of a call of one of a turn's own tools.
pub(crate) fn arguments_of<T: DeserializeOwned>(call: &ToolCall) -> Result<T, String> {
    /// The specs with every argument that they can have, so that the delegator can say why one is not served.
    static SPECS: LazyLock<[ToolSpec; 4]> = LazyLock::new(|| {
        let all = OfferedTargets {
            is_managed: true,
            can_fork: true,
            models: vec![String::new()],
            ..OfferedTargets::default()
        };
        [delegate_spec("", &all), subagent_spec(), find_spec(), read_on_spec()]
    });
    let spec = SPECS.iter().find(|spec| spec.name() == call.name);
    let conformed = spec.map_or(Ok(None), |spec| spec.conform(call))?;
    conformed.as_ref().unwrap_or(call).parse()
}

/// The agents that one agent may start or hand off to, and how it is told of them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OfferedTargets {
    /// Whom it may delegate to. `__delegate_to` is offered only if there is someone.
    pub descriptors: Vec<DelegateDescriptor>,
    /// Whom it may hand the conversation to.
    pub handoffs: Vec<String>,
    /// What the model is told about each of those agents, by id. Long descriptions are capped.
    pub descriptions: BTreeMap<String, String>,
    /// The size of the results of one step's delegations, together.
    pub max_result_bytes: usize,
    /// Whether background work, worktrees and `__subagent` are served, and so offered.
    pub is_managed: bool,
    /// Whether the caller has a history that a child can start from.
    pub can_fork: bool,
    /// The aliases of the models that it may choose for a child.
    pub models: Vec<String>,
}

impl OfferedTargets {
    /// The specs of the delegation tools that these targets call for.
    pub fn specs(&self) -> Vec<ToolSpec> {
        let mut specs = Vec::new();
        if !self.descriptors.is_empty() {
            let (list, is_abridged) = self.list(self.ids());
            specs.push(delegate_spec(&list, self));
            if self.is_managed {
                specs.push(subagent_spec());
            }
            if is_abridged {
                specs.push(find_spec());
            }
        }
        if !self.handoffs.is_empty() {
            let (list, _) = self.list(self.handoffs.iter().map(String::as_str));
            specs.push(handoff_spec(&list));
        }
        specs
    }

    /// Serves a call of [`FIND_TOOL_NAME`].
    pub fn find_agents(&self, call: &ToolCall) -> Result<String, String> {
        #[derive(Deserialize)]
        struct Arguments {
            query: String,
        }
        let query = arguments_of::<Arguments>(call)?.query.to_lowercase();
        let words: Vec<_> = query.split(|c: char| !c.is_alphanumeric()).filter(|w| !w.is_empty()).take(20).collect();
        let hits = |text: &str| words.iter().filter(|&word| text.contains(word)).count();
        // The whole name counts for most, then a word in the name, and then one in the description.
        let score = |id: &str| {
            let name = id.to_lowercase();
            100 * usize::from(name == query) + 3 * hits(&name) + hits(&self.description(id).to_lowercase())
        };
        let scored = self.ids().map(|id| (score(id), id));
        let mut found: Vec<_> = scored.filter(|&(score, _)| score > 0).collect();
        found.sort_unstable_by_key(|&(score, id)| (Reverse(score), id));
        let (best, _) = self.list(found.iter().take(MAX_FOUND).map(|&(_, id)| id));
        Ok(format!("{} agents match. The best:{best}", found.len()))
    }

    fn ids(&self) -> impl Iterator<Item = &str> + Clone {
        self.descriptors.iter().map(|descriptor| descriptor.agent_id.as_str())
    }

    fn description(&self, id: &str) -> &str {
        self.descriptions.get(id).map_or("", String::as_str)
    }

    /// A line for each agent, and whether descriptions or names had to be left out.
    fn list<'a>(&self, ids: impl Iterator<Item = &'a str> + Clone) -> (String, bool) {
        let described = DESCRIPTION_CAPS.iter().find_map(|&cap| self.described_list(ids.clone(), cap));
        if let Some(list) = described {
            return (list, false);
        }
        let mut names = format!(" there are {}; search them with {FIND_TOOL_NAME}. Among them:", ids.clone().count());
        for id in ids {
            if names.len() + id.len() + 2 <= MAX_LIST_BYTES {
                let _ = write!(names, " {id},");
            }
        }
        (names, true)
    }

    /// A line for each agent, with at most `cap` bytes of its description. `None` if the list would be too long.
    fn described_list<'a>(&self, ids: impl Iterator<Item = &'a str>, cap: usize) -> Option<String> {
        let mut list = String::new();
        for id in ids {
            let description = self.description(id);
            let head = &description[..description.floor_char_boundary(cap)];
            let on_one_line = head.split_whitespace().collect::<Vec<_>>().join(" ");
            let _ = write!(list, "\n- {id}: {on_one_line}");
            if list.len() > MAX_LIST_BYTES {
                return None;
            }
        }
        Some(list)
    }
}

fn delegate_spec(list: &str, targets: &OfferedTargets) -> ToolSpec {
    let mut parameters = json!({"type": "object", "required": ["target_agent_id", "task"], "properties": {
        "target_agent_id": {"type": "string"},
        "task": {"type": "string"},
        "context": {"type": "string", "description": "What the agent needs to know."},
    }});
    let properties = &mut parameters["properties"];
    if cfg!(feature = "schemas") {
        properties["result_schema"] =
            json!({"type": "object", "description": "A JSON Schema that the answer must fit."});
    }
    if targets.is_managed {
        properties["background"] = json!({"type": "boolean", "description": "Return at once, with an id."});
        properties["isolation"] = json!({"type": "string", "enum": ["none", "worktree"], "description": "A worktree keeps its changes apart until you apply them."});
        properties["check"] = json!({"type": "string", "description": "One of your allowed commands, such as a test. Its answer goes back to it until that passes."});
        properties["effort"] = json!({"type": "string", "enum": ["none", "low", "medium", "high", "max"]});
    }
    if targets.can_fork {
        properties["fork"] = json!({"type": "boolean", "description": "Start it from a copy of this conversation."});
    }
    if !targets.models.is_empty() {
        properties["model"] = json!({"type": "string", "enum": targets.models, "description": "In place of its own."});
    }
    let description = format!(
        "Gives a task to another agent, which by default sees nothing of this conversation. Calls in one step run in \
         parallel. Only the status `completed` means that the task was finished. Agents:{list}"
    );
    ToolSpec::new(DELEGATE_TOOL_NAME, description, &parameters)
}

fn subagent_spec() -> ToolSpec {
    let parameters = json!({"type": "object", "required": ["action"], "properties": {
        "action": {"type": "string", "enum": ["list", "wait", "read", "send", "cancel", "diff", "apply", "discard"]},
        "id": {"type": "string"},
        "text": {"type": "string"},
        "offset": {"type": "integer"},
        "timeout": {"type": "number"},
    }});
    let description = "Lists the agents that you started, or acts on the one with `id`: wait for it (with no `id`, for \
                       whichever stops first; for at most `timeout` seconds), read its result from byte `offset`, send \
                       it `text`, cancel it, or diff, apply or discard the changes in its worktree.";
    ToolSpec::new(SUBAGENT_TOOL_NAME, description, &parameters)
}

fn find_spec() -> ToolSpec {
    let parameters = json!({"type": "object", "required": ["query"], "properties": {"query": {"type": "string"}}});
    ToolSpec::new(FIND_TOOL_NAME, "Finds agents to delegate to, by words in their names and descriptions.", &parameters)
        .read_only()
}

pub(crate) fn read_on_spec() -> ToolSpec {
    let parameters = json!({"type": "object", "required": ["call_id", "offset"], "properties": {
        "call_id": {"type": "string"},
        "offset": {"type": "integer"},
    }});
    let description = "Gives more of a result that was cut to fit your context window, from byte `offset`.";
    ToolSpec::new(READ_ON_TOOL_NAME, description, &parameters).read_only()
}

fn handoff_spec(targets: &str) -> ToolSpec {
    let parameters = json!({"type": "object", "required": ["target_agent_id"], "properties": {
        "target_agent_id": {"type": "string"},
        "reason": {"type": "string"},
    }});
    let description = format!("Hands this whole conversation to another agent, and ends your part. Agents:{targets}");
    ToolSpec::new(HANDOFF_TOOL_NAME, description, &parameters)
}
