//! Rules by path narrow down the tree like all others, and reach the tools that enforce them.

use std::sync::Arc;

use depute::{
    AgentDefinition, Notice, Prompt, Tool, async_trait,
    config::{Access, PermissionMode, SubAgentConfig, ToolRules},
    control_plane::{
        ResolvedAgent, Resolver,
        saved::{SavedAgent, SavedCeiling},
    },
    definitions::Definitions,
    llm::{
        DynProvider, Endpoint, FilePath, FileUse, History, ProviderRegistry, ToolCall, ToolContext, ToolExecutor,
        ToolOutput, ToolPolicy, ToolSpec,
    },
    turn::{DelegateDescriptor, RunTurnOptions, TurnServices, run_turn_with},
};
use depute_testkit::{Models, World, call, calls, delegate, say, turns};
use proptest::{prelude::*, sample::select};
use serde_json::json;

use crate::forest::seeded;

const FILES: &[&str] = &[".env", "docs/a.md", "docs/.env", "docs/api/b.md", "src/c.rs", "src/d.md"];
/// A pattern, the files that it matches, and whether it names them.
const PATTERNS: &[(&str, &[&str], bool)] = &[
    (".env", &[".env", "docs/.env"], true),
    ("./.env", &[".env"], true),
    ("*.md", &["docs/a.md", "docs/api/b.md", "src/d.md"], true),
    ("docs/**", &["docs/a.md", "docs/.env", "docs/api/b.md"], false),
    ("docs/api/", &["docs/api/b.md"], false),
    ("src/*", &["src/c.rs", "src/d.md"], false),
    ("**", FILES, false),
];

/// A name, perhaps an index into [`PATTERNS`], and a verdict.
type Rules = Vec<(&'static str, Option<usize>, Access)>;

fn rules() -> impl Strategy<Value = Rules> {
    let access = || select(&[Access::Deny, Access::Ask, Access::Allow, Access::Allow][..]);
    let bare = (select(&["*", "read", "write", "shell"][..]), Just(None), access());
    let by_path = (select(&["read", "write"][..]), (0..PATTERNS.len()).prop_map(Some), access());
    let list = prop::collection::vec(prop_oneof![1 => bare, 3 => by_path], 0..6);
    // Most lists end by allowing the rest, or little would be left of a long line.
    (list, prop::bool::weighted(0.7)).prop_map(|(mut list, allows_rest)| {
        list.extend(allows_rest.then_some(("*", None, Access::Allow)));
        list
    })
}

fn parsed(rules: &Rules) -> ToolRules {
    let text = |name: &str, pattern: Option<usize>| match pattern {
        Some(index) => format!("{name}({})", PATTERNS[index].0),
        None => name.to_owned(),
    };
    rules.iter().map(|&(name, pattern, access)| (text(name, pattern).parse().unwrap(), access)).collect()
}

/// The rules that speak of this use of the file, in order, each with whether it goes by path.
fn matching(rules: &Rules, group: &str, file: &str) -> Vec<(bool, Access)> {
    let of_group = rules.iter().filter(|(name, ..)| ["*", group].contains(name));
    let of_file = of_group.filter(|(_, pattern, _)| pattern.is_none_or(|index| PATTERNS[index].1.contains(&file)));
    of_file.map(|(_, pattern, access)| (pattern.is_some(), *access)).collect()
}

/// A denial by path counts unless something before it lets the file through.
fn is_denied_by_path(rules: &Rules, group: &str, file: &str) -> bool {
    let matching = matching(rules, group, file);
    let is_denied = matching.first().is_some_and(|(_, access)| *access == Access::Deny);
    let by_path = is_denied && matching.contains(&(true, Access::Deny));
    by_path || (group == "write" && is_denied_by_path(rules, "read", file))
}

fn verdict(rules: &Rules, group: &str, file: &str) -> Access {
    let first = matching(rules, group, file).first().map_or(Access::Deny, |(_, access)| *access);
    if is_denied_by_path(rules, group, file) { Access::Deny } else { first }
}

fn opening(ceiling: &Rules, group: &str, file: &str) -> Access {
    let names = |index: usize| PATTERNS[index].2 && PATTERNS[index].1.contains(&file);
    let mut granting = ceiling.iter().filter(|(name, _, access)| *name == group && *access != Access::Deny);
    granting.find(|(_, pattern, _)| pattern.is_some_and(names)).map_or(Access::Deny, |(.., access)| *access)
}

fn spec(name: &str, group: &str) -> ToolSpec {
    ToolSpec::new(name, "", &json!({})).in_group(group)
}

fn resolver(ceiling: &Rules) -> Resolver {
    let providers = ProviderRegistry::default().with(Endpoint::new("p", Models::default())).with_default_model("p/m");
    let tools = vec![spec("read_file", "read").read_only(), spec("write_file", "write"), spec("shell", "")];
    let resolver = Resolver::new(Definitions::default(), providers, SubAgentConfig::default());
    resolver.with_ceiling(tools, &parsed(ceiling), PermissionMode::Default, true)
}

fn policy<'a>(agent: &'a ResolvedAgent, tool: &str) -> Option<&'a ToolPolicy> {
    agent.authority.tools().iter().find(|it| it.name() == tool).map(|it| &it.policy)
}

