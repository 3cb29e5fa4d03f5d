//! What is piped to `run` and `agent spawn`, and `--attach`.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    process::Child,
};

use crate::project::{ECHOING_WORKER, Project, exit_code, shell};

const ECHOING_LEAD: &str = "[[lead]]\ntext = '{{task}}'\n";
/// One pixel.
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

/// Reads its stderr up to a line with `text`, and returns the rest.
fn hears(child: &mut Child, text: &str) -> impl Iterator<Item = String> + use<> {
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains(text)), "it never said `{text}`");
    lines
}

#[test]
fn piped_text_and_attached_texts_follow_the_prompt_in_any_encoding() {
    let project = Project::new(&format!("{ECHOING_LEAD}{ECHOING_WORKER}"), "");
    fs::write(project.path("notes.txt"), b"\xff\xfeN\0\xe9\0").unwrap();
    for command in [&["run"][..], &["agent", "spawn", "worker"]] {
        let ran = project
            .run_on_bytes(&[command, &["--attach", "notes.txt", "Review."]].concat(), b"\xef\xbb\xbf-a\n+\xe9\n");
        let expected = "Review.\n\n<input from=\"notes.txt\">\nNé\n</input>\n\n\
                        <input from=\"standard input\">\n-a\n+\u{fffd}\n</input>\n";
        assert!(ran.out.ends_with(expected), "{}{}", ran.out, ran.err);
    }
    assert_eq!(project.run(&["run", "Alone."], "").out, "Alone.\n");
    assert_eq!(project.run(&["run", "-"], "Alone.").out, "Alone.\n");
}

#[test]
fn an_image_is_known_by_its_content_and_stored_with_the_prompt() {
    let project = Project::new(&format!("{ECHOING_LEAD}{ECHOING_WORKER}"), "");
    fs::write(project.path("picture.txt"), GIF).unwrap();
    for (arguments, piped) in
        [(&["run", "--attach", "picture.txt", "Look."][..], &b""[..]), (&["agent", "spawn", "worker", "Look."], GIF)]
    {
        project.run_on_bytes(arguments, piped);
        assert_eq!(project.json(&["log"]).to_string().matches("image/png").count(), 2, "{arguments:?}");
    }
}

#[test]
fn an_attachment_that_no_model_could_read_stops_the_command_before_its_run() {
    let project = Project::new(ECHOING_LEAD, "");
    fs::write(project.path("program"), b"\x7fELF\0").unwrap();
    fs::write(project.path("cut.pdf"), b"%PDF-1.4\n").unwrap();
    fs::File::create(project.path("huge")).unwrap().set_len(33 << 20).unwrap();
    for (file, cause) in [
        ("missing", "No such"),
        (".", "directory"),
        ("program", "not a text"),
        ("cut.pdf", "broken"),
        ("huge", "32 MiB"),
    ] {
        let ran = project.run(&["run", "--attach", file, "Look."], "");
        assert!(ran.code == Some(2) && ran.err.contains(file) && ran.err.contains(cause), "{}", ran.err);
    }
    assert_eq!(project.run(&["run", "--attach", "-", "-"], "").code, Some(2));
    assert_eq!(project.json(&["runs"]), serde_json::json!([]));
}

#[test]
fn a_pipe_that_stays_silent_does_not_hang_the_run() {
    let project = Project::new(ECHOING_LEAD, "");
    let mut child = project.start_with_input(&["run", "Go."]);
    let _rest = hears(&mut child, "standard input was silent");
    let _still_open = child.stdin.take();
    assert_eq!(exit_code(&mut child), Some(0));
}

#[test]
fn a_producer_that_has_begun_is_waited_for() {
    let project = Project::new(ECHOING_LEAD, "");
    let mut child = project.start_with_input(&["run", "Go."]);
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(b"first ").unwrap();
    let _rest = hears(&mut child, "waiting for the rest");
    pipe.write_all(b"second").unwrap();
    drop(pipe);
    let mut out = String::new();
    child.stdout.take().unwrap().read_to_string(&mut out).unwrap();
    assert!(out.contains("first second") && exit_code(&mut child) == Some(0), "{out}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_pipeline_is_waited_for_however_late_it_begins() {
    let project = Project::new(ECHOING_LEAD, "");
    let terminal = project.terminal("(until test -e go; do sleep 0.1; done >log; echo 2 failed) | depute run Why");
    terminal.sees("waiting for the rest");
    fs::write(project.path("go"), "").unwrap();
    terminal.sees("2 failed");
    terminal.sees("exit=0");
}

#[test]
fn text_that_comes_too_late_fails_the_command() {
    let wait = shell("until test -e go; do sleep 0.1; done");
    let project = Project::new(&format!("lead = [{{ calls = [{wait}] }}, {{ text = 'Done.' }}]"), "");
    let mut child = project.start_with_input(&["run", "--allow", "shell", "Go."]);
    let mut rest = hears(&mut child, "standard input was silent");
    child.stdin.take().unwrap().write_all(b"late").unwrap();
    fs::write(project.path("go"), "").unwrap();
    assert!(rest.any(|line| line.contains("no model saw it")));
    assert_eq!(exit_code(&mut child), Some(1));
}
