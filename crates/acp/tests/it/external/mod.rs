//! An external agent, played by a shell script.

mod confinement;
mod sessions;
mod spending;
mod targets;
mod turns;

use std::{fs, path::PathBuf, process::Command};

use depute::{
    EventKind, Host, HostBuilder, RunReport, SpawnRequest,
    config::{ExternalSettings, Verification, parse_toml},
};
use depute_acp::with_external_agents;
use depute_testkit::World;
use serde_json::Value;

const CALL: &str = r#"update '"sessionUpdate":"tool_call","toolCallId":"c","title":"Edit a","rawInput":{"n":1}'"#;
const DONE: &str = "say Done.; stop end_turn";
const MAY_WRITE: &str = "permissions.allow = ['write', 'shell']";

/// A world with these settings, and the external agent `guest`, which follows `script` once it is prompted.
fn playing(settings: &str, script: &str) -> World {
    let mut world = World::new(settings);
    add_agent(&mut world, "guest", script);
    world
}

fn add_agent(world: &mut World, name: &str, script: &str) {
    let state = state_of(world, name);
    let program = state.join("agent.sh");
    fs::create_dir(&state).unwrap();
    fs::write(&program, format!("{}\n{script}", include_str!("agent.sh"))).unwrap();
    let settings = ExternalSettings {
        command: "sh".into(),
        args: vec![program.display().to_string()],
        env: [("STATE".into(), state.display().to_string())].into(),
        description: Some("Helps.".into()),
        writable: vec![state],
        ..Default::default()
    };
    world.settings.external.insert(name.into(), settings);
}

fn state_of(world: &World, name: &str) -> PathBuf {
    world.paths.workspace.with_file_name(name)
}

fn guest(world: &mut World) -> &mut ExternalSettings {
    world.settings.external.get_mut("guest").unwrap()
}

fn task() -> SpawnRequest {
    SpawnRequest::new("guest", "Help").explicit()
}

/// The task, with these keys of a check, as a person would give them.
fn verified(keys: &str) -> SpawnRequest {
    task().verified_by(parse_toml::<Verification>(keys, "test").unwrap()).granted()
}

fn host(builder: HostBuilder) -> Host {
    with_external_agents(builder).build().unwrap()
}

async fn run(world: &World) -> RunReport {
    host(world.builder()).run(task()).await.unwrap()
}

/// Interrupts the task at the agent's first call.
async fn interrupted(world: &World) -> RunReport {
    let launch = host(world.builder()).prepare(task()).await.unwrap();
    let run = launch.run().clone();
    let mut events = run.subscribe();
    let interrupt = async {
        while !matches!(events.next().await.unwrap().kind, EventKind::Calling { .. }) {}
        run.interrupt();
    };
    tokio::join!(launch.complete(), interrupt).0.unwrap()
}

/// Every message that `guest` has got, in all its processes.
fn received(world: &World) -> Vec<Value> {
    let log = fs::read_to_string(state_of(world, "guest").join("received")).unwrap_or_default();
    log.lines().filter(|line| !line.is_empty()).map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The parameters of each request of this method.
fn requests(world: &World, method: &str) -> Vec<Value> {
    received(world).into_iter().filter(|it| it["method"] == method).map(|mut it| it["params"].take()).collect()
}

fn prompts(world: &World) -> Vec<String> {
    requests(world, "session/prompt").iter().map(|it| it["prompt"][0]["text"].as_str().unwrap().to_owned()).collect()
}

fn make_repository(world: &World) {
    let script = "git init -q && git -c user.name=T -c user.email=t@example.com commit -qm Start --allow-empty";
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).current_dir(&world.paths.workspace).env("GIT_CONFIG_GLOBAL", "/dev/null");
    assert!(shell.status().unwrap().success());
}
