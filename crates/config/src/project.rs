//! Which folders above the workspace belong to its project.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::{Paths, text::read_text};

impl Paths {
    /// The folders from the top of the workspace's repository down to the workspace, or just the workspace if it is in
    /// no repository. The last is [`workspace`](Self::workspace) as given, and the others are free of links.
    ///
    /// The search ends below a folder in `GIT_CEILING_DIRECTORIES`, and below one that users share, such as `/tmp`.
    pub fn project_folders(&self) -> Vec<PathBuf> {
        let folders = searchable_folders(&self.workspace, &ceilings());
        self.down_from(&folders, repository_top(&folders, 0).unwrap_or(0))
    }

    /// The folders that settings and definitions are taken from, the outermost first. They are the
    /// [`project_folders`](Self::project_folders), and in a submodule also those of the projects that it is part of.
    /// Any other repository stands alone, wherever it lies.
    pub fn settings_folders(&self) -> Vec<PathBuf> {
        let folders = searchable_folders(&self.workspace, &ceilings());
        let Some(mut top) = repository_top(&folders, 0) else { return vec![self.workspace.clone()] };
        while let Some(outer) = repository_top(&folders, top + 1)
            && has_submodule(&folders[outer], &folders[top])
        {
            top = outer;
        }
        self.down_from(&folders, top)
    }

    /// The folders that instructions and skills are taken from: the [`settings_folders`](Self::settings_folders), less
    /// those above the workspace that hold the user's home folder. People keep that whole folder in a repository, and
    /// that must not let a project's files put it before a model.
    pub fn shown_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.settings_folders();
        if folders.len() > 1
            && let Some(home) = &self.user_home
        {
            let home = fs::canonicalize(home).unwrap_or_else(|_| home.clone());
            folders.retain(|folder| *folder == self.workspace || !home.starts_with(folder));
        }
        folders
    }

    /// The [`searchable_folders`] from the one at `top` down to the workspace.
    fn down_from(&self, folders: &[PathBuf], top: usize) -> Vec<PathBuf> {
        let above = folders[1..=top].iter().rev();
        above.chain([&self.workspace]).cloned().collect()
    }
}

fn ceilings() -> Vec<PathBuf> {
    let list = env::var_os("GIT_CEILING_DIRECTORIES").unwrap_or_default();
    let absolute = env::split_paths(&list).filter(|path| path.is_absolute());
    absolute.map(|path| fs::canonicalize(&path).unwrap_or(path)).collect()
}

/// The workspace, then each folder above it that may belong to its project.
fn searchable_folders(workspace: &Path, ceilings: &[PathBuf]) -> Vec<PathBuf> {
    let Ok(real) = fs::canonicalize(workspace) else { return vec![workspace.to_owned()] };
    let is_searchable = |folder: &&Path| !ceilings.iter().any(|ceiling| ceiling == folder) && !is_shared(folder, &real);
    let above = real.ancestors().skip(1).take_while(is_searchable);
    [real.as_path()].into_iter().chain(above).map(Path::to_owned).collect()
}

/// The index of the first folder, from `start` on, that is the top of a repository.
fn repository_top(folders: &[PathBuf], start: usize) -> Option<usize> {
    let is_top = |folder: &Path| {
        let git = folder.join(".git");
        // Git passes over a `.git` folder that is no repository, and so must this, or the real top would be missed.
        git.metadata().is_ok_and(|found| found.is_file() || git.join("HEAD").symlink_metadata().is_ok())
    };
    (start..folders.len()).find(|&index| is_top(&folders[index]))
}

fn has_submodule(repository: &Path, folder: &Path) -> bool {
    let list = repository.join(".gitmodules");
    let text = if list.is_file() { read_text(&list).unwrap_or_default() } else { String::new() };
    let mut entries = text.lines().filter_map(|line| line.split_once('='));
    entries.any(|(key, value)| key.trim() == "path" && repository.join(value.trim().trim_matches('"')) == folder)
}

/// Whether a stranger could have put a repository and its settings into `folder`.
#[cfg(unix)]
fn is_shared(folder: &Path, workspace: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    const WRITABLE_BY_ALL: u32 = 0o002;
    const STICKY: u32 = 0o1000;
    let Ok(folder) = fs::metadata(folder) else { return true };
    if folder.mode() & WRITABLE_BY_ALL == 0 {
        return false;
    }
    // Some mounts show every folder as writable by all, so that alone says nothing.
    let has_same_owner = || fs::metadata(workspace).is_ok_and(|workspace| workspace.uid() == folder.uid());
    folder.mode() & STICKY != 0 || !has_same_owner()
}

#[cfg(not(unix))]
fn is_shared(_folder: &Path, _workspace: &Path) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A folder with these files, and the folder `top/mid/work`.
    fn tree(files: &[(&str, &str)]) -> (tempfile::TempDir, Paths) {
        let root = tempfile::tempdir().unwrap();
        let real = root.path().canonicalize().unwrap();
        for (path, text) in files {
            fs::create_dir_all(real.join(path).parent().unwrap()).unwrap();
            fs::write(real.join(path), text).unwrap();
        }
        let paths = Paths { workspace: real.join("top/mid/work"), home: real.join("home"), user_home: None };
        fs::create_dir_all(&paths.workspace).unwrap();
        (root, paths)
    }

    fn names(folders: Vec<PathBuf>) -> String {
        folders.iter().map(|folder| folder.file_name().unwrap().to_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_project_reaches_up_to_the_nearest_repository() {
        let check = |files: &[(&str, &str)], expected: &str| {
            let (_root, paths) = tree(files);
            assert_eq!(names(paths.project_folders()), expected);
            assert_eq!(names(paths.settings_folders()), expected);
        };
        check(&[], "work");
        check(&[("top/.git/HEAD", "")], "top mid work");
        check(&[("top/.git/HEAD", ""), ("top/mid/.git", "gitdir: elsewhere")], "mid work");
        check(&[("top/.git/HEAD", ""), ("top/mid/.git/stray", "")], "top mid work");
    }

    #[test]
    fn a_submodule_takes_the_settings_of_the_project_that_lists_it() {
        let modules = "[submodule \"m\"]\r\n\tpath = mid\r\n";
        let (_root, paths) = tree(&[("top/.git/HEAD", ""), ("top/.gitmodules", modules), ("top/mid/.git", "")]);
        assert_eq!(names(paths.project_folders()), "mid work");
        assert_eq!(names(paths.settings_folders()), "top mid work");
    }

    #[test]
    fn the_search_ends_below_a_ceiling() {
        let (_root, paths) = tree(&[]);
        let top = paths.workspace.ancestors().nth(2).unwrap().to_owned();
        assert_eq!(names(searchable_folders(&paths.workspace, &[top, paths.workspace.clone()])), "work mid");
    }

    #[test]
    #[cfg(unix)]
    fn a_repository_in_a_shared_folder_is_not_taken_in() {
        use std::os::unix::fs::PermissionsExt;

        let (root, paths) = tree(&[("top/.git/HEAD", "")]);
        fs::set_permissions(root.path().join("top"), fs::Permissions::from_mode(0o1777)).unwrap();
        assert_eq!(names(paths.project_folders()), "work");
    }
}
