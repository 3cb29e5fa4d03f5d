//! Worktrees, in which agents change files without meeting one another or the user.
//!
//! | step | modules |
//! | --- | --- |
//! | Making one | `scan` lists the files, `checkout` copies them, `borrow` adds the ignored ones, and `git_folder` a `.git`. |
//! | Finding the work | `work` compares each suspect file with its `original`. |
//! | Applying it | `merge` plans, `held_back` finds what must not be written, `swap` changes the files, and `apply` makes that all or nothing. |
//! | Merging it into another worktree | `transfer` uses `merge` and `swap` too. `unresolved` finds the conflicts that remain of that, and `last_apply` and `source_edits` tell whether the result is still current. |
//! | Checking it | `mirror` gives a new worktree the same files. |
//! | After a kill | `recovery` finishes or undoes whatever was under way. |
//!
//! How a worktree is kept is in `crate::store`, and how an agent sees it in `crate::mounted`.

mod apply;
mod borrow;
mod checkout;
mod delivered;
mod git_folder;
mod held_back;
mod last_apply;
mod legacy;
mod lock;
mod merge;
mod mirror;
mod original;
mod recovery;
mod removal;
mod scan;
mod source_edits;
mod swap;
mod transfer;
mod trees;
mod unresolved;
mod work;

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use depute_config::{Paths, Settings};
use depute_llm::{ToolContext, async_trait};
use depute_os::{Layers, View};
use depute_subagent::{
    AgentId, Applied, CancellationToken, Changes, Ending, Isolation, IsolationError, Worktree,
    isolation::{CheckCopy, Rewritten},
};
use parking_lot::Mutex;
use serde_json::json;

pub(crate) use self::{legacy::open_folder, recovery::recover};
use self::{trees::Trees, work::Work};
use crate::{
    access::FileAccess,
    blocking::blocking,
    claim::{Claim, Purpose},
    folder::Folder,
    paths::{name_from, unless_missing},
    sandbox::{Job, Rights},
    setup::Setup,
    shell::{self, DEFAULT_TIMEOUT, Shell},
    store::{copy, layout::Layout},
};

/// Keeps worktrees under `$DEPUTE_HOME/worktrees`. It needs git 2.38 or later.
///
/// A worktree starts as a copy of its source, uncommitted and untracked files included, and borrows the ignored ones.
/// Nothing is written to the source's repository. A step that has begun runs to its end even if its future is dropped.
#[derive(Debug)]
pub struct Worktrees {
    setup: Arc<Setup>,
    shell: Shell,
    /// The claims on the worktrees that the journal does not have, by id.
    unrecorded: Mutex<HashMap<String, Claim>>,
}

impl Worktrees {
    /// Prepares to make worktrees, without I/O. Neither git nor `worktree.setup` sees the `secret_variables`.
    pub fn new(settings: &Settings, paths: &Paths, secret_variables: Vec<String>) -> Self {
        let setup = Arc::new(Setup::new(settings, paths, secret_variables));
        Self { shell: Shell::new(setup.clone()), setup, unrecorded: Mutex::default() }
    }

