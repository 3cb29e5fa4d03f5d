//! `shell` and its sandbox.

use std::{
    env,
    net::TcpListener,
    os::unix::net::UnixListener,
    process::{Command, Stdio},
};

use serde_json::json;
use tokio::task::JoinSet;

use crate::world::{World, assert_fails, mark, processes_with, until};

const BOTH: [&str; 2] = ["", "sandbox.enabled = false"];

/// Leaves three processes behind: one in the background, one in a session of its own, one with no environment.
fn forks(mark: &str) -> String {
    format!("sleep {mark} & (setsid sleep {mark} &); (env -i sleep {mark} &)")
}

/// Runs tests of this binary in a process of their own.
fn rerun(filter: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg(filter);
    command
}

/// A `PATH` that has every program of the present one but `missing`.
fn path_without(world: &World, missing: &[&str]) -> std::path::PathBuf {
    world.sh(r#"mkdir bin; IFS=:; for folder in $PATH; do ln -s "$folder"/* bin 2>/dev/null || :; done"#);
    world.sh(&format!("cd bin; rm -f {}", missing.join(" ")));
    world.path("bin")
}

#[tokio::test]
async fn output_comes_in_order_with_the_status() {
    for settings in BOTH {
        let world = World::new(settings);
        let agent = world.agent();
        assert_eq!(agent.shell("echo a; echo b >&2; cat; echo c").await.unwrap(), "a\nb\nc\n");
        assert_eq!(agent.shell("printf a; exit 3").await.unwrap_err(), "a\n[The command failed with exit status: 3.]");
        assert_fails(agent.shell("echo 'a").await, "unexpected EOF");
        let long = agent.shell("seq 1000000").await.unwrap();
        assert!(long.len() < 33 << 10 && long.starts_with("1\n2\n") && long.ends_with("\n1000000\n"));
        assert!(long.contains("6856128 bytes left out"));
    }
}

#[tokio::test]
async fn a_command_past_its_timeout_is_killed() {
    let (world, mark) = (World::new(""), mark());
    let agent = world.agent();
    let run = |timeout| agent.call("shell", json!({"command": format!("sleep {mark}"), "timeout": timeout}));
    assert_fails(run(json!(0.2)).await, "timed out after 200ms");
    assert_fails(run(json!("100ms")).await, "timed out after 100ms");
    assert_fails(run(json!(-1)).await, "positive");
    until(|| processes_with(&mark) == 0).await;
}

#[tokio::test]
async fn twenty_forking_commands_leave_no_process_whether_they_finish_or_are_cancelled() {
    for settings in BOTH {
        let (world, mark) = (World::new(settings), mark());
        let mut commands = JoinSet::new();
        for n in 0..20 {
            let last = if n % 2 == 0 { "until [ -e go ]; do sleep 0.1; done" } else { "wait" };
            let (agent, script) = (world.agent(), format!("{}; {last}", forks(&mark)));
            commands.spawn(async move { agent.shell(&script).await });
        }
        until(|| processes_with(&mark) == 60).await;
        world.put("go", "");
        for _ in 0..10 {
            commands.join_next().await.unwrap().unwrap().unwrap();
        }
        until(|| processes_with(&mark) == 30).await;
        commands.shutdown().await;
        until(|| processes_with(&mark) == 0).await;
    }
}

#[tokio::test]
async fn no_process_outlives_a_killed_host() {
    if let (Ok(settings), Ok(mark)) = (env::var("HOST_SETTINGS"), env::var("HOST_MARK")) {
        World::new(&settings).agent().shell(&format!("{}; wait", forks(&mark))).await.unwrap();
    }
    for settings in BOTH {
        let (mark, temp) = (mark(), tempfile::tempdir().unwrap());
        let mut host = rerun("shell::no_process_outlives_a_killed_host");
        host.env("HOST_SETTINGS", settings).env("HOST_MARK", &mark).env("TMPDIR", temp.path());
        let mut host = host.stdout(Stdio::null()).spawn().unwrap();
        until(|| processes_with(&mark) == 3).await;
        host.kill().unwrap();
        host.wait().unwrap();
        until(|| processes_with(&mark) == 0).await;
    }
}

#[tokio::test]
async fn only_listed_variables_that_are_not_secret_are_seen() {
    // Cargo sets these three for every test.
    let show = "echo $CARGO_PKG_NAME,$CARGO_PKG_VERSION,$CARGO_MANIFEST_DIR";
    for settings in BOTH {
        let mut world = World::new(&format!("{settings}\nsandbox.env = ['CARGO_PKG_NAME', 'CARGO_PKG_VERSION']"));
        world.secrets.push("CARGO_PKG_VERSION".into());
        assert_eq!(world.agent().shell(show).await.unwrap(), "depute-tools,,\n");
    }
}

#[tokio::test]
async fn confined_writes_reach_only_the_folder_the_temp_folder_and_what_is_listed() {
    let world = World::new("");
    let (agent, other) = (world.agent(), world.agent());
    let temp = agent.shell("touch inside $TMPDIR/mine; printf $TMPDIR").await.unwrap();
    agent.shell("ls inside $TMPDIR/mine").await.unwrap();
    assert_fails(other.shell(&format!("ls {temp}/mine")).await, "No such file");
    assert_fails(agent.shell("touch ../outside/new").await, "Read-only");
    drop(agent);
    assert!(!world.path(temp).exists());

    for settings in ["sandbox.writable = ['~']", "sandbox.writable = ['../outside']", "sandbox.enabled = false"] {
        World::new(settings).agent().shell("touch ../outside/new").await.unwrap();
    }
}

#[tokio::test]
async fn old_temp_folders_are_removed() {
    let world = World::new("");
    world.sh("mkdir -p ../state/tmp/agent-{old,new}; touch -d '8 days ago' ../state/tmp/agent-old");
    world.agent().shell("true").await.unwrap();
    assert_eq!(["old", "new"].map(|age| world.path(format!("../state/tmp/agent-{age}")).exists()), [false, true]);
}

#[tokio::test]
async fn confined_commands_see_neither_the_home_nor_the_host_and_hold_no_privilege() {
    for home in ["../state", "deep/state"] {
        let mut world = World::new("");
        world.paths.home = world.path(home);
        world.put(format!("{home}/note"), "secret");
        let agent = world.agent();
        assert_fails(agent.shell(&format!("cat {home}/note")).await, "No such file");
        assert_fails(agent.shell(&format!("touch {home}/config.toml")).await, "Read-only");
        assert_fails(agent.shell("mv deep elsewhere").await, "mv:");
        assert_fails(agent.shell("grep -l CARGO_MANIFEST_DI[R] /proc/[0-9]*/environ").await, "failed");
        assert_eq!(agent.shell("grep CapEff /proc/self/status").await.unwrap(), "CapEff:\t0000000000000000\n");
    }
}

#[tokio::test]
async fn confined_commands_cannot_change_protected_paths() {
    let world = World::new("");
    world.sh("git init -q; mkdir -p .claude/agents shared; touch depute.toml; ln -s shared .depute");
    let agent = world.agent();
    for command in ["touch .git/hooks/x", "echo x > depute.toml", "touch .claude/agents/x", "touch shared/x"] {
        assert_fails(agent.shell(command).await, "Read-only");
    }
    for command in ["mv .git x", "rm depute.toml", "mv .claude x"] {
        assert_fails(agent.shell(command).await, "busy");
    }
    agent.shell("touch .claude/other; git status").await.unwrap();
}

#[tokio::test]
async fn confined_commands_have_new_protected_paths_set_aside() {
    let world = World::new("");
    world.sh("mkdir src ../outside/agents");
    let script = "echo x > depute.toml; mkdir -p .github/agents; ln -s src .depute; ln -s ../outside .claude";
    assert_fails(world.agent().shell(script).await, "may not make `depute.toml`");
    let left = world.sh("LC_ALL=C; ls -d .[cd]* .github/* * ../outside/* | sed 's/refused-.*/X/' | xargs");
    assert_eq!(left, "../outside/agents .claude.X .depute.X .github/agents.X depute.toml.X src\n");
}

#[tokio::test]
async fn confined_commands_reach_a_port_or_a_unix_socket_only_with_its_own_setting() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let to_port = format!("echo > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    let to_socket = r#"python3 -c 'from socket import *; socket(AF_UNIX).connect("../outside/socket")'"#;
    for (settings, port, socket) in [
        ("", false, false),
        ("sandbox.network = true", true, false),
        ("sandbox.unix_sockets = true", false, true),
        (BOTH[1], true, true),
    ] {
        let world = World::new(settings);
        let _listener = UnixListener::bind(world.path("../outside/socket")).unwrap();
        let agent = world.agent();
        assert_eq!((agent.shell(&to_port).await.is_ok(), agent.shell(to_socket).await.is_ok()), (port, socket));
    }
}

#[tokio::test]
async fn confined_commands_that_need_a_socket_of_their_own_are_told_the_setting() {
    let manager = "python3 -c 'import multiprocessing as m; print(m.Manager().list([1]))'";
    assert_fails(World::new("").agent().shell(manager).await, "`unix_sockets = true` under `[sandbox]`");
    assert_eq!(World::new("sandbox.unix_sockets = true").agent().shell(manager).await.unwrap(), "[1]\n");
}

#[tokio::test]
async fn build_caches_move_to_the_temp_folder_unless_the_user_provides_for_them() {
    if env::var_os("XDG_CACHE_HOME").is_some() {
        let ran = rerun("shell::build_caches_move").env_remove("XDG_CACHE_HOME").output().unwrap();
        return assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stdout));
    }
    let script = r#"[[ $GOCACHE = "$TMPDIR"/* && -z $XDG_CACHE_HOME ]] && mkdir -p "$GOCACHE""#;
    for (settings, moved) in [("", true), ("sandbox.writable = ['~']", false), ("sandbox.env = ['GOCACHE']", false)] {
        assert_eq!(World::new(settings).agent().shell(script).await.is_ok(), moved, "{settings}");
    }
}

