//! Applies on a small tmpfs, with more of it free each time, until an apply succeeds.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{
    change::{State, Trees, Waiting},
    flaw::Flaw,
    tally::Tally,
};
use crate::{project::Run, scratch::Scratch};

const PAGE_BYTES: u64 = 4096;
/// Several times what the repository, its worktree and the journal need together.
const DISK_BYTES: u64 = 32 << 20;

/// Starts this program again, where it may mount a tmpfs whoever the user is. Returns whether it found no flaw.
pub(super) fn run_in_namespace(binary: &Path, step: u64) -> Result<bool> {
    let mut again = Command::new("unshare");
    again.arg("-Urm").arg(env::current_exe()?).args(["apply-faults", "--may-mount", "--step", &step.to_string()]);
    Ok(again.arg("--binary").arg(binary).status().context("`unshare` did not start")?.success())
}

pub(super) fn run(binary: &Path, trees: &Trees, step: u64) -> Result<()> {
    let disk = SmallDisk::mount()?;
    let (small, roomy) = (disk.0.path(), &*env::temp_dir());
    let mut is_sound = true;
    for (title, for_workspace, for_home) in [
        ("the workspace and $DEPUTE_HOME on a full disk", small, small),
        ("the workspace on a full disk", small, roomy),
        ("$DEPUTE_HOME on a full disk", roomy, small),
    ] {
        let mut tally = Tally::default();
        let mut free_pages = 0;
        loop {
            let waiting = Waiting::prepare(Scratch::on_disks(binary, for_workspace, for_home)?, trees)?;
            disk.fill_but_for(free_pages).context("no apply succeeds, however much of the disk is free")?;
            let output = waiting.apply().output()?;
            let first_flaw = check_answer(&waiting, &output)?;
            disk.empty()?;
            let (state, mut flaws) = waiting.recover()?;
            flaws.extend(first_flaw);
            tally.add(&format!("with {free_pages} pages free"), state, flaws);
            if output.status.success() {
                break;
            }
            free_pages += step;
        }
        is_sound &= tally.report(&format!("{title}, 0 to {free_pages} pages free"));
    }
    ensure!(is_sound, "a full disk left a flaw");
    Ok(())
}

/// A process that was not killed must itself leave the folder whole, and say truly whether it is merged.
fn check_answer(waiting: &Waiting<'_>, output: &Output) -> Result<Option<Flaw>> {
    let said = String::from_utf8_lossy(&output.stderr);
    let claims_merge = output.status.success() || said.contains("were applied");
    Ok(match waiting.state("after the apply, the folder is neither as it was nor as merged")? {
        Err(flaw) => Some(flaw),
        Ok(State::Merged) if !claims_merge => Some(Flaw::new("the error does not say that the files are merged", said)),
        Ok(State::AsItWas) if claims_merge => Some(Flaw::new("the apply claims a merge that it did not make", said)),
        Ok(_) => None,
    })
}

/// A tmpfs, mounted on a temporary folder until this is dropped.
struct SmallDisk(TempDir);

impl SmallDisk {
    fn mount() -> Result<Self> {
        let folder = TempDir::with_prefix("depute-disk-")?;
        let size = format!("size={DISK_BYTES}");
        Command::new("mount").args(["-t", "tmpfs", "-o", &size, "tmpfs"]).arg(folder.path()).read()?;
        Ok(Self(folder))
    }

    fn fill_but_for(&self, free_pages: u64) -> Result<()> {
        let mut filler = File::create(self.filler())?;
        let ending = io::copy(&mut io::repeat(1).take(DISK_BYTES + 1), &mut filler);
        ensure!(ending.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull), "the disk did not fill");
        let length = filler.metadata()?.len().checked_sub(free_pages * PAGE_BYTES);
        Ok(filler.set_len(length.context("the disk has fewer pages to free")?)?)
    }

    fn empty(&self) -> io::Result<()> {
        fs::remove_file(self.filler())
    }

    fn filler(&self) -> PathBuf {
        self.0.path().join("filler")
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(self.0.path()).read();
    }
}
