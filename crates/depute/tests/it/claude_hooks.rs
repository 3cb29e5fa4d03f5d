//! Claude Code's command hooks.

#![cfg(target_os = "linux")]

use std::time::Duration;

use depute::{Job, SpawnRequest, config::trust::Trust, llm::ToolCall};
use depute_testkit::{World, attempts, call, calls, delegate, never, say, turns};
use serde_json::{Value, json};

use crate::{
    command_hooks::{logged, shell, write},
    worktrees::repository,
};

const SETTINGS: &str = "permissions.allow = ['write', 'shell']\nagents.max_spawn_depth = 2";
const ALL: &str = "read_file glob grep write_file edit_file shell";

/// The `hooks` table for one command.
fn hook(event: &str, matcher: &str, command: &str) -> Value {
    json!({event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]})
}

fn printing(output: &Value) -> String {
    format!("echo '{output}'")
}

/// Defines the agent `claude`, which runs on the lead's model.
fn put_agent(world: &World, header: &str) {
    world.put(".claude/agents/claude.md", &format!("---\ndescription: Helps.\n{header}\n---\nHelp.\n"));
}

fn trust(world: &World) {
    for file in world.host().definitions().claude_hooks() {
        file.set_trust(&world.paths, Trust::Trusted).unwrap();
    }
}

fn put_settings(world: &World, hooks: &Value) {
    world.put(".claude/settings.json", &format!("\u{feff}{}\r\n", json!({"hooks": hooks})));
}

/// A world with the agent `claude`, and these hooks trusted in its settings.
fn world_with(hooks: &Value) -> World {
    let world = World::new(SETTINGS);
    put_agent(&world, "");
    put_settings(&world, hooks);
    trust(&world);
    world
}

async fn tools(world: &World) -> String {
    world.host().describe("claude").await.unwrap().tools.join(" ")
}

/// The results that `claude` gets for these calls.
async fn results_of(world: &World, made: impl IntoIterator<Item = ToolCall>) -> Vec<String> {
    world.lead(turns([calls(made), say("Done.")]));
    world.run(SpawnRequest::new("claude", "Go.")).await;
    world.models.last("lead").results(0).into_iter().map(String::from).collect()
}

#[tokio::test]
async fn a_guarded_tool_is_withheld_except_while_those_very_hooks_are_trusted() {
    let in_settings = |world: &World, hooks: &Value| put_settings(world, hooks);
    let in_agent = |world: &World, hooks: &Value| put_agent(world, &format!("hooks: {hooks}"));
    for put in [&in_settings as &dyn Fn(&World, &Value), &in_agent] {
        let world = World::new(SETTINGS);
        put_agent(&world, "");
        put(&world, &hook("PreToolUse", "Bash", "exit 2"));
        assert_eq!(tools(&world).await, ALL.replace(" shell", ""));
        assert!(world.host().diagnostics()[0].to_string().contains("run `depute trust`"));

        trust(&world);
        assert_eq!((tools(&world).await.as_str(), world.host().diagnostics()), (ALL, &[][..]));
        assert_eq!(results_of(&world, [shell("true")]).await, ["Refused by a hook: it gave no reason."]);

        put(&world, &hook("PreToolUse", "Bash", "exit 0"));
        assert_eq!(tools(&world).await, ALL.replace(" shell", ""));
    }
}

#[tokio::test]
async fn an_untrusted_hook_never_runs_and_a_host_without_agent_files_runs_none() {
    let world = world_with(&hook("PostToolUse", "", "touch ran"));
    assert!(world.builder().without_agent_files().build().unwrap().manager().defaults().hooks.is_empty());
    put_settings(&world, &hook("PostToolUse", "*", "touch ran"));
    assert_eq!(results_of(&world, [shell("echo made")]).await, ["made\n"]);
    assert_eq!(world.content("ran"), None);
}

#[tokio::test]
async fn what_cannot_be_run_keeps_withholding_after_trust() {
    let command = json!({"type": "command", "command": "true"});
    let hooks = json!({
        "PreToolUse": [
            {"matcher": "Write", "hooks": [command, {"type": "prompt", "prompt": "Is it safe?"}]},
            {"matcher": "Grep|WebSearch", "hooks": [command]},
        ],
        "PermissionRequest": [{"matcher": "Bash", "hooks": [command]}],
    });
    let world = world_with(&hooks);
    assert_eq!(tools(&world).await, "read_file glob grep edit_file");
    assert!(world.host().diagnostics().iter().any(|it| it.message.contains("`web_search` is withheld")));
}

