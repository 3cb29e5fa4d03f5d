//! Takes the server's own folders out of the failures that a tenant is told of. The log and the journal keep them.

use std::path::{Path, PathBuf};

use depute::{DelegateRecord, EventKind, RunReport};

use crate::config::Config;

/// Replaces each folder that the settings name with a placeholder such as `<workspace>`.
///
/// It knows no other paths, since a message may also quote a JSON pointer, a URL or a command's output.
pub(crate) struct Redactor {
    /// Each folder and its placeholder. The longest comes first, since one may lie in another.
    folders: Vec<(String, &'static str)>,
}

impl Redactor {
    pub(crate) fn for_tenant(name: &str, config: &Config) -> Self {
        let paths = &config.paths;
        let mut folders = vec![(paths.workspace.clone(), "<server>"), (paths.home.clone(), "<data>")];
        folders.extend(config.settings.agents.dirs.iter().map(|folder| (folder.clone(), "<agents>")));
        folders.extend(paths.user_home.clone().map(|folder| (folder, "<home>")));
        // A message may have a path as it was written, or with its links resolved. The tenants' are resolved already.
        let resolved =
            folders.iter().filter_map(|(folder, placeholder)| Some((folder.canonicalize().ok()?, *placeholder)));
        let mut spellings: Vec<_> = resolved.collect();
        spellings.extend(folders);
        for (tenant, workspace) in config.workspaces() {
            spellings.push((workspace.to_owned(), if tenant == name { "<workspace>" } else { "<hidden>" }));
        }
        Self::new(spellings)
    }

    fn new(named: Vec<(PathBuf, &'static str)>) -> Self {
        let mut folders = Vec::new();
        for (folder, placeholder) in named {
            // This drops a final slash.
            let folder: PathBuf = folder.components().collect();
            if folder.is_absolute() && folder != Path::new("/") {
                folders.push((folder.display().to_string(), placeholder));
            }
        }
        folders.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
        Self { folders }
    }

    pub(crate) fn redact(&self, message: &mut String) {
        for (folder, placeholder) in &self.folders {
            if message.contains(folder) {
                *message = replace_folder(message, folder, placeholder);
            }
        }
    }

    /// Redacts the errors and refusals in a report. What agents have said stays as it is.
    pub(crate) fn redact_report(&self, report: &mut RunReport) {
        if let Some(error) = &mut report.error {
            self.redact(error);
        }
        for refusal in &mut report.refusals {
            self.redact(&mut refusal.message);
        }
        for record in &mut report.delegations {
            self.redact_record(record);
        }
    }

    pub(crate) fn redact_event(&self, event: &mut EventKind) {
        match event {
            EventKind::AttemptFailed { error, .. } => self.redact(error),
            EventKind::Refused(refusal) => self.redact(&mut refusal.message),
            EventKind::Finished { record } => self.redact_record(record),
            _ => {}
        }
    }

    fn redact_record(&self, record: &mut DelegateRecord) {
        let refusal = record.refusal.as_mut().map(|refusal| &mut refusal.message);
        for message in [record.error.as_mut(), record.apply_error.as_mut(), refusal].into_iter().flatten() {
            self.redact(message);
        }
    }
}

/// Replaces `folder` where a path begins with it. So `/srv` is found in `/srv/a`, but not in `/srv2` or `/mnt/srv`.
fn replace_folder(text: &str, folder: &str, placeholder: &str) -> String {
    // A `>` ends a placeholder, after which the rest of its path goes on.
    let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '>');
    let mut replaced = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(folder) {
        let end = start + folder.len();
        if !text[..start].ends_with(is_in_name) && !text[end..].starts_with(is_in_name) {
            replaced.push_str(&text[copied..start]);
            replaced.push_str(placeholder);
            copied = end;
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_folder_is_replaced_and_only_where_a_path_begins_with_it() {
        let folders = [("/site", "<server>"), ("/site/acme/", "<workspace>"), ("/", "<home>")];
        let redactor = Redactor::new(folders.map(|(folder, placeholder)| (folder.into(), placeholder)).into());
        for (message, expected) in [
            ("/site/acme/a.json:1: in `/site/acme`.", "<workspace>/a.json:1: in `<workspace>`."),
            ("/site/acme2/site and /site/acme/site", "<server>/acme2/site and <workspace>/site"),
            ("/items/0, /sites, http://host/site, / alone", "/items/0, /sites, http://host/site, / alone"),
        ] {
            let mut message = message.to_owned();
            redactor.redact(&mut message);
            assert_eq!(message, expected);
        }
    }
}