fn file(path: &str) -> FilePath<'_> {
    FilePath { path: path.as_ref(), is_folder: false, workspace: "/w".as_ref(), user_home: None }
}

/// The lists that bind one agent.
#[derive(Clone, Default)]
struct Oracle {
    ceilings: Vec<Rules>,
    /// Those that bind in full.
    lists: Vec<Rules>,
    /// The own tools of ancestors that grant something else: only their denials by path bind.
    denials: Vec<Rules>,
}

impl Oracle {
    fn check(&self, agent: &ResolvedAgent) -> Result<(), TestCaseError> {
        for (file_use, tool) in [(FileUse::Read, "read_file"), (FileUse::Write, "write_file")] {
            for name in FILES {
                let (group, path) = (file_use.group(), format!("/w/{name}"));
                let lists = || self.ceilings.iter().chain(&self.lists);
                let is_denied = lists().chain(&self.denials).any(|rules| is_denied_by_path(rules, group, name));
                let strictest = lists().map(|rules| verdict(rules, group, name)).min().unwrap();
                let given = policy(agent, tool).map_or(Access::Deny, |it| it.on_file(file_use, file(&path)));
                prop_assert_eq!(given, if is_denied { Access::Deny } else { strictest }, "{} {}", tool, name);

                let opened = self.ceilings.iter().map(|rules| opening(rules, group, name)).min().unwrap();
                for policy in [tool, "shell"].into_iter().filter_map(|tool| policy(agent, tool)) {
                    prop_assert_eq!(policy.denial(file_use, file(&path)).is_some(), is_denied, "{} {}", group, name);
                    prop_assert_eq!(policy.opens(file_use, file(&path)), opened, "{} {}", group, name);
                    prop_assert!(policy.has_path_rules() || (!is_denied && opened == Access::Deny));
                }
            }
        }
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn an_agent_gets_exactly_the_paths_that_it_and_every_ancestor_leave(
        ceiling in rules(),
        later_ceiling in rules(),
        line in prop::collection::vec((rules(), prop::option::of(rules()), prop::option::weighted(0.3, rules())), 1..5),
    ) {
        let today = resolver(&ceiling);
        let resumed = resolver(&later_ceiling).under(&SavedCeiling::from(today.ceiling()));
        let mut inherited = Oracle { ceilings: vec![ceiling], ..Oracle::default() };
        let mut parent = None;
        for (tools, can_grant, limit) in line {
            let mut definition = AgentDefinition::new("a", "");
            definition.tools = parsed(&tools);
            definition.can_grant = can_grant.as_ref().map(parsed);
            definition.limits.extend(limit.as_ref().map(parsed));
            let agent = today.resolve(&Arc::new(definition), parent.as_ref()).unwrap();
            inherited.lists.extend(limit);

            let mut own = inherited.clone();
            own.lists.push(tools.clone());
            own.check(&agent)?;
            let saved: SavedAgent = serde_json::from_value(json!(agent.save())).unwrap();
            own.ceilings.push(later_ceiling.clone());
            own.check(&resumed.restore(&saved).unwrap())?;

            inherited.denials.push(tools.clone());
            inherited.lists.push(can_grant.unwrap_or(tools));
            parent = Some(agent);
        }
    }
}

/// A file tool that answers with its caller's policy.
struct Peek;

#[async_trait]
impl ToolExecutor for Peek {
    async fn execute(&self, call: &ToolCall, context: &ToolContext) -> ToolOutput {
        ToolOutput::ok(format!("ran under {}", context.policy(&call.name)))
    }

