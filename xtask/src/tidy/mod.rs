//! The project's rules that no compiler or lint knows.

mod cycles;
mod layers;
mod links;
mod sources;

use std::fs;

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use crate::project::Project;

pub(crate) fn run(project: &Project) -> Result<()> {
    let mut faults = layers::check(project)?;
    faults.extend(cycles::check(project)?);
    let is_ours = |entry: &DirEntry| !["target", ".git"].iter().any(|name| entry.file_name() == *name);
    for entry in WalkDir::new(&project.root).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_ours) {
        let path = entry?.into_path();
        let name = path.strip_prefix(&project.root)?;
        let text = || fs::read_to_string(&path).with_context(|| name.display().to_string());
        let found = match path.extension().and_then(|extension| extension.to_str()) {
            // The benchmark is a workspace of its own.
            Some("rs") if !name.starts_with("xtask/bench") => sources::check(&text()?, name.starts_with("crates/os")),
            Some("md") => links::check(&path, &text()?),
            _ => continue,
        };
        faults.extend(found.iter().map(|fault| format!("{}: {fault}", name.display())));
    }
    ensure!(faults.is_empty(), "the project is not tidy:\n  {}", faults.join("\n  "));
    eprintln!("the project is tidy");
    Ok(())
}