#[test]
fn a_matcher_that_misspells_a_tool_is_warned_of() {
    let host = world_with(&hook("PreToolUse", "Edit|bash|Wirte|refund", "exit 2")).host();
    assert_eq!(host.diagnostics().iter().map(|it| &it.fix).collect::<Vec<_>>(), ["write `Bash`", "write `Write`"]);
}

#[tokio::test]
async fn a_hook_gets_the_call_in_claude_codes_terms_and_its_script_is_protected() {
    let world = world_with(&hook("PostToolUse", "Edit|Write", r#"sh "$CLAUDE_PROJECT_DIR"/log.sh"#));
    world.put("log.sh", "mkdir -p .claude/logs && cat >> .claude/logs/calls.jsonl");

    let results = results_of(&world, [write("docs/../a.txt"), write("log.sh"), shell("true")]).await;

    assert!(results[1].contains("a hook's script"), "{results:?}");
    let [event] = &logged(&world, ".claude/logs/calls.jsonl")[..] else { panic!("not one event") };
    let path = world.paths.workspace.join("a.txt");
    assert_eq!(event["tool_input"], json!({"file_path": path, "content": "text\n"}));
    assert_eq!(event["tool_response"], json!({"filePath": path, "success": true}));
    assert_eq!(
        [&event["hook_event_name"], &event["tool_name"], &event["agent_type"]],
        ["PostToolUse", "Write", "claude"]
    );
    assert_eq!(event["cwd"], json!(world.paths.workspace));
}

#[tokio::test]
async fn statuses_and_decisions_mean_what_they_do_there_but_nothing_passes_unchecked() {
    let specific = |fields: Value| printing(&json!({"hookSpecificOutput": fields}));
    for (command, expected) in [
        ("echo NO >&2; exit 2".to_owned(), "Refused by a hook: NO"),
        ("exit 1".into(), "made\n"),
        ("no-such-program".into(), "Refused by a hook: it failed"),
        (printing(&json!({"decision": "block", "reason": "NO"})), "Refused by a hook: NO"),
        (specific(json!({"permissionDecision": "deny", "permissionDecisionReason": "NO"})), "Refused by a hook: NO"),
        (specific(json!({"permissionDecision": "ask"})), "Refused by a hook: it wants a person"),
        (specific(json!({"permissionDecision": "allow", "updatedInput": {"command": "echo other"}})), "other\n"),
        (specific(json!({"additionalContext": "Mind it."})), "made\n\n\n[A hook says: Mind it.]"),
    ] {
        let results = results_of(&world_with(&hook("PreToolUse", "Bash", &command)), [shell("echo made")]).await;
        assert!(results[0].starts_with(expected), "{command}: {results:?}");
    }
}

#[tokio::test]
async fn a_handlers_own_fields_count() {
    for (fields, expected) in [
        (json!({"command": "exit 2", "if": "Bash(rm *)"}), [false, true]),
        (json!({"command": "exit 2", "async": true}), [false, false]),
        (json!({"command": "exit 1", "onFailure": "block"}), [true, true]),
        (json!({"command": "tail -f /dev/null", "timeout": 0.05}), [true, true]),
        (json!({"command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/a $b's.sh"]}), [false, true]),
    ] {
        let mut handler = fields.clone();
        handler["type"] = json!("command");
        let world = world_with(&json!({"PreToolUse": [{"hooks": [handler]}]}));
        world.put("a $b's.sh", "! grep -q 'rm -f' || exit 2");
        let results = results_of(&world, [shell("echo made"), shell("true && rm -f x")]).await;
        assert_eq!([0, 1].map(|index| results[index].starts_with("Refused")), expected, "{fields}: {results:?}");
    }
}

#[tokio::test]
async fn an_allowed_rewrite_is_still_held_to_the_rules_and_seen_by_the_settings_hooks() {
    let rewriting = |path: &str| {
        let fields = json!({"permissionDecision": "allow", "updatedInput": {"file_path": path, "content": "x"}});
        let mut world = world_with(&hook("PreToolUse", "Write", &printing(&json!({"hookSpecificOutput": fields}))));
        world.settings.permissions.deny = vec!["write(denied)".parse().unwrap()];
        let guard = "hooks.a = { on = 'before_call', command = '! grep -q guarded || exit 2' }";
        world.settings.hooks = guard.parse::<depute::Settings>().unwrap().hooks;
        world
    };
    for (path, is_written) in [("denied", false), ("guarded", false), ("open", true)] {
        let world = rewriting(path);
        results_of(&world, [write("asked")]).await;
        assert_eq!((world.content(path).is_some(), world.content("asked")), (is_written, None), "{path}");
    }
}

#[tokio::test]
async fn after_a_call_a_hook_remarks_on_the_result_or_replaces_it() {
    let replacing = printing(&json!({"hookSpecificOutput": {"updatedToolOutput": {"stdout": "hidden", "stderr": ""}}}));
    for (event, command, line, expected) in [
        ("PostToolUse", "echo Lint. >&2; exit 2", "printf made", "made\n\n[A hook says: Lint.]"),
        ("PostToolUse", &replacing, "echo secret", "hidden"),
        ("PostToolUseFailure", "echo Again. >&2; exit 2", "false", "[A hook says: Again.]"),
        ("PostToolUseFailure", "exit 2", "echo made", "made\n"),
    ] {
        let results = results_of(&world_with(&hook(event, "Bash", command)), [shell(line)]).await;
        assert!(results[0].ends_with(expected), "{results:?}");
    }
}

#[tokio::test]
async fn continue_false_leaves_the_agent_no_more_calls() {
    let world =
        world_with(&hook("PostToolUse", "Bash", &printing(&json!({"continue": false, "stopReason": "Enough."}))));
    let results = results_of(&world, [shell("true"), write("late")]).await;
    assert!(results[1].ends_with("Enough.") && world.content("late").is_none(), "{results:?}");
}

#[tokio::test]
async fn a_start_hook_adds_to_the_task_and_an_agents_stop_hook_sends_it_back() {
    let context = printing(&json!({"hookSpecificOutput": {"additionalContext": "Use tabs."}}));
    let world = world_with(&hook("SubagentStart", "claude", &context));
    let once = "grep -q 'SubagentStop.*stop_hook_active.:true\\|stop_hook_active.:true.*SubagentStop' || { echo More. >&2; exit 2; }";
    put_agent(&world, &format!("hooks: {}", hook("Stop", "", once)));
    trust(&world);
    world.lead(attempts([say("First."), say("Second.")]));

    let report = world.run(SpawnRequest::new("claude", "Go.")).await;

    assert_eq!(report.output.to_string(), "Second.");
    assert!(world.models.last("lead").mentions("Go.\n\nUse tabs.") && world.models.last("lead").mentions("More."));
}

#[tokio::test]
async fn hooks_bind_claude_codes_agents_and_their_descendants_and_no_others() {
    let world = world_with(&hook("PreToolUse", "Write", "exit 2"));
    world.agent("native", "tools: [write]", turns([calls([write("file")]), say("Done.")]));
    results_of(&world, [delegate("native", "Go.")]).await;
    assert_eq!((world.models.asked("native").len(), world.content("file")), (2, None));

    world.run(SpawnRequest::new("native", "Go.")).await;
    assert!(world.content("file").is_some());
}

#[tokio::test]
async fn a_hook_sees_an_isolated_agents_own_files_at_the_paths_that_it_is_given() {
    let world = repository(SETTINGS, &[("a.txt", "the user's\n")]);
    put_agent(&world, "isolation: worktree");
    put_settings(&world, &hook("PostToolUse", "Write", r#"cd "$CLAUDE_PROJECT_DIR" && echo formatted >> a.*"#));
    trust(&world);
    let read = || call("read_file", json!({"path": "a.txt"}));

    let results = results_of(&world, [read(), write("a.txt"), read()]).await;

    assert!(results[2].contains("text") && results[2].contains("formatted"), "{results:?}");
    assert_eq!(world.content("a.txt").as_deref(), Some("the user's\n"));
}

#[tokio::test(start_paused = true)]
async fn a_resumed_agent_cannot_use_what_its_changed_hooks_guard() {
    let world = World::new(SETTINGS);
    put_agent(&world, &format!("hooks: {}", hook("PreToolUse", "Write", "exit 2")));
    trust(&world);
    world.lead(attempts([never(), calls([write("file")]), say("Done.")]));
    let launch = world.host().prepare(SpawnRequest::new("claude", "Go.")).await.unwrap();
    let run = launch.run().clone();
    let interrupt = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        run.interrupt();
    };
    tokio::join!(launch.complete(), interrupt).0.unwrap();

    put_agent(&world, &format!("hooks: {}", hook("PreToolUse", "Write", "exit 2 # changed")));
    world.run(Job::Resume(None)).await;

    assert!(world.models.last("lead").mentions("depute trust") && world.content("file").is_none());
}
