//! Which version of each file an agent has seen.

use std::{
    collections::HashMap,
    fs::Metadata,
    path::{Path, PathBuf},
    sync::Arc,
};

use depute_llm::ToolContext;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{EDIT, READ, WRITE, lines::Window, text};
use crate::{folder::Folder, paths::Version};

/// The files that one agent has read or written, by real path.
#[derive(Debug, Default)]
pub(super) struct Seen(Mutex<HashMap<PathBuf, Version>>);

impl Seen {
    pub(super) fn record(&self, path: PathBuf, metadata: &Metadata) {
        self.0.lock().insert(path, metadata.into());
    }

    /// Notes that the agent has found the file missing.
    pub(super) fn forget(&self, path: &Path) {
        self.0.lock().remove(path);
    }

    /// Whether the agent has met the file in this turn.
    pub(super) fn knows(&self, path: &Path) -> bool {
        self.0.lock().contains_key(path)
    }

    /// Whether the agent knows the file in some other state than the present one, where `None` is missing.
    pub(super) fn is_stale(&self, path: &Path, present: Option<&Metadata>) -> bool {
        self.0.lock().get(path).is_some_and(|seen| Some(*seen) != present.map(Version::from))
    }
}

/// What an agent knows of a file from before it was resumed.
#[derive(Debug)]
pub(super) enum SeenBeforeResume {
    /// It never met the file.
    None,
    /// It last wrote this.
    Text(Arc<str>),
    /// It last read the file, and was shown this.
    Page(Arc<str>),
    /// It last changed a part.
    Part,
}

impl SeenBeforeResume {
    /// Goes by the agent's latest successful call on `path` in its history.
    pub(super) fn of(path: &str, folder: &Folder, context: &ToolContext) -> Self {
        #[derive(Deserialize)]
        struct Arguments {
            path: String,
            content: Option<Arc<str>>,
        }
        let wanted = folder.spelled(path);
        for (call, result) in context.past_calls() {
            if result.is_error || ![READ, WRITE, EDIT].contains(&call.name.as_str()) {
                continue;
            }
            let Ok(arguments) = call.parse::<Arguments>() else { continue };
            if folder.spelled(&arguments.path) != wanted {
                continue;
            }
            return match arguments.content {
                _ if call.name == READ => Self::Page(result.content.clone()),
                Some(written) => Self::Text(written),
                None => Self::Part,
            };
        }
        Self::None
    }

    /// Whether the file could hold something that the agent has not seen.
    pub(super) fn is_stale(&self, present: &[u8]) -> bool {
        match self {
            Self::None => false,
            Self::Text(known) => text::rewritten(present, known) != present,
            Self::Page(page) => {
                let today = Window::START.read(present, present.len() as u64, &|| false);
                // A page that ends in a note on how to read on stands for only a part of the file.
                !today.is_ok_and(|today| today == **page && !Window::is_partial(page))
            }
            Self::Part => true,
        }
    }
}
