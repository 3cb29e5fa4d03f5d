//! `depute usage`.

use serde_json::Value;

use crate::project::{ECHOING_WORKER, Project, lead_with};

/// A project on which two runs have each delegated once.
fn after_two_runs(more_settings: &str) -> Project {
    let project = Project::new(&(lead_with(&["a"]) + ECHOING_WORKER), more_settings);
    for _ in 0..2 {
        assert_eq!(project.run(&["run", "go"], "").code, Some(0));
    }
    project
}

fn models(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["model"].as_str().unwrap()).collect()
}

#[test]
fn usage_is_split_by_model_and_narrowed_by_each_filter() {
    let project = after_two_runs("");
    let rows = |filter: &[&str]| project.json(&[&["usage", "--since", "2000-01"], filter].concat());
    assert_eq!(models(&rows(&[])), ["stub/lead", "stub/worker"]);
    assert_eq!(models(&rows(&["--model", "stub/worker"])), ["stub/worker"]);
    for filter in [["--tenant", "nobody"], ["--label", "team=none"], ["--until", "2000-02"]] {
        assert!(models(&rows(&filter)).is_empty(), "{filter:?}");
    }
}

#[test]
fn the_table_has_a_sum_and_says_how_much_of_the_allowance_is_used() {
    let project = after_two_runs("allowance = { usd = 200, per = 'month' }");
    let ran = project.run(&["usage", "--since", "2000-01"], "");
    let names: Vec<_> = ran.out.lines().map(|line| line.split("  ").next().unwrap()).collect();
    assert_eq!(names, ["stub/lead", "stub/worker", "all since 2000-01-01"]);
    assert!(ran.err.contains("used of this month's allowance: $") && ran.err.contains("of $200"), "{}", ran.err);
}

#[test]
fn a_query_that_cannot_match_is_refused_with_its_cause() {
    let project = Project::new("", "");
    for (arguments, cause) in [
        (&["--since", "2027-02", "--until", "2027-01"][..], "must be after"),
        (&["--since", "last week"], "--since"),
        (&["--by", "colour"], "label:NAME"),
        (&["--model", "sonnet"], "provider/model"),
    ] {
        let ran = project.run(&[&["usage"], arguments].concat(), "");
        assert_eq!(ran.code, Some(2));
        assert!(ran.err.contains(cause), "{}", ran.err);
    }
}
