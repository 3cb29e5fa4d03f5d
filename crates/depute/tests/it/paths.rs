//! Every way to start a sub-agent, against every mode.

use std::sync::Arc;

use depute::{
    Host, Job, Prompt, Reply, Session,
    SpawnOrigin::{self, Autonomous, Explicit},
    SpawnRequest, Timing, async_trait,
    config::DelegationMode,
    front_end::SlashCommand,
    orchestration::{Plan, Schedule},
    subagent::{Worker, WorkerTask},
    turn::Stop,
};
use depute_testkit::{World, call, calls, delegate, say, subagent, turns};
use serde_json::json;

#[derive(Clone, Copy, Debug)]
enum Path {
    ModelCall,
    Handoff,
    /// What `depute mcp` serves its client with.
    HostsOwnLoop,
    SendFromOwnLoop,
    Plan,
    Schedule,
    ManagerSpawn,
    ManagerSend,
    SpawnCommand,
    ResumeCommand,
    /// What `depute chat` and `depute acp` serve a person with.
    Slash(&'static str),
}

const PATHS: [(Path, SpawnOrigin); 14] = [
    (Path::ModelCall, Autonomous),
    (Path::Handoff, Autonomous),
    (Path::HostsOwnLoop, Autonomous),
    (Path::SendFromOwnLoop, Autonomous),
    (Path::Plan, Autonomous),
    (Path::Schedule, Autonomous),
    (Path::ManagerSpawn, Autonomous),
    (Path::ManagerSend, Autonomous),
    (Path::SpawnCommand, Explicit),
    (Path::ResumeCommand, Explicit),
    (Path::Slash("/agent spawn worker go"), Explicit),
    (Path::Slash("/agent resume ID go"), Explicit),
    (Path::Slash("/agent send ID go"), Explicit),
    (Path::Slash("/subagent spawn outsider go"), Explicit),
];

/// Leaves a file, so that its start shows.
struct Outsider;

#[async_trait]
impl Worker for Outsider {
    async fn run(&self, task: WorkerTask) -> Result<String, Stop> {
        std::fs::write(task.folder.join("outsider"), "").map(|()| "ok".into()).map_err(Stop::failed)
    }
}

async fn slash(host: &Host, line: &str) -> String {
    match Session::new(host.clone(), None).command(SlashCommand::parse(line).unwrap().unwrap()).await.unwrap() {
        Reply::Text(text) => text,
        Reply::Launch(launch) => launch.complete().await.unwrap().output.to_string(),
    }
}

/// `earlier` is a worker that has finished.
async fn take(path: Path, host: &Host, earlier: &str) {
    let (manager, spawn) = (host.manager(), SpawnRequest::new("worker", "go"));
    let run = async |job: Job| drop(host.run(job).await.unwrap());
    match path {
        Path::ModelCall => run("go".into()).await,
        Path::Handoff => run(Prompt { agent: Some("triage".into()), .."go".into() }.into()).await,
        Path::HostsOwnLoop => {
            let launch = host.prepare(Job::Open("a client".into())).await.unwrap();
            let was_refused = launch.run().handle_calls(&[delegate("worker", "go")]).await[0].is_error;
            assert_eq!(launch.run().tool_specs().is_empty(), was_refused);
        }
        Path::SendFromOwnLoop => {
            let (run, _) = manager.run_of(earlier, manager.defaults().clone()).await.unwrap();
            run.handle_calls(&[subagent("send", &json!({"id": earlier}), Some("go"))]).await;
            run.finish().await;
        }
        Path::Plan => {
            run(Plan::parse("task = [{ id = 'a', agent = 'worker', task = 'go' }]", "").unwrap().into()).await
        }
        Path::Schedule => {
            let jobs = Schedule::parse("job = [{ id = 'a', cron = '0 0 * * *', agent = 'worker', task = 'go' }]", "");
            host.keep_schedule(&jobs.unwrap(), Timing::Once, |_, _| {}).await.unwrap();
        }
        Path::ManagerSpawn | Path::ManagerSend => {
            let is_spawn = matches!(path, Path::ManagerSpawn);
            if let Ok(agent) = if is_spawn { manager.spawn(spawn).await } else { manager.send(earlier, "go").await } {
                agent.wait().await;
            }
        }
        Path::SpawnCommand => run(spawn.explicit().into()).await,
        Path::ResumeCommand => run(Job::ResumeAgent { id: earlier.into(), prompt: None, origin: Explicit }).await,
        Path::Slash(line) => drop(slash(host, &line.replace("ID", earlier)).await),
    }
}

#[tokio::test]
async fn a_refused_path_sends_no_request_and_looking_always_works() {
    let modes = DelegationMode::ALL.iter().flat_map(|&mode| [(mode, true), (mode, false)]);
    for ((mode, enabled), (path, origin)) in modes.flat_map(|mode| PATHS.map(|path| (mode, path))) {
        let mut world = World::new("");
        let hand_off = call("__handoff_to", json!({"target_agent_id": "worker"}));
        world.lead(turns([calls([delegate("worker", "go")]), say("done")])).agent("worker", "", say("ok"));
        world.agent("triage", "can_handoff_to: [worker]", turns([calls([hand_off]), say("kept")]));
        let earlier = world.run(SpawnRequest::new("worker", "go")).await.delegations[0].id.to_string();
        (world.settings.agents.delegation_mode, world.settings.agents.enabled) = (mode, enabled);
        let host = world.builder().worker("outsider", Arc::new(Outsider)).build().unwrap();

        take(path, &host, &earlier).await;

        let started = world.models.asked("worker").len() - 1 + usize::from(world.content("outsider").is_some());
        let admitted = matches!(
            (enabled, mode, origin),
            (true, DelegationMode::Proactive, _) | (true, DelegationMode::ExplicitRequestOnly, Explicit)
        );
        assert_eq!(started, usize::from(admitted), "{path:?} under {mode}, enabled: {enabled}");
        for line in ["/agent list", "/agent show worker", &format!("/agent status {earlier}")] {
            assert!(slash(&host, line).await.contains("worker"), "{line} under {mode}");
        }
    }
}
