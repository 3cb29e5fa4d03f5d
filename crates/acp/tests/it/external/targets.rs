//! An external agent is a target like any other.

use depute::{Status, orchestration::Plan, turn::RefusalReason};
use depute_testkit::{call, calls, delegate, say, turns};
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_lead_delegates_to_it_through_the_gate() {
    let world = playing("agents.max_spawns = 1", DONE);
    world.lead(turns([calls([delegate("guest", "One"), delegate("guest", "Two")]), say("ok")]));
    let report = host(world.builder()).run("go").await.unwrap();
    assert_eq!(world.models.last("lead").delegations(0)[0]["result"], "Done.");
    assert_eq!((report.refusals[0].reason, prompts(&world).len()), (RefusalReason::SpawnLimit, 1));
}

#[tokio::test]
async fn a_plan_gives_it_each_item() {
    let world = playing("", DONE);
    let plan = Plan::parse("[[task]]\nid = 'a'\nagent = 'guest'\neach = ['x', 'y']\ntask = 'Do {{item}}'", "plan");
    assert!(host(world.builder()).run(plan.unwrap()).await.unwrap().is_flawless());
    let mut prompts = prompts(&world);
    prompts.sort();
    assert_eq!(prompts, ["Do x", "Do y"]);
}

#[tokio::test]
async fn a_definition_adds_instructions_and_can_narrow_what_it_may_do() {
    let world = playing(MAY_WRITE, &format!("touch a; {DONE}"));
    world.put(".depute/agents/critic.md", "---\ndescription: Reads.\nexternal: guest\ntools: [read]\n---\nBe brief.");
    assert!(host(world.builder()).run(SpawnRequest::new("critic", "Help")).await.unwrap().is_flawless());
    assert_eq!((prompts(&world), world.content("a")), (vec!["Be brief.\n\nHelp".to_owned()], None));
}

#[tokio::test]
async fn a_definition_that_cannot_work_is_withheld_with_the_cause() {
    for (header, cause) in
        [("external: gest", "no external agent `gest`"), ("external: guest\nmodel: fake/a", "`model`")]
    {
        let world = playing("", DONE);
        world.put(".depute/agents/critic.md", &format!("---\ndescription: Reads.\n{header}\n---\n"));
        let host = host(world.builder());
        assert!(
            host.find("critic").is_err() && host.diagnostics()[0].message.contains(cause),
            "{:?}",
            host.diagnostics()
        );
    }
}

#[tokio::test]
async fn two_race_in_worktrees_and_only_the_winners_work_is_applied() {
    let mut world = playing(MAY_WRITE, "touch lost; receive; stop cancelled");
    add_agent(&mut world, "rival", &format!("touch won; {DONE}"));
    make_repository(&world);
    let race = verified("best_of = ['guest', 'rival']\ncheck = 'test -e won'\napply = true");
    let report = host(world.builder()).run(race).await.unwrap();
    let statuses: Vec<_> = report.delegations.iter().map(|record| record.status).collect();
    assert_eq!(statuses, [Status::Cancelled, Status::Completed]);
    assert_eq!((world.content("won").is_some(), world.content("lost")), (true, None));
}

#[tokio::test]
async fn its_last_attempt_can_go_to_a_model_which_has_the_history() {
    let world = playing(MAY_WRITE, DONE);
    let write = call("write_file", json!({"path": "fixed", "content": ""}));
    world.models.set("strong", turns([say("unused"), calls([write]), say("Fixed.")]));
    let escalating = verified("check = 'test -e fixed'\nattempts = 2\nescalate_to = 'fake/strong'");
    let report = host(world.builder()).run(escalating).await.unwrap();
    assert_eq!((report.status, &*report.output), (Status::Completed, "Fixed."));
    assert!(world.models.last("strong").mentions("Done."));
}