#[tokio::test]
async fn confined_builds_and_tests_work() {
    let world = World::new("");
    world.put("Cargo.toml", "[package]\nname = 'small'\nedition = '2021'");
    world.put("src/lib.rs", "#[test] fn passes() {}");
    world.sh("git init -q");
    let output = world.agent().shell("cargo test --lib && git status --short").await.unwrap();
    assert!(["1 passed", "?? Cargo.lock"].iter().all(|part| output.contains(part)), "{output}");
}

#[tokio::test]
#[ignore = "needs npm; `cargo xtask ci` runs it"]
async fn npm_test_works_in_the_sandbox() {
    let world = World::new("");
    world.put("package.json", r#"{"scripts": {"test": "node --test small.test.js"}}"#);
    world.put("small.test.js", "require('node:test')('passes', () => {})");
    let output = world.agent().shell("npm test").await.unwrap();
    assert!(output.contains("pass 1"), "{output}");
}

#[test]
fn confinement_holds_without_bubblewrap() {
    let world = World::new("");
    let ran = rerun("shell::confined_").env("PATH", path_without(&world, &["bwrap"])).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stdout));
}

#[tokio::test]
async fn with_no_sandbox_a_command_is_refused_and_a_planted_launcher_is_not_used() {
    let mut world = World::new("");
    if let Some(workspace) = env::var_os("HOST_WORKSPACE") {
        world.paths.workspace = workspace.into();
        return assert_fails(world.agent().shell("touch ran").await, "`enabled = false` under `[sandbox]`");
    }
    world.sh("printf '#!/bin/sh\ntouch ran' > bwrap; chmod +x bwrap");
    let system = World::new("");
    let path = env::join_paths([world.path(""), ".".into(), path_without(&system, &["bwrap", "unshare"])]).unwrap();
    let mut host = rerun("shell::with_no_sandbox");
    let ran =
        host.current_dir(world.path("")).env("HOST_WORKSPACE", world.path("")).env("PATH", path).output().unwrap();
    assert!(ran.status.success() && !world.path("ran").exists(), "{}", String::from_utf8_lossy(&ran.stdout));
}
