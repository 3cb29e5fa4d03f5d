//! `shell` and its sandbox.

use std::{env, net::TcpListener, os::unix::net::UnixListener, process::Stdio};

use depute_llm::{ToolCall, ToolExecutor};
use serde_json::json;
use tokio::task::JoinSet;

use crate::world::{World, assert_fails, assert_passes, mark, processes_with, rerun, until, without_namespaces};

const BOTH: [&str; 2] = ["", "sandbox.enabled = false"];

/// Leaves three processes behind: one in the background, one in a session of its own, one with no environment.
fn forks(mark: &str) -> String {
    format!("sleep {mark} & (setsid sleep {mark} &); (env -i sleep {mark} &)")
}

#[tokio::test]
async fn a_program_gets_exactly_the_standard_output_of_a_command_that_succeeds() {
    for settings in BOTH {
        let world = World::new(settings);
        let mut agent = world.agent();
        agent.context = agent.context.for_program();
        assert_eq!(agent.shell("printf a; seq 99999 >&2; printf b").await.unwrap(), "ab");
        assert_eq!(agent.shell("echo x > .git 2>&- || :").await.unwrap(), "");
        assert!(agent.shell("yes | head -c 16M").await.unwrap() == "y\n".repeat(8 << 20));
        for too_much in ["yes | head -c 16777217", "yes"] {
            assert_fails(agent.shell(too_much).await, "more than 16 MiB");
        }
        let failure = agent.shell("echo a; echo b >&2; exit 3").await.unwrap_err();
        assert_eq!(failure, "a\nb\n[The command failed with exit status: 3.]");
    }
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

    for settings in ["sandbox.writable = ['../outside']", "sandbox.enabled = false"] {
        World::new(settings).agent().shell("touch ../outside/new").await.unwrap();
    }
}

