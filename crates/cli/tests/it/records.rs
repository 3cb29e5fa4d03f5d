//! `depute log`, `depute report` and `depute completions`.

use serde_json::Value;

use crate::project::{Project, lead_with};

const MARKUP: &str = "</pre><script>alert(1)</script><img src=x>";
const READING_WORKER: &str = r#"
[[worker]]
calls = [{ tool = "read_file", arguments = { path = "long.txt" } }]
[[worker]]
text = "did {{task}}\u001b[2J"
"#;

/// A finished run in which one worker read a long file and another was refused, and its result.
fn recorded() -> (Project, Value) {
    let project = Project::new(&(lead_with(&[MARKUP, "one too many"]) + READING_WORKER), "agents.max_spawns = 1");
    std::fs::write(project.path("long.txt"), "filler\n".repeat(40) + "the last line\n").unwrap();
    let result = serde_json::from_str(&project.run(&["run", "--json", MARKUP], "").out).unwrap();
    (project, result)
}

#[test]
fn the_log_tells_each_agents_story_and_says_what_it_leaves_out() {
    let (project, result) = recorded();
    let log = project.run(&["log"], "").out;
    let worker =
        format!("└ worker {}: completed, stub/worker, 2 steps", result["delegations"][0]["id"].as_str().unwrap());
    for expected in [&worker, "calls read_file\n           path: long.txt", "spawn_limit", "(--full shows all)"] {
        assert!(log.contains(expected), "no {expected:?} in {log}");
    }
    assert!(!log.contains("the last line") && !log.contains('\x1b'));
    assert!(project.run(&["log", "--full", &result["run"].as_str().unwrap()[..6]], "").out.contains("the last line"));
    let entries: Value = serde_json::from_str(&project.run(&["log", "--json"], "").out).unwrap();
    assert_eq!(entries[0]["record"]["opened"]["title"], MARKUP);
}

#[test]
fn a_report_keeps_markup_as_text_and_prices_each_model() {
    let (project, result) = recorded();
    let path = project.run(&["report"], "").out;
    assert_eq!(path, format!("depute-{}.html\n", result["run"].as_str().unwrap()));
    let page = std::fs::read_to_string(project.path(path.trim())).unwrap();
    assert!(!page.contains("<script") && !page.contains("<img") && page.contains("alert(1)"));
    assert!(page.contains("default-src 'none'") && page.contains("spawn_limit") && page.contains("the last line"));
    let row = page.split_once("<td>stub/worker</td>").unwrap().1.split_once("</tr>").unwrap().0;
    assert!(row.contains(&format!("${:.4}", result["delegations"][0]["cost_usd"].as_f64().unwrap())), "{row}");
}

#[test]
fn a_report_goes_where_it_is_told_or_says_why_not() {
    let project = recorded().0;
    assert_eq!(project.run(&["report", "--output", "run.html"], "").out, "run.html\n");
    assert!(project.path("run.html").exists());
    let ran = project.run(&["report", "--output", "absent/run.html"], "");
    assert!(ran.code == Some(1) && ran.err.contains("absent/run.html"), "{}", ran.err);
    assert_eq!(Project::new(READING_WORKER, "").run(&["report"], "").code, Some(2));
}

#[test]
#[cfg(unix)]
fn a_link_under_a_reports_default_name_is_not_followed() {
    let (project, result) = recorded();
    let name = format!("depute-{}.html", result["run"].as_str().unwrap());
    std::os::unix::fs::symlink("long.txt", project.path(&name)).unwrap();
    assert_eq!(project.run(&["report"], "").code, Some(0));
    assert!(std::fs::read_to_string(project.path("long.txt")).unwrap().starts_with("filler"));
}

#[test]
fn completions_cover_commands_and_flags() {
    let script = Project::new("", "").run(&["completions", "fish"], "").out;
    assert!(script.contains("-a \"spawn\"") && script.contains("-l max-usd"), "{script}");
}
