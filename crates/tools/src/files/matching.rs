//! Lists the workspace's files for a host, as `glob` does for a model.

use std::{io, sync::Arc};

use depute_config::{Access, Paths, Settings, ToolRule};
use depute_llm::{ToolContext, ToolPolicy, group};

use super::{
    pattern::Pattern,
    permit,
    search::{self, GLOB},
    walk::{WalkEntry, list_all},
};
use crate::{access::FileAccess, folder::Folder, setup::Setup};

/// The workspace's files that match `glob`, sorted, by their paths from the workspace. It blocks, and has no limit.
///
/// The pattern, the ignore files and the settings' path rules count as they do for the `glob` tool. A symlink is listed
/// if it leads to a file in the workspace.
///
/// # Errors
///
/// If the workspace cannot be opened, or the pattern is invalid or leads out of it.
pub fn matching_files(settings: &Settings, paths: &Paths, glob: &str) -> io::Result<Vec<String>> {
    let invalid = |why: String| io::Error::new(io::ErrorKind::InvalidInput, why);
    // To the tool it means everything, but here it is more likely a variable that was not set.
    if glob.is_empty() {
        return Err(invalid("Invalid glob: it is empty".into()));
    }
    let access = access_under_ceiling(settings, paths)?;
    let pattern = Pattern::anchored(&access, &access.folder.path, glob).map_err(invalid)?;
    if pattern.takes_only_folders(glob) {
        return Ok(Vec::new());
    }
    let leads_to_file = |name: &str| access.folder.resolve(name).is_ok_and(|it| it.real.is_file());
    let visit = |WalkEntry { path, name, kind }: WalkEntry<'_>| {
        let is_file = kind.is_file() || (kind.is_symlink() && leads_to_file(name));
        let is_listed = is_file && pattern.matches(path) && permit::may_list(&access, path);
        if is_listed { vec![name.to_owned()] } else { Vec::new() }
    };
    Ok(list_all(&pattern.walker(&access), &access.folder, || visit))
}

/// The access of an agent that may read whatever the settings let anyone read.
fn access_under_ceiling(settings: &Settings, paths: &Paths) -> io::Result<FileAccess> {
    let setup = Arc::new(Setup::new(settings, paths, Vec::new()));
    let workspace = paths.workspace.as_path().into();
    let folder = Folder::open(&setup, &workspace)?;
    let ceiling = settings.permissions.ceiling([ToolRule::named(group::READ)], false);
    let specs = search::specs().map(|mut spec| {
        spec.policy = ToolPolicy::of(&spec, &ceiling);
        spec
    });
    let context = ToolContext::new("host", workspace).with_tools(specs);
    let mut access = FileAccess::new(setup, folder.into(), &context, GLOB);
    access.min_verdict = Access::Ask;
    Ok(access)
}
