//! Crashes, draining, and what the server does by the clock.

use std::{fs, process::Command, time::Duration};

use depute::subagent::Owners;
use serde_json::json;

use crate::{
    approvals::{reply, write},
    client::{Events, answer, id, message, message_with, remark, state},
    model::{call, delegate},
    site::{Server, Site, TENANTS, eventually, serve},
};

#[tokio::test]
async fn after_a_crash_live_and_queued_tasks_go_on_by_themselves_and_a_parked_one_still_waits() {
    let (site, server, acme) = serve("tenants.acme.max_runs = 1").await;
    let parked = acme.say(&write("a.txt")).await;
    let prompt = delegate("worker", "hold on");
    let live = acme.submit(&prompt).await;
    site.model.until_asked("hold on").await;
    let queued = acme.submit("queued").await;

    server.kill().await;
    site.model.release("on");
    let server = site.start().await;

    let acme = server.client("acme");
    assert!(answer(&acme.until(&live, "COMPLETED").await).contains("Held on"));
    assert_eq!(answer(&acme.until(&queued, "COMPLETED").await), "queued");
    assert_eq!((site.model.count(&prompt), acme.task(&id(&parked)).await), (1, parked.clone()));
    assert_eq!(state(&acme.send(reply(&parked, "approve")).await), "COMPLETED");
}

#[tokio::test]
async fn a_run_that_another_process_holds_is_waited_for() {
    let (site, _server, acme) = serve("").await;
    let parked = acme.say(&write("a.txt")).await;
    let lease = site.journal().claim(id(&parked).parse().unwrap()).await.unwrap();

    let approval = json!({"message": reply(&parked, "approve"), "configuration": {"returnImmediately": true}});
    acme.rpc("SendMessage", approval).await;
    acme.say("meanwhile").await;

    assert_eq!((state(&acme.task(&id(&parked)).await), site.read("acme/a.txt")), ("WORKING", None));
    drop(lease);
    acme.until(&id(&parked), "COMPLETED").await;
}

#[tokio::test]
async fn a_task_whose_workspace_has_changed_fails_and_writes_in_neither() {
    let (site, server, acme) = serve("").await;
    let parked = acme.say(&write("a.txt")).await;
    server.kill().await;
    site.write("moved/notes.md", "");
    site.configure(&TENANTS.replace("'acme'", "'moved'"));
    let server = site.start().await;

    let task = server.client("acme").send(reply(&parked, "approve")).await;

    assert!(state(&task) == "FAILED" && remark(&task).contains("belongs to"), "{task}");
    assert!(!site.is_named_in(&task), "{task}");
    assert_eq!((site.read("acme/a.txt"), site.read("moved/a.txt"), site.unfinished_runs().await), (None, None, 0));
}

/// So it is for a run that moves to a worker with another `$DEPUTE_HOME`.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_task_whose_worktree_is_gone_fails_and_does_not_go_on_in_the_workspace() {
    let site = Site::new("permissions = { allow = ['write'], ask = ['shell'] }").await;
    let header = "name: apart\ndescription: Works apart.\ntools: [read, write, shell]\nisolation: worktree";
    site.write(".depute/agents/apart.md", &format!("---\n{header}\n---\nWork."));
    assert!(Command::new("git").args(["init", "--quiet"]).arg(site.path("acme")).status().unwrap().success());
    let server = site.start().await;
    let prompt = format!("{}\n{}", write("a.txt"), call("shell", json!({"command": "cp a.txt b.txt; touch c.txt"})));
    let parked = server.client("acme").send(message_with(&prompt, "metadata", json!({"agent": "apart"}))).await;
    server.kill().await;
    fs::rename(site.home().join("worktrees"), site.home().join("elsewhere")).unwrap();
    let server = site.start().await;

    let task = server.client("acme").send(reply(&parked, "approve")).await;

    assert!(state(&task) == "FAILED" && remark(&task).contains("is gone"), "{task}");
    assert!(remark(&task).contains("<data>/worktrees/") && !site.is_named_in(&task), "{task}");
    let acme = server.client("acme");
    let report = acme.get(&format!("/runs/{}/report", id(&task))).await;
    let events = Events::of(acme.open(&format!("/runs/{}/events", id(&task))).await).rest().await;
    let finished = events.iter().rfind(|event| event["event"] == "finished").unwrap();
    for record in [&report, &report["delegations"][0], &finished["record"]] {
        assert_eq!(record["error"], remark(&task), "{record}");
    }
    assert_eq!(site.read("acme/c.txt"), None);
}

