//! The operating system, the rules and the hooks hold an external agent to what it was granted.

use depute::{Decision, Job, Status};
use depute_testkit::Answers;

use super::*;

/// Says the name of each of these files that it could write.
fn tries_to_write(paths: &str) -> String {
    format!(r#"say Wrote:; for path in {paths}; do (echo x > "$path") && say " ${{path##*/}}"; done; stop end_turn"#)
}

#[tokio::test]
async fn it_writes_only_where_it_was_granted_that() {
    for (settings, wrote) in [
        ("", "Wrote:"),
        ("permissions = { allow = ['write', 'shell'], mode = 'plan' }", "Wrote:"),
        (MAY_WRITE, "Wrote: a b"),
        ("permissions.allow = ['write(docs/**)']", "Wrote: b"),
        ("permissions = { allow = ['write'], deny = ['write(docs/**)'] }", "Wrote: a"),
    ] {
        let world = playing(settings, &tries_to_write("a docs/b .git/config .depute/agents/c.md"));
        world.put("docs/b", "").put(".depute/agents/.keep", "");
        make_repository(&world);
        assert_eq!(&*run(&world).await.output, wrote, "{settings}");
        assert_eq!(world.content("a").is_some(), wrote.contains(" a"), "{settings}");
    }
}

#[tokio::test]
async fn it_reads_no_secret_and_no_denied_file() {
    let world = playing("permissions.deny = ['read(private)']", r#"say "$(cat open private .env)"; stop end_turn"#);
    world.put("open", "OPEN").put("private", "PRIVATE").put(".env", "SECRET");
    let output = run(&world).await.output;
    assert!(output.starts_with("OPEN") && !output.contains("PRIVATE") && !output.contains("SECRET"), "{output}");
}

#[tokio::test]
async fn it_keeps_its_sessions_but_cannot_change_what_it_would_later_obey() {
    let world = playing("", &tries_to_write("$STATE/session $STATE/settings.json $STATE/AGENTS.md"));
    let state = state_of(&world, "guest");
    fs::write(state.join("settings.json"), "{}").unwrap();
    assert_eq!(&*run(&world).await.output, "Wrote: session");
    assert_eq!(fs::read_to_string(state.join("settings.json")).unwrap(), "{}");
    assert!(!state.join("AGENTS.md").exists());
}

#[tokio::test]
async fn a_state_folder_cannot_open_the_workspace_or_deputes_own() {
    let mut world = playing("", DONE);
    for folder in [world.paths.workspace.clone(), world.paths.home.clone(), world.paths.home.join("worktrees")] {
        guest(&mut world).writable = vec![folder];
        assert!(run(&world).await.error.unwrap().contains("its `writable` folder"));
    }
}

#[tokio::test]
async fn where_writing_needs_approval_it_is_asked_for_once_and_a_no_leaves_reading() {
    for (decision, wrote) in [(Decision::Once, "Wrote: a b"), (Decision::Deny, "Wrote:")] {
        let (world, approver) = (playing("", &tries_to_write("a b")), Answers::after(0, decision));
        let report = host(world.builder().approver(approver.clone())).run(task()).await.unwrap();
        assert_eq!((&*report.output, approver.asked().len()), (wrote, 1));
    }
}

#[tokio::test]
async fn the_question_about_writing_parks_before_the_program_starts() {
    let world = playing("", &tries_to_write("a"));
    let host = host(world.builder().park_approvals());
    let parked = host.run(task()).await.unwrap();
    assert_eq!((parked.status, received(&world).len()), (Status::AwaitingApproval, 0));

    host.decide(&parked.questions[0].id.to_string(), Decision::Once).await.unwrap();
    assert_eq!(&*host.run(Job::Resume(None)).await.unwrap().output, "Wrote: a");
}

#[tokio::test]
async fn what_it_asks_about_is_judged_by_the_rules_and_hooks_of_deputes_own_tools() {
    let settings = r#"
        permissions = { allow = ['write', 'shell'], deny = ['shell(mkdir *)'] }
        hooks.guard = { on = 'before_call', command = 'if grep -q curl; then exit 2; fi' }
    "#;
    let script = r#"
        for command in "touch a" "mkdir b" "curl c"; do
            may execute '"rawInput":{"command":"'"$command"'"}' && allowed="$allowed[$command]"
        done
        for path in "$PWD/a" /elsewhere; do
            may edit '"locations":[{"path":"'"$path"'"}]' && allowed="$allowed[${path##*/}]"
        done
        may switch_mode '"rawInput":{}' && allowed="$allowed[mode]"
        say "$allowed"; stop end_turn
    "#;
    assert_eq!(&*run(&playing(settings, script)).await.output, "[touch a][a]");
}

#[tokio::test]
async fn it_is_put_in_the_mode_that_fits_or_that_the_settings_name() {
    let modes = ["auto", "default", "plan", "careful"].map(|id| format!(r#"{{"id":"{id}","name":""}}"#)).join(",");
    for (settings, read_mode, write_mode, mode) in [
        ("", None, Some("careful"), "plan"),
        ("", Some("careful"), None, "careful"),
        (MAY_WRITE, Some("careful"), None, "default"),
        (MAY_WRITE, None, Some("careful"), "careful"),
    ] {
        let mut world = playing(settings, DONE);
        let agent = guest(&mut world);
        agent.env.insert("MODES".into(), format!(r#","modes":{{"currentModeId":"auto","availableModes":[{modes}]}}"#));
        agent.read_mode = read_mode.map(Into::into);
        agent.write_mode = write_mode.map(Into::into);
        run(&world).await;
        assert_eq!(requests(&world, "session/set_mode")[0]["modeId"], mode);
    }
}

#[tokio::test]
async fn it_can_make_the_folder_that_it_was_granted() {
    let world =
        playing("permissions.allow = ['write(src/**)']", &format!("mkdir other; mkdir src; touch src/a; {DONE}"));
    run(&world).await;
    assert!(world.content("src/a").is_some() && !world.paths.workspace.join("other").exists());
}

#[tokio::test]
async fn it_sees_what_its_settings_lead_to_in_the_home_folder_and_nothing_beside() {
    let script = r#"say "$(cat $STATE/AGENTS.md $STATE/planted $USER_HOME/guard.sh $USER_HOME/diary)"; stop end_turn"#;
    let mut world = playing("", script);
    let (state, home) = (state_of(&world, "guest"), state_of(&world, "user"));
    fs::create_dir(&home).unwrap();
    for (name, text) in [("linked.md", "LINKED"), ("guard.sh", "GUARD"), ("diary", "DIARY")] {
        fs::write(home.join(name), text).unwrap();
    }
    fs::write(state.join("settings.json"), r#"{"hook": "sh ~/guard.sh"}"#).unwrap();
    std::os::unix::fs::symlink(home.join("linked.md"), state.join("AGENTS.md")).unwrap();
    std::os::unix::fs::symlink(home.join("diary"), state.join("planted")).unwrap();
    guest(&mut world).env.insert("USER_HOME".into(), home.display().to_string());
    world.paths.user_home = Some(home);
    assert_eq!(&*run(&world).await.output, "LINKEDGUARD");
}
