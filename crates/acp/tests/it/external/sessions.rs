//! A check's feedback, `send` and `resume` continue the agent's own session, in a new process.

use depute::{Job, Status};

use super::*;

const COUNTS_TURNS: &str = "echo $turn > turn; say Turn$turn; stop end_turn";
const SECOND_TURN_PASSES: &str = "check = 'grep -q 2 turn || { echo NOT-$((40 + 2)); exit 1; }'";
const CANNOT_RESUME: &str = r#""loadSession":false"#;

#[tokio::test]
async fn a_failed_check_continues_the_session_by_resuming_or_loading_it() {
    for (can, method) in [("", "session/resume"), (r#""loadSession":true"#, "session/load")] {
        let mut world = playing(MAY_WRITE, COUNTS_TURNS);
        guest(&mut world).env.insert("CAN".into(), can.into());
        let report = host(world.builder()).run(verified(SECOND_TURN_PASSES)).await.unwrap();

        assert_eq!((&*report.output, report.delegations[0].check.as_ref().unwrap().attempts), ("Turn2", 2));
        assert_eq!(
            (requests(&world, "session/new").len(), &requests(&world, method)[0]["sessionId"]),
            (1, &"s".into())
        );
        let feedback = &prompts(&world)[1];
        assert!(feedback.contains("NOT-42") && !feedback.contains("Help"), "{feedback}");
    }
}

#[tokio::test]
async fn an_agent_that_keeps_no_sessions_is_told_all_that_was_said() {
    let mut world = playing(MAY_WRITE, COUNTS_TURNS);
    guest(&mut world).env.insert("CAN".into(), CANNOT_RESUME.into());
    assert!(host(world.builder()).run(verified(SECOND_TURN_PASSES)).await.unwrap().is_flawless());
    assert!(["Help", "Turn1", "NOT-42"].iter().all(|part| prompts(&world)[1].contains(part)));
}

#[tokio::test]
async fn a_message_from_a_later_host_continues_the_session() {
    let world = playing(MAY_WRITE, COUNTS_TURNS);
    let id = run(&world).await.delegations[0].id.to_string();
    let record = host(world.builder()).manager().send(&id, "More").await.unwrap().wait().await;
    assert_eq!((&*record.result, prompts(&world)), ("Turn2", vec!["Help".to_owned(), "More".to_owned()]));
}

fn hangs_in_its_first_turn() -> World {
    playing(MAY_WRITE, &format!("[ $turn = 1 ] && {CALL} && receive && stop cancelled && exit; {DONE}"))
}

#[tokio::test]
async fn an_interrupted_turn_goes_on_in_its_session_and_is_told_so() {
    let world = hangs_in_its_first_turn();
    assert_eq!(interrupted(&world).await.status, Status::Interrupted);
    let resumed = host(world.builder()).run(Job::Resume(None)).await.unwrap();
    assert_eq!((&*resumed.output, resumed.delegations[0].tool_calls), ("Done.", 1));
    assert!(prompts(&world)[1].starts_with("You were interrupted") && requests(&world, "session/new").len() == 1);
}

#[tokio::test]
async fn an_interrupted_turn_whose_session_is_lost_is_repeated_only_on_request() {
    let mut world = hangs_in_its_first_turn();
    guest(&mut world).env.insert("CAN".into(), CANNOT_RESUME.into());
    interrupted(&world).await;

    let resumed = host(world.builder()).run(Job::Resume(None)).await.unwrap();
    assert!(resumed.error.unwrap().contains("--retry") && prompts(&world).len() == 1);
    assert_eq!(&*host(world.builder()).run(Job::Retry(None)).await.unwrap().output, "Done.");
}
