//! A crate's modules depend one way.
//!
//! Siblings are compared, at every level of nesting, and each stands for all that is inside it. A module and its own
//! children are one unit, and may use each other. A re-exported name counts for the module that defines it.

mod modules;
mod resolve;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    path::Path,
};

use anyhow::Result;

use self::modules::{Mention, Module, ReadFile, Segments};
use crate::project::Project;

/// For each module, the siblings that it uses, with the first place where it does.
type Uses<'a> = BTreeMap<Segments, BTreeMap<Segments, &'a Mention>>;

pub(super) fn check(project: &Project) -> Result<Vec<String>> {
    let read_file = |file: &Path| fs::read_to_string(project.root.join(file)).ok();
    let mut faults = Vec::new();
    for package in &project.packages {
        for target in package.targets.iter().filter(|target| target.kind == ["lib"] || target.kind == ["bin"]) {
            let found = cycles(target.src_path.strip_prefix(&project.root)?, &read_file)?;
            faults.extend(found.iter().map(|cycle| format!("{} has a cycle of modules: {cycle}", package.name)));
        }
    }
    Ok(faults)
}

/// Describes cycles, shortest first, until each module that is in one has been shown.
fn cycles(root: &Path, read_file: ReadFile) -> Result<Vec<String>> {
    let modules = modules::read(root, read_file)?;
    let uses = uses_among_siblings(&modules);
    let mut found: Vec<_> = uses.keys().filter_map(|start| shortest_cycle(&uses, start)).collect();
    found.sort_by_key(Vec::len);
    let mut shown = BTreeSet::new();
    let mut descriptions = Vec::new();
    for cycle in found {
        if !shown.contains(cycle[0]) {
            descriptions.push(describe(&uses, &cycle));
            shown.extend(cycle);
        }
    }
    Ok(descriptions)
}

fn uses_among_siblings(modules: &BTreeMap<Segments, Module>) -> Uses<'_> {
    let mut uses = Uses::new();
    for (user, module) in modules {
        for mention in &module.mentions {
            let Some(used) = resolve::defining_module(modules, user, mention) else { continue };
            // Where the two paths part, they name two siblings. They never part if one module is inside the other.
            let Some(fork) = user.iter().zip(&used).position(|(left, right)| left != right) else { continue };
            let siblings = uses.entry(user[..=fork].to_vec()).or_default();
            siblings.entry(used[..=fork].to_vec()).or_insert(mention);
        }
    }
    uses
}

/// The modules on the shortest way from `start` back to it, with `start` at both ends.
fn shortest_cycle<'a>(uses: &'a Uses, start: &'a Segments) -> Option<Vec<&'a Segments>> {
    let mut reached = BTreeSet::new();
    let mut ways = VecDeque::from([vec![start]]);
    while let Some(way) = ways.pop_front() {
        let Some(siblings) = uses.get(*way.last()?) else { continue };
        for next in siblings.keys().filter(|next| reached.insert(*next)) {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            ways.push_back(longer);
        }
    }
    None
}

fn describe(uses: &Uses, cycle: &[&Segments]) -> String {
    let names: Vec<_> = cycle.iter().map(|module| module.join("::")).collect();
    let mut lines = vec![names.join(" -> ")];
    for (edge, name) in cycle.windows(2).zip(&names) {
        let Mention { path, file, line, .. } = uses[edge[0]][edge[1]];
        lines.push(format!("{}:{line}: {name} uses `{}`", file.display(), path.join("::")));
    }
    lines.join("\n    ")
}
