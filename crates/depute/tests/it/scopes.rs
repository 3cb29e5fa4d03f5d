//! Authority only narrows.

use std::{sync::Arc, time::Duration};

use depute::{
    AgentDefinition, Decision, Notice, Prompt, Status,
    config::{Access, PermissionMode, SubAgentConfig, ToolRules, patterns::Word},
    control_plane::{ResolvedAgent, Resolver},
    definitions::Definitions,
    llm::{Endpoint, ProviderRegistry, SimpleCommand, ToolCall, ToolSpec},
};
use depute_testkit::{Answers, Models, World, call, calls, delegate, say, slowly, turns};
use proptest::{prelude::*, sample::select};
use serde_json::json;

use crate::forest::seeded;

const RULES: &[&str] = &[
    "*",
    "read",
    "grep",
    "write",
    "shell",
    "shell(git *)",
    "shell(git log *)",
    "shell(ls)",
    "web_search",
    "mcp__a",
    "mcp__a__x",
];
/// A tool, its group, and a command line.
const CALLS: &[(&str, &str, &str)] = &[
    ("grep", "read", ""),
    ("write_file", "write", ""),
    ("mcp__a__x", "mcp__a", ""),
    ("mcp__a__y", "mcp__a", ""),
    ("shell", "", "git log -1"),
    ("shell", "", "git push"),
    ("shell", "", "ls"),
    ("web_search", "", ""),
];

