//! One Depute as another's external agent, and so `depute acp` on real pipes.

use std::{fs, sync::Arc};

use depute::{Decision, RunReport, SpawnRequest, Status, config::ExternalSettings};
use depute_testkit::{Answers, World};

use crate::project::{ECHOING_WORKER, Project, WRITING_WORKER, lead_with};

/// Gives a task to the real binary, which works in `project`.
async fn hire(project: &Project, task: &str, approver: Arc<Answers>) -> RunReport {
    let mut world = World::new("");
    world.paths.workspace = project.path("");
    let env = [("DEPUTE_HOME", "../home"), ("HOME", "..")];
    let env = env.map(|(name, path)| (name.to_owned(), project.path(path).display().to_string())).into();
    let settings = ExternalSettings {
        command: env!("CARGO_BIN_EXE_depute").into(),
        args: vec!["acp".into()],
        env,
        writable: vec![project.path("../home")],
        ..Default::default()
    };
    world.settings.external.insert("twin".into(), settings);
    let host = depute_acp::with_external_agents(world.builder()).approver(approver).build().unwrap();
    host.run(SpawnRequest::external("twin", task).explicit()).await.unwrap()
}

#[tokio::test]
async fn one_answer_about_writing_settles_the_inner_deputes_asks_and_its_result_comes_back() {
    for (decision, written) in [(Decision::Once, Some("first\n")), (Decision::Deny, None)] {
        let (project, approver) =
            (Project::new(&(lead_with(&["a"]) + WRITING_WORKER), ""), Answers::after(0, decision));
        let report = hire(&project, "Go", approver.clone()).await;

        assert_eq!((report.status, &*report.output), (Status::Completed, "Lead: wrote a"));
        assert_eq!(fs::read_to_string(project.path("a-1")).ok().as_deref(), written);
        assert_eq!(approver.asked().iter().map(|request| &request.call.name).collect::<Vec<_>>(), ["write"]);
    }
}

#[tokio::test]
async fn an_untrusted_settings_file_is_an_error_until_it_is_trusted() {
    let (project, approver) =
        (Project::new(&(lead_with(&["a"]) + ECHOING_WORKER), ""), Answers::after(0, Decision::Once));
    fs::write(project.path("depute.toml"), "model = 'stub/worker'").unwrap();
    let error = hire(&project, "Go", approver.clone()).await.error.unwrap();
    assert!(error.contains("depute.toml is not trusted"), "{error}");

    project.run(&["trust"], "");
    assert_eq!(&*hire(&project, "Go", approver).await.output, "did Go");
}

#[test]
fn the_command_starts_the_external_agents_of_its_settings() {
    let script = lead_with(&["a"]) + ECHOING_WORKER;
    let twins_home = Project::new(&script, "");
    let (command, home) = (env!("CARGO_BIN_EXE_depute"), twins_home.path("../home"));
    let twin = format!("command = '{command}'\nargs = ['acp']\nenv.DEPUTE_HOME = {home:?}\nwritable = [{home:?}]");
    let project = Project::new(&script, &format!("[external.twin]\n{twin}"));
    let ran = project.run(&["chat"], "/subagent spawn twin Go\n");
    assert!(ran.out.contains("Lead: did a"), "{}{}", ran.out, ran.err);
}