    /// Runs `work` on the blocking pool. An error is worded as "cannot `verb` the worktree".
    async fn run<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce(&Setup) -> io::Result<T> + Send + 'static,
    ) -> Result<T, IsolationError> {
        let setup = self.setup.clone();
        let outcome = blocking(move |_| work(&setup)).await;
        outcome.map_err(|cause| IsolationError(format!("cannot {verb} the worktree: {cause}")))
    }

    /// Lets go of the claim that would have a later process remove the worktree.
    fn release(&self, worktree: &Worktree) -> Option<Layout> {
        let (layout, _) = Layout::around(&self.setup, &worktree.path)?;
        self.unrecorded.lock().remove(&layout.id);
        Some(layout)
    }

    /// The file that says that an unrecorded worktree is whole. A recorded one has none.
    fn ready_marker(&self, worktree: &Worktree) -> Option<PathBuf> {
        let (layout, _) = Layout::around(&self.setup, &worktree.path)?;
        Some(self.unrecorded.lock().get(&layout.id)?.path().join(recovery::READY))
    }

    /// Makes the worktree `id` from `source`, runs `script` in it, and has `finish` do the last step. It counts as half
    /// made, and is cleared away after a kill, unless that step marks its claim as [ready](recovery::READY).
    async fn make<T: Send + 'static>(
        &self,
        id: String,
        source: &Path,
        script: Option<&str>,
        cancel: &CancellationToken,
        finish: impl FnOnce(&Setup, Worktree, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, IsolationError> {
        let source: Arc<Path> = source.into();
        self.unrecorded.lock().remove(&id);
        let layout = Layout::new(&self.setup, &id);
        let claim = {
            let layout = layout.clone();
            self.run("make", move |setup| begin(setup, &layout)).await?
        };

        let made = async {
            let layout = layout.clone();
            let check_out = move |setup: &Setup| checkout::check_out(setup, &layout, &open_folder(setup, &source)?);
            let worktree = Worktree { path: self.run("make", check_out).await?, state: json!({}) };
            if let Some(script) = script {
                self.set_up(&worktree, script, cancel).await?;
            }
            let claim_folder = claim.path().to_owned();
            self.run("make", move |setup| finish(setup, worktree, &claim_folder)).await
        };
        let made = made.await;
        if made.is_ok() {
            self.unrecorded.lock().insert(id, claim);
        } else {
            // The failure to make it is the one worth telling.
            let _ = self.run("remove", move |setup| remove_claimed(setup, &layout, claim)).await;
        }
        made
    }

    /// Runs `worktree.setup` in the sandbox, because the scripts that it calls may be an agent's work.
    async fn set_up(
        &self,
        worktree: &Worktree,
        script: &str,
        cancel: &CancellationToken,
    ) -> Result<(), IsolationError> {
        let path: Arc<Path> = worktree.path.as_path().into();
        let context = ToolContext::new("setup", path.clone()).with_tools([self.shell.spec_under_ceiling()]);
        let folder = self.run("make", move |setup| open_folder(setup, &path)).await?;
        let access = FileAccess::new(self.setup.clone(), folder.into(), &context, shell::NAME);

        let job = Job { script: script.into(), folder: access.folder.path.clone(), rights: Rights::Usual };
        let ran = self.shell.run(job, access, &context, DEFAULT_TIMEOUT);
        let ran = cancel.run_until_cancelled(ran).await.unwrap_or_else(|| Err("it was cancelled".into()));
        let failure = match ran {
            Ok(output) => output.is_error.then_some(output.content),
            Err(cause) => Some(cause),
        };
        if let Some(output) = failure {
            return Err(IsolationError(format!("`worktree.setup`, which runs under `[sandbox]`, failed:\n{output}")));
        }
        let worktree = worktree.clone();
        self.run("make", move |setup| gather(setup, &worktree)?.adopt_as_start()).await
    }
}

#[async_trait]
impl Isolation for Worktrees {
    async fn create(
        &self,
        agent: AgentId,
        source: &Path,
        cancel: &CancellationToken,
    ) -> Result<Worktree, IsolationError> {
        let mark_ready =
            |_: &Setup, worktree, claim: &Path| fs::write(claim.join(recovery::READY), "").map(|()| worktree);
        self.make(agent.to_string(), source, self.setup.settings.worktree.setup.as_deref(), cancel, mark_ready).await
    }

    async fn check_source(&self, source: &Path) -> Result<(), IsolationError> {
        let source: Arc<Path> = source.into();
        let find_repository = move |setup: &Setup| {
            let folder = open_folder(setup, &source)?;
            scan::repository_at(&folder.stored_at(&folder.top)).map(drop)
        };
        self.run("make", find_repository).await
    }

    async fn changes(&self, worktree: &Worktree) -> Result<Changes, IsolationError> {
        let worktree = worktree.clone();
        self.run("inspect", move |setup| changes(setup, &worktree)).await
    }

    async fn end(&self, worktree: &Worktree, how: Ending<'_>) -> Result<Applied, IsolationError> {
        let worktree = worktree.clone();
        // Whoever ends it knows of it.
        self.release(&worktree);
        let Ending::ApplyTo(folder) = how else {
            let discard = move |setup: &Setup| recovery::discard(setup, &layout_of(setup, &worktree)?);
            return self.run("remove", discard).await.map(|()| Applied::default());
        };
        let folder = folder.to_owned();
        self.run("apply", move |setup| apply::apply(setup, &recovered(setup, &worktree)?, &folder)).await
    }

    async fn copy_work(&self, from: &Worktree, into: &Worktree) -> Result<Applied, IsolationError> {
        let ready = self.ready_marker(into);
        let from = from.clone();
        let into = into.clone();
        self.run("copy the work of", move |setup| {
            // Meanwhile it counts as half made, so that after a kill it is cleared away.
            if let Some(ready) = &ready {
                fs::remove_file(ready)?;
            }
            let copy = |from| transfer::copy_work(setup, &from, &layout_of(setup, &into)?, &into.path);
            let copied = recovered(setup, &from).and_then(copy);
            // It is ready again even if the copy has failed, since that was undone.
            if let Some(ready) = &ready {
                fs::write(ready, "")?;
            }
            copied
        })
        .await
    }

