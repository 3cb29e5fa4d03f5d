//! Which conversation each session is in, kept on disk so that an editor can load the session in a later process.
//!
//! A session's id cannot be its run's: the client needs an id before there is a run, and `/clear` starts another run.

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use agent_client_protocol::v1::schema::SessionId;
use depute::{Host, RunId};

const FOLDER: &str = "acp-sessions";

/// A file named after the session. It holds the run's id, or nothing before the first prompt.
pub(super) struct Bookmark {
    host: Host,
    path: PathBuf,
}

impl Bookmark {
    /// `None` if there is no journal, or if Depute cannot have given out this id.
    pub(super) fn of(host: &Host, session: &SessionId) -> Option<Self> {
        // Parsing also keeps a client's text out of the path.
        let id: RunId = session.0.parse().ok()?;
        let path = host.paths().home.join(FOLDER).join(id.to_string());
        host.settings().journal.enabled.then(|| Self { host: host.clone(), path })
    }

    /// The session's conversation, if it has begun one.
    pub(super) fn read(&self) -> io::Result<Option<RunId>> {
        match fs::read_to_string(&self.path)?.as_str() {
            "" => Ok(None),
            id => id.parse().map(Some).map_err(io::Error::other),
        }
    }

    pub(super) fn write(&self, conversation: Option<RunId>) -> io::Result<()> {
        let home = self.host.paths().create_home().map_err(io::Error::other)?;
        fs::create_dir_all(home.join(FOLDER))?;
        // A crash in the middle of a write must not lose the old bookmark.
        let draft = self.path.with_extension("new");
        fs::write(&draft, conversation.map(|run| run.to_string()).unwrap_or_default())?;
        fs::rename(draft, &self.path)
    }
}

/// The conversation of each session that has a bookmark.
pub(super) struct Bookmarks(BTreeMap<String, Option<RunId>>);

impl Bookmarks {
    /// Reads all the bookmarks, and leaves out any that cannot be read.
    pub(super) fn read(host: &Host) -> Self {
        let Ok(files) = fs::read_dir(host.paths().home.join(FOLDER)) else { return Self(BTreeMap::new()) };
        let sessions = files.flatten().filter_map(|file| file.file_name().into_string().ok());
        let read = |session: String| {
            let conversation = Bookmark::of(host, &SessionId::new(session.clone()))?.read().ok()?;
            Some((session, conversation))
        };
        Self(sessions.filter_map(read).collect())
    }

    /// An id that loads this conversation: that of a session which is in it, or else its own. There is none if a
    /// session took its own id and has since moved on to another conversation.
    pub(super) fn session_of(&self, run: RunId) -> Option<SessionId> {
        if let Some((session, _)) = self.0.iter().find(|(_, conversation)| **conversation == Some(run)) {
            return Some(SessionId::new(session.clone()));
        }
        let own = run.to_string();
        if self.0.contains_key(&own) { None } else { Some(SessionId::new(own)) }
    }
}

/// Removes the bookmarks of sessions that have been idle for longer than the journal keeps their runs.
pub(super) fn prune(host: &Host) {
    let Ok(files) = fs::read_dir(host.paths().home.join(FOLDER)) else { return };
    for file in files.flatten() {
        let Ok(written) = file.metadata().and_then(|metadata| metadata.modified()) else { continue };
        if written.elapsed().is_ok_and(|idle| idle > host.settings().journal.keep) {
            // What cannot be removed now is tried again by the next process.
            let _ = fs::remove_file(file.path());
        }
    }
}
