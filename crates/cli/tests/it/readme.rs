//! The README's commands, taken from the README itself.

use std::{fs, path::Path, process::Command};

use crate::project::Project;

#[test]
fn the_first_command_shows_a_check_that_rejects_a_false_claim() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let project = Project::new("", "");
    fs::create_dir_all(project.path("docs/demo/checked")).unwrap();
    for name in ["checked.toml", "checked/fixer.md", "script.toml", "test.sh"] {
        let name = format!("docs/demo/{name}");
        fs::copy(root.join(&name), project.path(&name)).unwrap();
    }
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    let command = readme.lines().find_map(|line| line.strip_prefix("cargo run -- ")).unwrap();
    let arguments = shlex::split(command).unwrap();

    let ran = project.run(&arguments.iter().map(String::as_str).collect::<Vec<_>>(), "");

    assert_eq!(ran.code, Some(0), "{}", ran.err);
    assert!(ran.err.contains("failed: 2 + 3 gave 23, not 5"), "{}", ran.err);
    assert!(!ran.err.contains("warning"), "{}", ran.err);
}

#[test]
fn the_pipeline_lists_ids_with_spaces_and_files_that_could_not_be_imported() {
    let project = Project::new("", "");
    fs::create_dir_all(project.path(".pytest_cache/v/cache")).unwrap();
    let as_pytest_writes_it = r#"{"test_b c.py": true, "test_a.py::test_x[c - d]]": true}"#;
    fs::write(project.path(".pytest_cache/v/cache/lastfailed"), as_pytest_writes_it).unwrap();
    let readme = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../README.md")).unwrap();
    let lister = readme.lines().find_map(|line| line.strip_prefix("python3 ")?.strip_suffix(" |")).unwrap();

    let listed = Command::new("python3").args(shlex::split(lister).unwrap()).current_dir(project.path("")).output();

    assert_eq!(String::from_utf8(listed.unwrap().stdout).unwrap(), "test_b c.py\ntest_a.py::test_x[c - d]]\n");
}