#[tokio::test]
async fn a_dead_hosts_temp_folder_is_cleared_away_and_a_live_ones_is_not() {
    let world = World::new("");
    world.sh("mkdir -p ../state/tmp/agent-000000000000dead/tmp/closed; touch ../state/tmp/agent-000000000000dead/tmp/closed/file");
    world.sh("chmod 500 ../state/tmp/agent-000000000000dead/tmp/closed");
    world.put("../state/tmp/agent-notes/of-the-user", "");
    let agent = world.agent();
    agent.shell("touch $TMPDIR/mine").await.unwrap();
    depute_tools::clear_leftovers(&world.settings, &world.paths);
    assert!(!world.path("../state/tmp/agent-000000000000dead").exists());
    assert!(world.path("../state/tmp/agent-notes/of-the-user").exists());
    agent.shell("ls $TMPDIR/mine").await.unwrap();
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
async fn a_commands_own_unix_sockets_work() {
    let manager = "python3 -c 'import multiprocessing as m; print(m.Manager().list([1]))'";
    let pair = |name| {
        let serve = format!("s = socket(AF_UNIX); s.bind({name:?}); s.listen(); socket(AF_UNIX).connect({name:?})");
        format!("python3 -c 'from socket import *; {serve}'").replace("@", r"\x00")
    };
    for settings in ["", "sandbox.network = true"] {
        let world = World::new(settings);
        assert_eq!(world.agent().shell(manager).await.unwrap(), "[1]\n");
        world.agent().shell(&pair("own.sock".into())).await.unwrap();
        let moved =
            r#"s = socket(AF_UNIX); s.bind("a"); s.listen(); os.rename("a", "b"); socket(AF_UNIX).connect("b")"#;
        world.agent().shell(&format!("python3 -c 'import os; from socket import *; {moved}'")).await.unwrap();
        world.agent().shell(&pair(format!("@{}", mark()))).await.unwrap();
    }
}

#[tokio::test]
async fn the_hosts_sockets_and_fifos_stay_out_of_reach_even_in_the_folder_and_with_the_network() {
    use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};
    let (world, name) = (World::new("sandbox.network = true"), mark());
    let _by_path = UnixListener::bind(world.path("host.sock")).unwrap();
    let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    for (address, error) in [("host.sock".into(), "refused"), (format!(r"\x00{name}"), "`unix_sockets = true`")] {
        let connect = format!(r#"python3 -c 'from socket import *; socket(AF_UNIX).connect("{address}")'"#);
        assert_fails(world.agent().shell(&connect).await, error);
    }
    world.sh("mkfifo ../outside/fifo");
    assert_fails(world.agent().shell("echo 1<>../outside/fifo").await, "Permission denied");
}

#[tokio::test]
async fn pipes_terminals_modes_and_proc_work_as_they_do_outside() {
    let script = r#"cat <(echo a); echo b > /dev/stderr; mkfifo p; echo c > p & cat p
        (umask 077; touch f; mkdir d); ln f g; chmod u+x g; stat -c %a f d; head -1 /proc/self/status
        python3 -c 'import pty; pty.spawn(["sh", "-c", "printf t > /dev/tty"])'
        ln -s made link; echo m > link; cat made; mkdir -p d/e/; mv d/ moved; rm -r moved; cp /bin/true t; ./t"#;
    for settings in BOTH {
        let output = World::new(settings).agent().shell(script).await.unwrap();
        assert_eq!(output, "a\nb\nc\n700\n700\nName:\thead\ntm\n", "{settings}");
    }
}

#[tokio::test]
async fn a_command_that_holds_too_much_is_killed_and_told_the_setting() {
    let hoard = |mib| format!("python3 -c 'import time; b = b\"x\" * ({mib} << 20); time.sleep({mib} - 1)'");
    let world = World::new("sandbox.max_memory_mib = 64\nsandbox.max_processes = 30");
    assert_fails(world.agent().shell(&hoard(200)).await, "`sandbox.max_memory_mib`");
    assert_fails(world.agent().shell("for n in {1..60}; do sleep 200 & done; wait").await, "`sandbox.max_processes`");
    // Address space that is only reserved, as by the JVM, does not count.
    let reserve = "python3 -c 'import mmap, time; m = mmap.mmap(-1, 1 << 30); time.sleep(0.6)'";
    world.agent().shell(&format!("{}; {reserve}", hoard(1))).await.unwrap();
}

#[tokio::test]
async fn a_command_says_whether_it_may_have_changed_files() {
    let cases = [
        ("", "ls; touch $TMPDIR/a", false),
        ("", "echo > a", true),
        ("", "mkdir a", true),
        (BOTH[1], "ls", true),
        ("sandbox.writable = ['../outside']", "touch ../outside/a", true),
    ];
    for (settings, command, expected) in cases {
        let world = World::new(settings);
        let agent = world.agent();
        let output = agent.tools.execute(&ToolCall::new("shell", json!({"command": command})), &agent.context).await;
        assert_eq!(output.has_unlisted_changes, expected, "{command}");
    }
}

#[tokio::test]
async fn build_caches_move_to_the_temp_folder_unless_the_user_provides_for_them() {
    if env::var_os("XDG_CACHE_HOME").is_some() {
        return assert_passes(rerun("shell::build_caches_move").env_remove("XDG_CACHE_HOME"));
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

#[tokio::test]
async fn with_no_namespaces_a_command_is_refused_with_the_setting() {
    if env::var_os("WITHOUT_NAMESPACES").is_none() {
        return without_namespaces("shell::with_no_namespaces");
    }
    let world = World::new("");
    assert_fails(world.agent().shell("touch ran").await, "`enabled = false` under `[sandbox]`");
    assert!(!world.path("ran").exists());
}

#[tokio::test]
async fn a_shell_that_is_planted_in_the_workspace_is_not_used() {
    let mut world = World::new(BOTH[1]);
    if let Some(workspace) = env::var_os("HOST_WORKSPACE") {
        world.paths.workspace = workspace.into();
        return assert_eq!(world.agent().shell("echo real").await.unwrap(), "real\n");
    }
    world.sh("printf '#!/bin/sh\necho planted' > bash; chmod +x bash");
    let path = format!("{}:.:{}", world.path("").display(), env::var("PATH").unwrap());
    let mut host = rerun("shell::a_shell_that_is_planted");
    assert_passes(host.current_dir(world.path("")).env("HOST_WORKSPACE", world.path("")).env("PATH", path));
}

#[tokio::test]
async fn a_child_that_ends_does_not_interrupt_a_call_on_a_file() {
    let globs = r#"touch a; for i in $(seq 200); do sleep 0.00$((i % 9)) & echo ./*; done | sort -u"#;
    assert_eq!(World::new("").agent().shell(&format!("/bin/sh -c '{globs}'")).await.unwrap(), "./a\n");
}

#[tokio::test]
async fn a_fifo_waits_for_its_other_end_and_not_for_one_that_was_killed() {
    let silent_writer = "mkfifo p q; (exec 3> p; cat q) & exec 4< p; echo met > q; wait";
    let killed_reader = "timeout 0.1 cat p; until ! dd if=/dev/null of=p oflag=nonblock 2>&-; do :; done";
    let world = World::new("");
    assert_eq!(world.agent().shell(silent_writer).await.unwrap(), "met\n");
    world.agent().shell(killed_reader).await.unwrap();
}

#[tokio::test]
async fn a_command_has_no_terminal_to_wait_on() {
    if env::var_os("ON_A_TERMINAL").is_none() {
        let script = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
        let mut on_a_terminal = std::process::Command::new("python3");
        on_a_terminal.args(["-c", script]).arg(env::current_exe().unwrap()).arg("a_command_has_no_terminal_to_wait_on");
        return assert_passes(on_a_terminal.env("ON_A_TERMINAL", "1"));
    }
    std::fs::File::open("/dev/tty").unwrap();
    for settings in BOTH {
        let line = json!({"command": "read answer </dev/tty; echo went on", "timeout": 30});
        assert!(World::new(settings).agent().call("shell", line).await.unwrap().ends_with("went on\n"));
    }
}

#[tokio::test]
async fn a_command_gets_the_limit_on_open_files_that_the_host_began_with() {
    if std::env::var_os("WITH_FEW_FILES").is_none() {
        let mut limited = std::process::Command::new("sh");
        limited.args(["-c", r#"ulimit -Sn 100 && exec "$0" shell::a_command_gets_the_limit_on_open_files"#]);
        return crate::world::assert_passes(limited.arg(std::env::current_exe().unwrap()).env("WITH_FEW_FILES", "1"));
    }
    depute_os::raise_file_limit(1000);
    let _more_than_the_limit: Vec<_> = (0..200).map(|_| std::fs::File::open("/dev/null").unwrap()).collect();
    for settings in ["", "sandbox.enabled = false"] {
        let world = World::new(settings);
        assert_eq!(world.agent().shell("cat /dev/null; ulimit -Sn").await.unwrap(), "100\n", "{settings}");
    }
}