#[tokio::test]
async fn sigterm_lets_a_request_finish_and_repeats_none() {
    let (site, server, acme) = serve("").await;
    let (whole, half) = (message("hold whole"), message(&delegate("worker", "hold half")));
    let waiting = [&whole, &half].map(|sent| {
        let (acme, sent) = (acme.clone(), sent.clone());
        tokio::spawn(async move { acme.send(sent).await })
    });
    site.model.until_asked("hold whole").await;
    site.model.until_asked("hold half").await;

    server.terminate();
    eventually(async || acme.get("/health").await["status"] == "draining").await;
    let late = acme.submit("late").await;
    site.model.release("whole");
    site.model.release("half");

    let [whole_task, half_task] = waiting;
    assert_eq!(answer(&whole_task.await.unwrap()), "Held whole");
    assert_eq!(state(&half_task.await.unwrap()), "WORKING");
    assert_eq!((server.exit_code().await, site.model.count("late")), (Some(0), 0));
    let server = site.start().await;
    assert!(answer(&server.client("acme").send(half).await).contains("Held half"));
    server.client("acme").until(&late, "COMPLETED").await;
    assert_eq!(site.model.count("hold half"), 1);
}

#[tokio::test]
async fn a_request_that_outlasts_the_grace_is_given_up() {
    let site = Site::new("").await;
    let server = Server::start(site.command().args(["--grace", "10ms"])).await;
    server.client("acme").submit("hold on").await;
    site.model.until_asked("hold on").await;

    server.terminate();

    assert_eq!((server.exit_code().await, site.unfinished_runs().await), (Some(0), 1));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn under_kills_at_random_moments_every_task_ends_and_no_command_runs_twice() {
    let site = Site::new("permissions.ask = ['shell']").await;
    let mut random = fastrand::Rng::with_seed(20);
    let command = |number| call("shell", json!({"command": format!("echo {number} >> log.txt")}));
    let messages: Vec<_> = (0..12).map(|number| message(&delegate("worker", &command(number)))).collect();
    let converse = async |server: &Server| {
        let acme = server.client("acme");
        let one = async |sent| {
            let task = acme.send(Clone::clone(sent)).await;
            if state(&task) == "INPUT_REQUIRED" { acme.send(reply(&task, "approve")).await } else { task }
        };
        futures_util::future::join_all(messages.iter().map(one)).await
    };
    for round in 0..16 {
        let server = site.start().await;
        let _ = tokio::time::timeout(Duration::from_millis(random.u64(..20 + 15 * round)), converse(&server)).await;
        server.kill().await;
    }

    let tasks = converse(&site.start().await).await;

    let log = site.read("acme/log.txt").unwrap_or_default();
    for (number, task) in tasks.iter().enumerate() {
        let times = log.lines().filter(|line| *line == number.to_string()).count();
        // A command that a kill cut short is not run again, and its agent is told so.
        let is_in_doubt = answer(task).contains(&depute::turn::engine::IN_DOUBT[..20]);
        assert!(times == 1 || (times == 0 && is_in_doubt), "{times} times: {task}");
    }
    assert_eq!(site.unfinished_runs().await, 0);
}

#[tokio::test]
async fn a_schedule_fires_as_its_tenants_tasks_and_no_job_overlaps_itself() {
    let site = Site::new("tenants.bolt.schedule = 'jobs.toml'").await;
    let job = |id, task| format!("[[job]]\nid = '{id}'\ncron = '* * * * * *'\nagent = 'worker'\ntask = '{task}'\n");
    site.write("jobs.toml", &(job("quick", "tick") + &job("slow", "hold on")));
    let server = site.start().await;
    let bolt = server.client("bolt");

    let done = "/tasks?contextId=schedule:quick&status=TASK_STATE_COMPLETED";
    eventually(async || bolt.get(done).await["totalSize"].as_u64() >= Some(3)).await;

    assert_eq!(bolt.get("/tasks?contextId=schedule:slow").await["totalSize"], 1);
    assert_eq!(server.client("acme").get("/tasks").await["totalSize"], 0);
}

#[tokio::test]
async fn a_task_is_forgotten_after_the_journals_keep_unless_it_is_unfinished() {
    let (site, server, acme) = serve("journal.keep = '1ms'").await;
    let (ended, parked) = (acme.say("hi").await, acme.say(&write("a.txt")).await);
    server.kill().await;

    let server = site.start().await;

    let acme = server.client("acme");
    eventually(async || acme.open(&format!("/tasks/{}", id(&ended))).await.status() == 404).await;
    assert_eq!(acme.task(&id(&parked)).await, parked);
    assert_eq!(answer(&acme.send(message_with("recall", "contextId", &ended["contextId"])).await), "recall");
}
