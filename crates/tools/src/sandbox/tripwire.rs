//! Undoes the making of protected paths, which mounts cannot prevent: only what exists can be mounted on.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{
    confine::{open_parent, real_path, relative_name},
    protected::Protection,
};

/// Where a folder's protected paths led before a command. It acts when dropped, at the latest.
#[derive(Debug)]
pub(super) struct Tripwire {
    root: PathBuf,
    before: Vec<Watched>,
}

#[derive(Debug)]
struct Watched {
    named: PathBuf,
    /// Where it led, or would have led had it existed.
    real: Option<PathBuf>,
    existed: bool,
}

impl Tripwire {
    pub(super) fn new(protection: &Protection, root: &Path) -> Self {
        let watch = |named: PathBuf| Watched { real: real_path(&named).ok(), existed: named.exists(), named };
        Self { root: root.into(), before: protection.named(root).into_iter().map(watch).collect() }
    }

    /// Renames each protected path that is new or leads somewhere new, and says so. Nothing is deleted.
    pub(super) fn set_aside(&mut self) -> Vec<String> {
        let mut notes = Vec::new();
        for Watched { named, real, existed } in self.before.drain(..) {
            let Ok(now) = fs::canonicalize(&named) else { continue };
            let culprit = match real {
                Some(real) if real == now && existed => continue,
                Some(real) if real == now => real,
                _ => first_link(&self.root, &named).into(),
            };
            if culprit.starts_with(&self.root) && culprit != self.root {
                let name = relative_name(&self.root, &culprit);
                notes.push(match rename(&culprit) {
                    Ok(suffix) => format!("Agents may not make `{name}`, so it is now `{name}{suffix}`."),
                    Err(error) => format!("Agents may not make `{name}`, and it could not be set aside: {error}."),
                });
            }
        }
        notes
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        self.set_aside();
    }
}

/// The first symlink on the way from `root` to `path`, or else `path`.
fn first_link<'a>(root: &Path, path: &'a Path) -> &'a Path {
    path.ancestors().take_while(|part| *part != root).filter(|part| part.is_symlink()).last().unwrap_or(path)
}

fn rename(path: &Path) -> io::Result<String> {
    let (folder, name) = open_parent(path, false)?;
    let suffix = format!(".refused-{:08x}", fastrand::u32(..));
    folder.rename(name, &folder, format!("{}{suffix}", name.display()))?;
    Ok(suffix)
}