    async fn unresolved(&self, worktree: &Worktree) -> Result<Vec<String>, IsolationError> {
        let worktree = worktree.clone();
        self.run("inspect", move |setup| {
            let work = gather(setup, &worktree)?;
            Ok(as_shown(&worktree, &work, &unresolved::among(&work)?))
        })
        .await
    }

    async fn copy_for_check(
        &self,
        source: &Path,
        work: Option<&Worktree>,
        cancel: &CancellationToken,
    ) -> Result<Option<CheckCopy>, IsolationError> {
        let is_users_folder = work.is_none() && !Folder::is_worktree(&self.setup, source);
        // Without a view, a copy of the user's folder would take all its builds along, and run at another path.
        if is_users_folder && !self.run("make", |setup| Ok(can_show_views(setup))).await? {
            return Ok(None);
        }
        // The folder that an agent works in is set up already.
        let script = self.setup.settings.worktree.setup.as_deref().filter(|_| work.is_some());
        let original = work.cloned();
        let fill = move |setup: &Setup, copy: Worktree, _: &Path| {
            let Some(original) = original else { return Ok(CheckCopy::new(copy, Vec::new())) };
            let work = gather(setup, &original)?;
            let left_out = mirror::mirror(setup, &work, &layout_of(setup, &copy)?)?;
            Ok(CheckCopy::new(copy, as_shown(&original, &work, &left_out)))
        };
        self.make(AgentId::random().to_string(), source, script, cancel, fill).await.map(Some)
    }

    async fn rewritten_by_check(&self, copy: &CheckCopy) -> Result<Vec<Rewritten>, IsolationError> {
        let copy = copy.worktree.clone();
        self.run("inspect", move |setup| {
            let work = gather(setup, &copy)?;
            let shown =
                |(name, is_tracked): (PathBuf, _)| Rewritten { name: shown_name(&copy, &work, &name), is_tracked };
            Ok(mirror::rewritten(setup, &work)?.into_iter().map(shown).collect())
        })
        .await
    }

    async fn keep_from_check(&self, copy: CheckCopy, files: &[String], folder: &Path) -> Result<(), IsolationError> {
        let layout = layout_of(&self.setup, &copy.worktree).map_err(|error| IsolationError(error.to_string()))?;
        let claim = self.unrecorded.lock().remove(&layout.id);
        let files: BTreeSet<_> = files.iter().cloned().collect();
        let folder = folder.to_owned();
        self.run("apply", move |setup| {
            let kept = keep_files(setup, &copy.worktree, &files, &folder);
            // No journal asks for it.
            let _ = fs::remove_file(&layout.receipt);
            if let Some(claim) = claim {
                let _ = remove_claimed(setup, &layout, claim);
            }
            kept
        })
        .await
    }

    async fn remove_check_copy(&self, copy: CheckCopy) {
        let Some((layout, _)) = Layout::around(&self.setup, &copy.worktree.path) else { return };
        let Some(claim) = self.unrecorded.lock().remove(&layout.id) else { return };
        let _ = self.run("remove", move |setup| remove_claimed(setup, &layout, claim)).await;
    }

    async fn has_source_changed(&self, worktree: &Worktree) -> Result<bool, IsolationError> {
        let worktree = worktree.clone();
        self.run("inspect", move |setup| source_edits::any_since_start(setup, &upgraded(setup, &worktree)?)).await
    }

    async fn apply_if_current(&self, worktree: &Worktree, folder: &Path) -> Result<Option<Applied>, IsolationError> {
        self.release(worktree);
        let worktree = worktree.clone();
        let folder = folder.to_owned();
        self.run("apply", move |setup| apply::apply_if_current(setup, &recovered(setup, &worktree)?, &folder)).await
    }

    async fn receipt(&self, worktree: &Worktree) -> Result<Option<Applied>, IsolationError> {
        let Some((layout, _)) = Layout::around(&self.setup, &worktree.path) else { return Ok(None) };
        self.run("inspect", move |setup| recovery::receipt(setup, &layout)).await
    }

    async fn recorded(&self, worktree: &Worktree) {
        if let Some(layout) = self.release(worktree) {
            // A receipt that stays only says again what the journal has.
            let _ = fs::remove_file(layout.receipt);
        }
    }
}

