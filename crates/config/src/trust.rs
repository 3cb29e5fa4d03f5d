//! Which content of a project's settings files, and which of another product's hooks and servers, the user has accepted.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    ConfigError, Paths, WORKSPACE_SETTINGS,
    text::{digest, read_text},
};

/// What the user has said about the hooks or the MCP servers that a file has for another product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trust {
    /// They may run.
    Trusted,
    /// They may not, and the user need not be asked again.
    Declined,
    /// The user has said nothing about them as they now stand.
    Unknown,
}

impl Paths {
    /// Where the project's settings files would be, the outermost first. None need exist.
    pub fn settings_files(&self) -> Vec<PathBuf> {
        self.settings_folders().iter().map(|folder| folder.join(WORKSPACE_SETTINGS)).collect()
    }

    /// Accepts `content` for each of the project's settings files that holds it, or else for the workspace's own, in
    /// place of whatever was accepted there before.
    ///
    /// It takes the text that the user saw, so that a file changed in the meantime stays untrusted.
    pub fn trust(&self, content: &str) -> Result<(), ConfigError> {
        let mut files = self.settings_files();
        files.retain(|file| read_text(file).is_ok_and(|text| text == content));
        if files.is_empty() {
            files.push(self.workspace.join(WORKSPACE_SETTINGS));
        }
        files.iter().try_for_each(|file| self.write_record(self.trust_record(file), &digest(content)))
    }

    /// Records the user's word on the hooks or the servers of `file`, as `listing` shows them, for running in `folder`. It takes the
    /// place of any earlier word.
    pub fn set_listing_trust(
        &self,
        file: &Path,
        folder: &Path,
        listing: &str,
        trust: Trust,
    ) -> Result<(), ConfigError> {
        self.write_record(self.listing_record(file, folder), &verdict_on(listing, trust))
    }

    /// What [`set_listing_trust`](Self::set_listing_trust) has last recorded, if that was for the same listing.
    pub fn listing_trust(&self, file: &Path, folder: &Path, listing: &str) -> Trust {
        let recorded = fs::read_to_string(self.listing_record(file, folder)).unwrap_or_default();
        let mut verdicts = [Trust::Trusted, Trust::Declined].into_iter();
        verdicts.find(|&trust| recorded == verdict_on(listing, trust)).unwrap_or(Trust::Unknown)
    }

    /// The file that keeps the word on a listing. The folder counts, because a file in the user's home can name a
    /// script that each project has its own of.
    fn listing_record(&self, file: &Path, folder: &Path) -> PathBuf {
        let [file, folder] = [file, folder].map(|path| digest(path.as_os_str().as_encoded_bytes()));
        self.home.join("trusted").join(digest(format!("hooks {file} {folder}")))
    }

    fn write_record(&self, record: PathBuf, text: &str) -> Result<(), ConfigError> {
        let folder = self.create_home()?.join("trusted");
        fs::create_dir_all(&folder).map_err(ConfigError::io(folder))?;
        fs::write(&record, text).map_err(ConfigError::io(record))
    }

    pub(crate) fn trusts(&self, file: &Path, content: &str) -> bool {
        fs::read_to_string(self.trust_record(file)).is_ok_and(|accepted| accepted == digest(content))
    }

    /// The file that keeps the trust in a settings file. It is named after that file's folder, so that trust given in
    /// one workspace holds in all below it.
    fn trust_record(&self, file: &Path) -> PathBuf {
        let folder = if file == self.workspace.join(WORKSPACE_SETTINGS) { None } else { file.parent() };
        let folder = folder.unwrap_or(&self.workspace);
        self.home.join("trusted").join(digest(folder.as_os_str().as_encoded_bytes()))
    }
}

fn verdict_on(listing: &str, trust: Trust) -> String {
    let word = match trust {
        Trust::Trusted => "trusted",
        Trust::Declined => "declined",
        Trust::Unknown => "unknown",
    };
    format!("{word} {}", digest(listing))
}
