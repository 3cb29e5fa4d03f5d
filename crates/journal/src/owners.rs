//! Who owns a run: whoever holds the lock on `owners/RUN.lock`. Requests for that owner are lines of `RUN.cancel`:
//! an agent's id for a cancellation, and JSON for anything else.
//!
//! These files are opened for locking, made and removed only under [`Files::guard`]. So no one locks a file that is
//! being removed, and a process that locks one just to look is never mistaken for its owner.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use depute_subagent::{AgentId, Lease, RunId, journal::OwnerRequest};

use crate::{
    PATIENCE,
    fault::Fault,
    files::{Files, Lock, open_private, remove_if_present},
};

/// How often an owner looks for requests.
const POLL: Duration = Duration::from_millis(100);

/// How long tidying up waits for the guard, as it holds up other work. What it then leaves, a later sweep removes.
const TIDY_PATIENCE: Duration = Duration::from_millis(50);

/// How many files one sweep looks at.
const SWEEP_LIMIT: usize = 256;

#[derive(Debug)]
pub(crate) struct FileLease {
    files: Arc<Files>,
    path: PathBuf,
    /// How many requests it has passed on.
    served: usize,
    _lock: Lock,
}

/// `None` if the run has an owner.
pub(crate) fn claim(files: &Arc<Files>, run: RunId) -> Result<Option<FileLease>, Fault> {
    let _guard = files.guard(PATIENCE)?;
    fs::create_dir_all(&files.owners)?;
    let path = lock_file(files, run);
    let Some(lock) = Lock::try_take(&path)? else { return Ok(None) };
    remove_if_present(requests_file(&path))?;
    Ok(Some(FileLease { files: files.clone(), path, served: 0, _lock: lock }))
}

pub(crate) fn is_owned(files: &Files, run: RunId) -> Result<bool, Fault> {
    Ok(guard_if_owned(files, run)?.is_some())
}

/// Does nothing if the run has no owner.
pub(crate) fn request(files: &Files, run: RunId, request: &OwnerRequest) -> Result<(), Fault> {
    let line = match request {
        // An owner that knows only format 1 understands this too.
        OwnerRequest::Cancel(agent) => agent.to_string(),
        other => serde_json::to_string(other).map_err(std::io::Error::from)?,
    };
    if let Some(_guard) = guard_if_owned(files, run)? {
        open_private(&requests_file(&lock_file(files, run)))?.write_all(format!("{line}\n").as_bytes())?;
    }
    Ok(())
}

fn parse_request(line: &str) -> Option<OwnerRequest> {
    line.parse().ok().map(OwnerRequest::Cancel).or_else(|| serde_json::from_str(line).ok())
}

/// Removes the files of owners that died.
pub(crate) fn sweep(files: &Files) -> Result<(), Fault> {
    let _guard = files.guard(TIDY_PATIENCE)?;
    for entry in fs::read_dir(&files.owners)?.take(SWEEP_LIMIT) {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "lock") && Lock::try_take(&path)?.is_some() {
            remove(&path)?;
        }
    }
    Ok(())
}

fn guard_if_owned(files: &Files, run: RunId) -> Result<Option<Lock>, Fault> {
    let path = lock_file(files, run);
    // Asking about a run that nobody has claimed must make no file.
    if !path.try_exists()? {
        return Ok(None);
    }
    let guard = files.guard(PATIENCE)?;
    Ok((path.try_exists()? && Lock::try_take(&path)?.is_none()).then_some(guard))
}

fn lock_file(files: &Files, run: RunId) -> PathBuf {
    files.owners.join(format!("{run}.lock"))
}

fn requests_file(lock_file: &Path) -> PathBuf {
    lock_file.with_extension("cancel")
}

fn remove(lock_file: &Path) -> std::io::Result<()> {
    remove_if_present(requests_file(lock_file))?;
    remove_if_present(lock_file)
}

#[async_trait]
impl Lease for FileLease {
    async fn cancel_request(&mut self) -> AgentId {
        loop {
            if let OwnerRequest::Cancel(agent) = self.next_request().await {
                return agent;
            }
        }
    }

    async fn next_request(&mut self) -> OwnerRequest {
        loop {
            // The file is tiny and nearly always absent, so this is quicker than handing it to another thread.
            let requests = fs::read_to_string(requests_file(&self.path)).unwrap_or_default();
            if let Some(request) = requests.lines().filter_map(parse_request).nth(self.served) {
                self.served += 1;
                return request;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Drop for FileLease {
    fn drop(&mut self) {
        if let Ok(_guard) = self.files.guard(TIDY_PATIENCE) {
            let _ = remove(&self.path);
        }
    }
}