/// Claims the place of a new worktree, and clears it of whatever an earlier attempt has left.
fn begin(setup: &Setup, layout: &Layout) -> io::Result<Claim> {
    recovery::clear_for(setup, layout)?;
    let claim = Claim::on_worktree(setup, Purpose::Making, &layout.id)?;
    // Should the home lie in a repository, this keeps worktrees out of its status.
    let ignore_file = setup.places().worktrees().join(".gitignore");
    if !ignore_file.exists() {
        copy::with_folders(&ignore_file, || fs::write(&ignore_file, "*\n"))?;
    }
    removal::remove(setup, layout)?;
    unless_missing(fs::remove_file(&layout.receipt))?;
    Ok(claim)
}

/// Removes a worktree that the journal does not know. If that fails, the claim stays, and the next process tries again.
fn remove_claimed(setup: &Setup, layout: &Layout, claim: Claim) -> io::Result<()> {
    claim.keep_if_failed(removal::remove(setup, layout))
}

fn changes(setup: &Setup, worktree: &Worktree) -> io::Result<Changes> {
    let work = gather(setup, worktree)?;
    if work.changed.is_empty() {
        return Ok(Changes::default());
    }
    work.sync()?;
    let top = &work.layout.top;
    let files = as_shown(worktree, &work, &work.changed);
    // The diff's paths start from the agent's folder, unless the work reaches above that.
    let is_all_inside =
        |inside: &&Path| !inside.as_os_str().is_empty() && work.changed.iter().all(|it| it.starts_with(inside));
    let inside = worktree.path.strip_prefix(top).ok().filter(is_all_inside);
    let diff = Trees::new(setup, work.scratch.path())?.diff(&work.before(), &work.after(), inside)?;
    Ok(Changes { files, diff })
}

/// The names that the agent has for these files, which are from the worktree's top.
fn as_shown(worktree: &Worktree, work: &Work, names: &BTreeSet<PathBuf>) -> Vec<String> {
    let mut files: Vec<_> = names.iter().map(|name| shown_name(worktree, work, name)).collect();
    files.sort();
    files
}

fn shown_name(worktree: &Worktree, work: &Work, name: &Path) -> String {
    name_from(&worktree.path, &work.layout.top.join(name))
}

/// Whether this machine lets a worktree be shown at the workspace's path.
fn can_show_views(setup: &Setup) -> bool {
    let workspace = &setup.places().workspace;
    View::new(&Layers { at: workspace.clone(), upper: workspace.clone(), ..Layers::default() }).is_ok()
}

/// Applies what a check has done to `files` in its copy, and nothing else.
fn keep_files(setup: &Setup, copy: &Worktree, files: &BTreeSet<String>, folder: &Path) -> io::Result<()> {
    let mut others = gather(setup, copy)?;
    let layout = others.layout.clone();
    let target = open_folder(setup, &folder.into())?;
    let is_source = others.origin.sources().first().is_some_and(|top| *top == target.stored_at(&target.top));
    // Every other change becomes part of the copy's start, so that only `files` are left as its work.
    let mut changed = std::mem::take(&mut others.changed);
    changed.retain(|name| !files.contains(&shown_name(copy, &others, name)));
    others.changed = changed;
    others.adopt_as_start()?;
    // Others may write the folder that the copy was made from, and must get no markers. An agent's own worktree stood still.
    let applied = if is_source {
        apply::apply_if_current(setup, &layout, folder)?
    } else {
        Some(apply::apply(setup, &layout, folder)?)
    };
    match applied {
        Some(applied) if applied.conflicts.is_empty() => Ok(()),
        _ => Err(io::Error::other("its files have changed while the check ran")),
    }
}

fn gather(setup: &Setup, worktree: &Worktree) -> io::Result<Work> {
    Work::gather(setup, &upgraded(setup, worktree)?, &Default::default())
}

/// The worktree, once whatever a dead process had begun with it is finished or undone.
fn recovered(setup: &Setup, worktree: &Worktree) -> io::Result<Layout> {
    let layout = upgraded(setup, worktree)?;
    recovery::clear_for(setup, &layout)?;
    Ok(layout)
}

/// The worktree, upgraded if the first release made it.
fn upgraded(setup: &Setup, worktree: &Worktree) -> io::Result<Layout> {
    let layout = layout_of(setup, worktree)?;
    // It becomes an argument of git, so it must be nothing but a commit's id.
    let base = worktree.state["base"].as_str().filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    legacy::upgrade(setup, &layout, base)?;
    Ok(layout)
}

fn layout_of(setup: &Setup, worktree: &Worktree) -> io::Result<Layout> {
    let path = worktree.path.display();
    let worktrees = setup.places().worktrees();
    let elsewhere = || io::Error::other(format!("{path} is not in {}", worktrees.display()));
    Layout::around(setup, &worktree.path).map(|(layout, _)| layout).ok_or_else(elsewhere)
}
