//! The project's instructions, read once for all the agents of a run that may see the same files.

use std::{collections::HashSet, sync::Arc};

use depute_llm::ToolPolicy;
use parking_lot::Mutex;

use super::{
    fit::fit,
    gather::{Document, ReadRights, gather},
};
use crate::{BuiltinTools, setup::Setup};

/// `AGENTS.md`, `CLAUDE.md` and `GEMINI.md`, from the top of the repository down to the workspace.
///
/// A file that is left out or cut is logged as a warning, once.
#[derive(Debug)]
pub struct Instructions {
    setup: Arc<Setup>,
    warned: Arc<Mutex<HashSet<String>>>,
    /// By the paths that are denied, which most agents have in common.
    gathered: Mutex<Vec<(ReadRights, Arc<[Document]>)>>,
}

impl Instructions {
    /// The instructions of the workspace in which `tools` work. Nothing is read yet.
    pub fn new(tools: &BuiltinTools) -> Self {
        Self { setup: tools.setup().clone(), warned: Arc::default(), gathered: Mutex::default() }
    }

    /// A copy for another run, which reads the files as they are then.
    #[must_use]
    pub fn afresh(&self) -> Self {
        Self { setup: self.setup.clone(), warned: self.warned.clone(), gathered: Mutex::default() }
    }

    /// The part of a system prompt that holds them, in at most `max_bytes`. It has no secret, no file that `denials`
    /// deny, and nothing from outside the project. It imports only what the agent's policy of `reading` lets it read.
    /// It blocks while the files are read.
    pub fn section(&self, denials: &ToolPolicy, reading: Option<&ToolPolicy>, max_bytes: usize) -> Option<String> {
        let documents = self.documents(ReadRights::new(denials, reading));
        let (section, cut) = fit(&documents, max_bytes);
        if !cut.is_empty() {
            self.warn(format!("the project's instructions are cut to {max_bytes} bytes: {:.400}", cut.join(", ")));
        }
        section
    }

    fn documents(&self, rights: ReadRights) -> Arc<[Document]> {
        let mut known = self.gathered.lock();
        if let Some((_, documents)) = known.iter().find(|(own, _)| *own == rights) {
            return documents.clone();
        }
        let gathered = gather(&self.setup, &rights);
        for warning in gathered.warnings {
            self.warn(warning);
        }
        let documents = Arc::<[_]>::from(gathered.documents);
        known.push((rights, documents.clone()));
        documents
    }

    fn warn(&self, warning: String) {
        if self.warned.lock().insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }
}
