//! Crates depend one way, and the core ones stay light.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::project::{Package, Project, Run, cargo};

/// A crate's normal dependencies are all in rows above its own.
const ROWS: &[&[&str]] = &[
    &["depute-config"],
    &["depute-llm"],
    &["depute-definitions"],
    &["depute-turn-runner"],
    &["depute-control-plane"],
    &["depute-subagent"],
    &["depute-os", "depute-http"],
    &[
        "depute-providers",
        "depute-tools",
        "depute-journal",
        "depute-postgres",
        "depute-orchestration",
        "depute-cluster",
    ],
    &["depute"],
    &["depute-acp", "depute-mcp-server"],
    &["depute-cli", "depute-server"],
    &["depute-testkit", "xtask"],
];

/// How many rows, from the top, pull in no HTTP, TLS or SQLite.
const CORE_ROWS: usize = 6;

/// The crates on which Rust's HTTP, TLS and SQLite libraries rest.
const HEAVY: &[&str] =
    &["http", "httparse", "hyper", "curl-sys", "rustls", "native-tls", "openssl-sys", "libsqlite3-sys"];

/// What only the server, or a host that asks for Postgres, may have to compile.
const FOR_SERVERS: &[&str] = &["depute-cluster", "depute-postgres", "temporalio-client", "tokio-postgres", "a2a-lf"];

const WITHOUT_TOKIO: &[&str] = &["depute-config", "depute-definitions"];

/// How many crates a host builds for `depute-subagent` with its default features, that one included.
const MOST_FOR_SUBAGENT: usize = 60;

pub(super) fn check(project: &Project) -> Result<Vec<String>> {
    let mut faults: Vec<_> = project.packages.iter().flat_map(out_of_order).collect();
    for name in ROWS[..CORE_ROWS].concat() {
        let tree = cargo("tree --edges normal --all-features --prefix none --package").arg(name).read()?;
        faults.extend(too_heavy(name, &tree));
    }
    for name in ["depute", "depute-cli"] {
        let tree = cargo("tree --edges normal,build --all-features --prefix none --package").arg(name).read()?;
        faults.extend(pulled_in(name, &tree, FOR_SERVERS.iter()));
    }
    let tree = cargo("tree --edges normal,build --prefix none --package depute-subagent").read()?;
    faults.extend(too_many(&tree));
    Ok(faults)
}

/// `tree` names a crate and its version on each line, and may name it again.
fn too_many(tree: &str) -> Option<String> {
    let crates: BTreeSet<Vec<_>> = tree.lines().map(|line| line.split(' ').take(2).collect()).collect();
    let count = crates.len();
    let fault =
        format!("depute-subagent needs {count} crates, and may need {MOST_FOR_SUBAGENT}; put some behind a feature");
    (count > MOST_FOR_SUBAGENT).then_some(fault)
}

fn out_of_order(package: &Package) -> Vec<String> {
    let row = |name: &str| ROWS.iter().position(|row| row.contains(&name));
    let name = &package.name;
    let Some(own) = row(name) else { return vec![format!("{name} has no row in {}", file!())] };
    let normal = package.dependencies.iter().filter(|it| it.kind.is_none());
    let wrong = normal.filter(|it| row(&it.name).is_some_and(|row| row >= own));
    wrong.map(|it| format!("{name} depends on {}, which is not above it", it.name)).collect()
}

/// `tree` has a line for each crate that `name` pulls in.
fn too_heavy(name: &str, tree: &str) -> Vec<String> {
    pulled_in(name, tree, HEAVY.iter().chain(WITHOUT_TOKIO.contains(&name).then_some(&"tokio")))
}

fn pulled_in<'a>(name: &str, tree: &str, banned: impl Iterator<Item = &'a &'a str>) -> Vec<String> {
    let found = banned.filter(|banned| tree.lines().any(|line| line.split(' ').next() == Some(banned)));
    found.map(|banned| format!("{name} pulls in {banned}; `cargo tree -p {name} -i {banned}` shows how")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::Dependency;

    fn faults(name: &str, dependency: &str, kind: Option<&str>) -> Vec<String> {
        let dependencies = vec![Dependency { name: dependency.into(), kind: kind.map(String::from) }];
        out_of_order(&Package { name: name.into(), dependencies, ..Package::default() })
    }

    #[test]
    fn a_crate_may_depend_upwards_and_on_anything_for_its_tests() {
        assert_eq!(faults("depute-subagent", "depute-config", None), [""; 0]);
        assert_eq!(faults("depute-config", "serde", None), [""; 0]);
        assert_eq!(faults("depute", "depute-testkit", Some("dev")), [""; 0]);
    }

    #[test]
    fn a_dependency_downwards_or_sideways_is_a_fault() {
        for (name, other) in [("depute-llm", "depute-subagent"), ("depute-tools", "depute-journal")] {
            assert_eq!(faults(name, other, None), [format!("{name} depends on {other}, which is not above it")]);
        }
    }

    #[test]
    fn the_manager_needs_at_most_sixty_crates_however_often_each_is_named() {
        let tree = |count| (0..count).map(|n| format!("c v{n}\nc v{n} (*)\n")).collect::<String>();
        assert_eq!(too_many(&tree(60)), None);
        assert!(too_many(&tree(61)).unwrap().starts_with("depute-subagent needs 61 crates"));
    }

    #[test]
    fn a_new_crate_needs_a_row() {
        assert!(faults("depute-new", "serde", None)[0].starts_with("depute-new has no row"));
    }

    #[test]
    fn a_core_crate_is_light_and_two_have_no_tokio() {
        let tree = "httpdate v1.0.0\ntokio v1.0.0\ntokio v1.0.0 (*)\n";
        assert_eq!(too_heavy("depute-subagent", tree), [""; 0]);
        assert!(too_heavy("depute-config", tree)[0].starts_with("depute-config pulls in tokio;"));
        assert!(too_heavy("depute-subagent", "rustls v0.23.0\n")[0].starts_with("depute-subagent pulls in rustls;"));
    }
}