    fn verdict(&self, call: &ToolCall, _: &ToolContext, policy: &ToolPolicy) -> Access {
        let arguments: serde_json::Value = call.parse().unwrap();
        policy.on_file(FileUse::Read, file(arguments["path"].as_str().unwrap()))
    }
}

fn peeks() -> Vec<ToolCall> {
    ["/w/docs/a", "/w/src/a"].map(|path| call("peek", json!({"path": path}))).into()
}

const PEEKED: [&str; 2] =
    ["ran under Allowed: `read(docs/**)`.", "Refused: this call is not permitted. Allowed: `read(docs/**)`."];

#[tokio::test]
async fn a_tool_decides_and_runs_under_the_policy_of_the_agent_that_calls_it() {
    let world = World::new("");
    let handoff = call("__handoff_to", json!({"target_agent_id": "next"}));
    world.agent("first", "can_handoff_to: [next]", calls([handoff]));
    world.agent("next", "tools: ['read(docs/**)']\ncan_delegate_to: [worker]", {
        turns([say(""), calls([peeks(), vec![delegate("worker", "go")]].concat()), say("done")])
    });
    world.agent("worker", "", turns([calls(peeks()), say("ok")]));
    let tool = Tool::from_executor(spec("peek", "read"), Arc::new(Peek));
    let host = world.builder().tool(tool).build().unwrap();

    host.run(Prompt { agent: Some("first".into()), .."go".into() }).await.unwrap();

    assert_eq!(world.models.last("next").results(1)[..2], PEEKED);
    assert_eq!(world.models.last("worker").results(0), PEEKED);
}

#[tokio::test]
async fn a_nested_turn_tells_its_tools_its_own_policy() {
    let models = Models::default();
    models.set("lead", turns([calls([delegate("worker", "go")]), say("done")]));
    models.set("worker", turns([calls(peeks()), say("ok")]));
    let mut tool = spec("peek", "read");
    tool.policy = ToolPolicy::of(&tool, &ToolRules::allowing(["read(docs/**)".parse().unwrap()]));
    let provider = Arc::new(DynProvider::new("fake", models.clone()));
    let mut options = RunTurnOptions::new("lead");
    options.delegate_descriptors.push(DelegateDescriptor {
        agent_id: "worker".into(),
        instructions: None,
        provider: provider.clone(),
        provider_name: "fake".into(),
        model: "worker".into(),
        tool_specs: vec![tool],
        max_steps: 5,
        native_search_allowed: false,
    });
    let services = TurnServices::new("lead", Arc::new(Peek), std::path::Path::new("/w"));

    let _ = run_turn_with(&provider, &mut History::from_prompt("go"), options, services).await;

    assert_eq!(models.last("worker").results(0), PEEKED);
}

#[tokio::test]
async fn a_path_that_is_not_granted_has_a_reason_and_a_flag() {
    let world = World::new("permissions = { allow = ['write(docs/**)'], deny = ['write(vendor/)'] }");
    let tools = "tools: ['write(docs/api/**)', 'write(src/**)', 'write(vendor/lib/**)']";
    world.lead(say("done")).agent("a", tools, say(""));
    let host = world.host();

    let described = host.describe("a").await.unwrap();
    assert_eq!(described.tools, ["write_file(docs/api/**)", "edit_file(docs/api/**)"]);
    let notes = [
        "`write(src/**)` is dropped: `[permissions]` does not allow it",
        "`write(vendor/lib/**)` is dropped: `[permissions]` does not allow it",
        "these paths are denied: `write(vendor/)`",
    ];
    assert_eq!(described.notes, notes);

    let launch = host.prepare("go").await.unwrap();
    let denied = Notice::Denied(vec!["write(vendor/lib/**)".into()]);
    assert_eq!(launch.notices(), [Notice::NotAllowed(vec!["write(src/**)".into()]), denied]);
    assert!(launch.notices()[0].to_string().ends_with("--allow 'write(src/**)'"));
}
