//! `write_file` and `edit_file`.

use std::{
    fs::Metadata,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io::{self, ErrorKind, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use bstr::ByteSlice;
use cap_std::fs::OpenOptions;
use depute_llm::{ToolCall, ToolContext, ToolOutput, ToolSpec, group};
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::json;

use super::{
    EDIT, MAX_FILE_BYTES, WRITE, lookalike, permit,
    recent::WRITES,
    regular,
    seen::{Seen, SeenBeforeResume},
    text,
};
use crate::{access::FileAccess, folder::Folder, utf16::transcoded};

pub(crate) fn specs() -> [ToolSpec; 2] {
    let text = json!({"type": "string"});
    let spec = |name, description, properties, required: &[&str]| {
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        ToolSpec::new(name, description, &parameters).in_group(group::WRITE)
    };
    [
        spec(
            WRITE,
            "Creates or replaces a file, and makes the folders above it.",
            json!({"path": text, "content": text}),
            &["path", "content"],
        ),
        spec(
            EDIT,
            "Replaces the exact text `old`, without line numbers, with `new`. It must occur once, unless `all` is set.",
            json!({"path": text, "old": text, "new": text, "all": {"type": "boolean"}}),
            &["path", "old", "new"],
        ),
    ]
}

#[derive(Deserialize)]
struct WriteArguments {
    path: String,
    content: String,
}

#[derive(Deserialize)]
struct EditArguments {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
}

enum Action {
    Write(WriteArguments),
    Edit(EditArguments),
}

impl Action {
    fn path(&self) -> &str {
        match self {
            Self::Write(write) => &write.path,
            Self::Edit(edit) => &edit.path,
        }
    }
}

/// One call of either tool, ready to move to another thread.
pub(crate) struct WriteCall {
    action: Action,
    access: FileAccess,
    began: SystemTime,
    seen: Arc<Seen>,
    before_resume: SeenBeforeResume,
}

/// What a call would do to the file as it is now.
struct Plan {
    before: Vec<u8>,
    metadata: Option<Metadata>,
    after: Vec<u8>,
}

impl WriteCall {
    pub(crate) fn new(access: FileAccess, call: &ToolCall, context: &ToolContext) -> Result<Self, String> {
        let action = if call.name == WRITE { Action::Write(call.parse()?) } else { Action::Edit(call.parse()?) };
        let before_resume = SeenBeforeResume::of(action.path(), &access.folder, context);
        Ok(Self { action, access, began: context.began(), seen: context.state(), before_resume })
    }

    pub(crate) fn run(&self) -> ToolOutput {
        let explained =
            |error| ToolOutput::error(lookalike::explain(&self.access, "write", self.action.path(), &error));
        self.try_run().unwrap_or_else(explained)
    }

    /// The change as a unified diff, unless the call would fail.
    pub(crate) fn diff(&self) -> Option<String> {
        let path = self.resolve().ok()?;
        let Plan { before, metadata, after } = self.plan(&path).ok()?;
        let before = transcoded(&before);
        let after = transcoded(&after);
        let before = before.to_str_lossy();
        let after = after.to_str_lossy();
        let name = self.access.folder.name(&path);
        let old_name = if metadata.is_some() { format!("a/{name}") } else { "/dev/null".into() };
        Some(format!("--- {old_name}\n+++ b/{name}\n{}", crate::unified_diff(&before, &after)))
    }

    fn try_run(&self) -> io::Result<ToolOutput> {
        let path = self.resolve()?;
        let _writing = lock(&self.access.folder.stored_at(&path));
        let Plan { before, metadata, after } = self.plan(&path)?;
        let name = self.access.folder.name(&path);
        if before == after
            && let Some(metadata) = &metadata
        {
            if matches!(self.action, Action::Write(_)) {
                self.seen.record(path, metadata);
            }
            return Ok(ToolOutput::ok(format!("`{name}` already has this content.")));
        }
        // An edit does not show the agent what others changed, so it leaves a stale view stale.
        let was_stale = self.check_seen(&path, metadata.as_ref(), &before).is_err();
        let folder = &self.access.folder;
        folder.note_deliberate(&path)?;
        let written = replace(folder, &path, &after, metadata.as_ref())?;
        folder.sync(&path)?;
        if metadata.is_some() {
            self.access.replaced(&path)
        } else {
            self.access.made(&path)
        }
        WRITES.lock().record(folder.stored_at(&path).into(), SystemTime::now());
        if !was_stale {
            self.seen.record(path, &written);
        }
        Ok(ToolOutput::ok(format!("Wrote `{name}`.")).changed([name]))
    }

    /// Fails if replacing the file could lose work that the agent has not seen.
    fn check_seen(&self, path: &Path, metadata: Option<&Metadata>, content: &[u8]) -> Result<(), String> {
        let is_stale = match (metadata, &self.before_resume) {
            // What the agent has seen in this turn is more recent than anything from before a resume.
            _ if self.seen.knows(path) => self.seen.is_stale(path, metadata),
            (None, _) => false,
            (Some(file), SeenBeforeResume::None) => {
                let stored = self.access.folder.stored_at(path);
                if WRITES.lock().any_since(self.began, &stored, file.modified().ok()) {
                    return Err("another agent has written it since you began; read it first".into());
                }
                false
            }
            (Some(_), before_resume) => before_resume.is_stale(content),
        };
        if is_stale { Err("it has changed since you read it; read it again first".into()) } else { Ok(()) }
    }

    fn resolve(&self) -> io::Result<PathBuf> {
        if self.action.path().ends_with('/') {
            return Err(io::Error::other("the path names a folder"));
        }
        permit::resolve_to_write(&self.access, self.action.path())
    }

    fn plan(&self, path: &Path) -> io::Result<Plan> {
        let (before, metadata) = match load(&self.access.folder, path) {
            Err(error) if error.kind() == ErrorKind::NotFound && matches!(self.action, Action::Write(_)) => {
                (Vec::new(), None)
            }
            loaded => loaded.map(|(bytes, metadata)| (bytes, Some(metadata)))?,
        };
        // A write replaces the file, which the system allows whatever the file's own mode says.
        if metadata.as_ref().is_some_and(|file| is_read_only(&self.access.folder.on_disk(path), file)) {
            return Err(io::Error::other("it is read-only"));
        }
        let texts: &[&str] = match &self.action {
            Action::Write(write) => &[&write.content],
            Action::Edit(edit) => &[&edit.old, &edit.new],
        };
        for given in texts {
            text::check_faithful(&before, given).map_err(io::Error::other)?;
        }
        let after = match &self.action {
            Action::Write(write) => {
                let after = text::rewritten(&before, &write.content);
                // After a stale read even the same content can lose an update, as when two agents add one to a count.
                if after != before || self.seen.knows(path) {
                    self.check_seen(path, metadata.as_ref(), &before).map_err(io::Error::other)?;
                }
                after
            }
            Action::Edit(edit) => {
                text::edited(&before, &edit.old, &edit.new, edit.all.unwrap_or(false)).map_err(io::Error::other)?
            }
        };
        Ok(Plan { before, metadata, after })
    }
}

/// Files share these by the hash of their path, so that no lock needs to be made or freed.
static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];

/// Makes reading, checking and replacing a file one step for all the agents of this process.
fn lock(path: &Path) -> MutexGuard<'static, ()> {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(path);
    LOCKS[hash as usize % LOCKS.len()].lock()
}