type Rules = Vec<(&'static str, Access)>;

fn rules() -> impl Strategy<Value = Rules> {
    prop::collection::vec((select(RULES), select(&[Access::Deny, Access::Ask, Access::Allow, Access::Allow][..])), 0..6)
}

fn parsed(rules: &Rules) -> ToolRules {
    rules.iter().map(|(rule, access)| (rule.parse().unwrap(), *access)).collect()
}

/// What the rules say of a call, worked out apart from the code under test.
fn oracle(rules: &Rules, (tool, group, command): (&str, &str, &str)) -> Access {
    let covers = |rule: &str| match rule.strip_prefix("shell(").map(|rest| rest.trim_end_matches(')')) {
        Some(pattern) => tool == "shell" && command.starts_with(pattern.trim_end_matches(" *")),
        None => ["*", tool, group].contains(&rule),
    };
    rules.iter().find(|(rule, _)| covers(rule)).map_or(Access::Deny, |(_, access)| *access)
}

fn verdict(agent: &ResolvedAgent, (tool, _, command): (&str, &str, &str)) -> Access {
    let words = || vec![SimpleCommand::Plain(command.split(' ').map(|word| Word::Literal(word.into())).collect())];
    agent.authority.tools().iter().find(|it| it.name() == tool).map_or(Access::Deny, |it| it.policy.verdict(words))
}

fn resolver(ceiling: &Rules, mode: PermissionMode) -> Resolver {
    let spec = |&(name, group, _): &(&str, &str, &str)| {
        let spec = ToolSpec::new(name, "", &json!({})).in_group(group);
        if group == "read" { spec.read_only() } else { spec }
    };
    let providers = ProviderRegistry::default().with(Endpoint::new("p", Models::default())).with_default_model("p/m");
    let tools = CALLS.iter().filter(|it| it.0 != "web_search").map(spec).collect();
    Resolver::new(Definitions::default(), providers, SubAgentConfig::default()).with_ceiling(
        tools,
        &parsed(ceiling),
        mode,
        true,
    )
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn an_agent_gets_exactly_what_it_names_and_every_ancestor_could_grant(
        ceiling in rules(),
        later_ceiling in rules(),
        top_mode in select(PermissionMode::ALL),
        line in prop::collection::vec((rules(), prop::option::of(rules()), prop::option::of(select(PermissionMode::ALL))), 1..5),
    ) {
        let (today, later) = (resolver(&ceiling, top_mode), resolver(&later_ceiling, PermissionMode::BypassPermissions));
        let (mut grants, mut mode, mut parent) = (vec![ceiling], top_mode, None);
        for (tools, can_grant, own_mode) in line {
            let mut definition = AgentDefinition::new("a", "");
            (definition.tools, definition.can_grant) = (parsed(&tools), can_grant.as_ref().map(parsed));
            definition.permission_mode = own_mode;
            let agent = today.resolve(&Arc::new(definition), parent.as_ref()).unwrap();
            let restored = later.restore(&agent.save()).unwrap();
            mode = mode.min(own_mode.unwrap_or(mode));
            for &call in CALLS {
                let is_search = call.0 == "web_search";
                let expected = match (grants.iter().chain([&tools]).map(|it| oracle(it, call)).min().unwrap(), mode) {
                    (_, PermissionMode::Plan) if call.1 != "read" && !is_search => Access::Deny,
                    (Access::Ask, PermissionMode::Plan | PermissionMode::DontAsk) => Access::Deny,
                    (Access::Ask, PermissionMode::BypassPermissions) => Access::Allow,
                    (Access::Ask, PermissionMode::AcceptEdits) if call.1 == "write" => Access::Allow,
                    (Access::Ask, _) if is_search => Access::Deny,
                    (access, _) => access,
                };
                prop_assert_eq!(verdict(&agent, call), expected, "{:?}", call);
                prop_assert!(!is_search || agent.descriptor().native_search_allowed == (expected == Access::Allow));
                prop_assert!(verdict(&restored, call) <= expected);
                prop_assert!(oracle(&later_ceiling, call) != Access::Deny || verdict(&restored, call) == Access::Deny);
            }
            grants.push(can_grant.unwrap_or(tools));
            parent = Some(agent);
        }
    }
}

fn write(path: &str) -> ToolCall {
    call("write_file", json!({"path": path, "content": "text\n"}))
}

#[tokio::test]
async fn a_coordinator_grants_what_it_cannot_use_and_a_planner_cannot() {
    let world = World::new("permissions.allow = ['write']");
    let boss = |file| turns([calls([write("own"), delegate("writer", file)]), say("done")]);
    world.agent("writer", "tools: [write]", turns([depute_testkit::when(|it| calls([write(it.task())])), say("done")]));
    world.agent("planner", "can_delegate_to: [writer]", boss("planned"));
    world.agent("coordinator", "can_delegate_to: [writer]\ncan_grant: [write]", boss("coordinated"));
    for agent in ["planner", "coordinator"] {
        world.run(Prompt { agent: Some(agent.into()), .."go".into() }).await;
    }
    assert_eq!(["own", "planned", "coordinated"].map(|file| world.content(file).is_some()), [false, false, true]);
}

#[tokio::test]
async fn every_dropped_tool_and_changed_model_has_a_reason() {
    let world = World::new("permissions = { ask = ['edit_file'], deny = ['grep'] }");
    world.lead(say("done")).agent("a", "model: nosuch\ntools: [read, write, teleport]", say(""));
    let host = world.host();
    let described = host.describe("a").await.unwrap();
    assert_eq!(
        (described.model.as_deref(), &described.tools[..]),
        (Some("lead"), &["read_file".into(), "glob".into()][..])
    );
    let reasons =
        ["`nosuch` is neither", "parent's model", "`grep` is dropped", "`write_file`", "nobody", "no such tool"];
    assert!(reasons.iter().zip(&described.notes).all(|(part, note)| note.contains(part)), "{:#?}", described.notes);

    let notices = [Notice::NotAllowed(vec!["write".into()]), Notice::Denied(vec!["grep".into()])];
    assert_eq!(host.prepare("go").await.unwrap().notices(), notices);
}

#[tokio::test(start_paused = true)]
async fn an_ask_from_any_depth_shows_its_lineage_and_costs_no_slot_or_time() {
    let world = World::new("[agents]\nmax_spawn_depth = 2\nmax_concurrent = 1\ntimeout = '10s'");
    world.lead(turns([calls([delegate("middle", "go"), delegate("quick", "go")]), say("done")]));
    world.agent(
        "middle",
        "can_delegate_to: [leaf]\ncan_grant: [write]",
        turns([calls([delegate("leaf", "go")]), say("ok")]),
    );
    world.agent("leaf", "tools: [write]", turns([calls([write("new.txt")]), say("ok")]));
    world.agent("quick", "", turns([calls([call("glob", json!({"pattern": "*"}))]), slowly(5, say("ok"))]));
    let approver = Answers::after(3600, Decision::Once);

    let report = world.builder().approver(approver.clone()).build().unwrap().run("go").await.unwrap();

    assert!(report.is_flawless(), "{report:?}");
    let [request] = &approver.asked()[..] else { panic!("{approver:?}") };
    assert_eq!(request.lineage, ["lead", "middle", "leaf"]);
    assert!(request.preview.as_ref().unwrap().contains("+text"));
    assert_eq!(Vec::from_iter(&report.delegations[2].files_changed), ["new.txt"]);
}

#[tokio::test(start_paused = true)]
async fn a_grant_is_for_one_agent_and_expires() {
    let world = World::new("");
    world.lead(turns([calls([delegate("a", "1"), delegate("a", "2")]), calls([write("lead")]), say("done")]));
    world.agent(
        "a",
        "tools: [write]",
        turns([calls([write("x"), write("y")]), slowly(90, calls([write("z")])), say("ok")]),
    );
    let approver = Answers::after(0, Decision::ForAgent(Duration::from_secs(60)));
    world.builder().approver(approver.clone()).build().unwrap().run("go").await.unwrap();
    let mut asked: Vec<_> = approver.asked().iter().map(|it| it.call.arguments.clone()).collect();
    asked.sort();
    assert_eq!(asked, ["lead", "x", "x", "z", "z"].map(|path| write(path).arguments));
}

#[tokio::test]
async fn a_denied_ask_runs_nothing_and_the_turn_goes_on() {
    let world = World::new("");
    world.lead(turns([calls([write("new.txt")]), say("done")]));
    let report = world.builder().approver(Answers::after(0, Decision::Deny)).build().unwrap().run("go").await.unwrap();
    assert_eq!((report.status, world.content("new.txt")), (Status::Completed, None));
    assert!(world.models.last("lead").results(0)[0].contains("did not approve"));
}

#[tokio::test]
async fn no_other_agent_answers_to_the_name_of_a_broken_file() {
    let world = World::new("");
    world.agent("general", "tools: [read", say(""));
    assert_eq!(world.host().definitions().iter().map(|it| &*it.name).collect::<Vec<_>>(), ["explore"]);

    world.agent("team/general", "", say("ok"));
    assert!(world.host().find("general").unwrap_err().to_string().contains("general.md"));
    assert_eq!(world.run(depute::SpawnRequest::new("general", "go")).await.status, Status::Refused);
}

#[test]
fn a_permission_that_names_no_tool_is_an_error() {
    let error = |rules: &str| {
        let world = World::new(&format!("connectors.docs.command = 'x'\npermissions.deny = [{rules}]"));
        world.builder().build().err().map(|error| error.to_string())
    };
    assert_eq!(error("'Shell', 'mcp__docs__x', 'mcp__other', 'read*'"), None);
    assert_eq!(error("'shel'").unwrap(), "permissions.deny: `shel` names no tool; did you mean `shell`?");
    assert!(error("'mcp__doc__x'").unwrap().contains("`mcp__docs`") && error("'Bash'").is_some());
}

#[tokio::test]
async fn an_agent_that_asks_for_a_worktree_does_not_lead_in_the_workspace() {
    let world = World::new("permissions.allow = ['write']");
    world.agent("apart", "tools: [write]\nisolation: worktree", calls([write("new")]));
    let run = world.host().run(Prompt { agent: Some("apart".into()), .."go".into() }).await;
    assert!(matches!(run, Err(depute::Error::NeedsWorktree(_))));
}

#[tokio::test]
async fn no_agent_changes_the_settings_file_that_was_named() {
    let mut world = World::new("permissions.allow = ['write']");
    world.settings.named_file = Some(world.paths.workspace.join("ci.toml"));
    world.put("ci.toml", "").lead(turns([calls([write("ci.toml")]), say("done")])).run("go").await;
    assert_eq!(world.content("ci.toml").unwrap(), "");
}

#[tokio::test]
async fn a_folder_of_definitions_that_is_named_from_the_home_folder_is_protected() {
    let mut world = World::new("permissions.allow = ['write']\nagents.dirs = ['~/work/team']");
    world.paths.user_home = world.paths.workspace.parent().map(Into::into);
    world
        .put("team/notes", "")
        .lead(turns([calls([write("team/new.md"), write("fine")]), say("done")]))
        .run("go")
        .await;
    assert_eq!(["team/new.md", "fine"].map(|path| world.content(path).is_some()), [false, true]);
}

#[tokio::test]
async fn an_agent_that_takes_whatever_it_is_granted_is_not_said_to_lack_the_rest() {
    let world = World::new("permissions.allow = ['shell(pytest *)']");
    let launch = world.host().prepare(depute::SpawnRequest::new("general", "go")).await.unwrap();
    assert!(launch.notices().is_empty(), "{:?}", launch.notices());
}