/// Holds off every write by a file tool.
#[cfg(feature = "worktree")]
pub(crate) fn lock_all() -> Vec<MutexGuard<'static, ()>> {
    LOCKS.iter().map(Mutex::lock).collect()
}

fn load(folder: &Folder, path: &Path) -> io::Result<(Vec<u8>, Metadata)> {
    let mut file = folder.open_file(path)?;
    let metadata = regular(&file)?;
    if metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 64 MiB"));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok((bytes, metadata))
}

/// Whether nobody may write the file, which binds root too, or this user may not.
fn is_read_only(on_disk: &Path, metadata: &Metadata) -> bool {
    let is_closed_to_user = cfg_select! {
        unix => { rustix::fs::access(on_disk, rustix::fs::Access::WRITE_OK) == Err(rustix::io::Errno::ACCESS) }
        _ => { false }
    };
    metadata.permissions().readonly() || is_closed_to_user
}

fn draft_name(number: u64) -> String {
    format!(".depute-{number:016x}.tmp")
}

/// Whether `path` is what [`replace`] writes before it renames, and so leaves behind if it is killed.
#[cfg(feature = "worktree")]
pub(crate) fn is_draft(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let digits = name.strip_prefix(".depute-").and_then(|rest| rest.strip_suffix(".tmp"));
    digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()).is_some_and(|number| name == draft_name(number))
}

/// Writes beside the file and renames, so that a reader or a crash sees all of the old content or all of the new.
fn replace(top: &Folder, path: &Path, content: &[u8], old: Option<&Metadata>) -> io::Result<Metadata> {
    let (folder, name) = top.open_parent(path)?;
    let draft = draft_name(fastrand::u64(..));
    let mut file = folder.open_with(&draft, OpenOptions::new().write(true).create_new(true))?.into_std();
    let mut finish = || {
        if let Some(old) = old {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root may give a file away; anyone else becomes its owner, as with any editor.
                let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            }
            file.set_permissions(old.permissions())?;
        }
        file.write_all(content)?;
        // The file system's own clock is too coarse to tell two quick writes apart.
        file.set_modified(SystemTime::now())?;
        file.sync_data()?;
        let metadata = file.metadata()?;
        folder.rename(&draft, &folder, name).map(|()| metadata)
    };
    let written = finish();
    if written.is_err() {
        let _ = folder.remove_file(&draft);
    }
    written
}
