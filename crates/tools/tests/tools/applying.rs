//! An apply is all or nothing, and a dead process leaves nothing behind.

use std::{env, fs::File};

use depute_subagent::{AgentId, Applied, Ending, Isolation};
use depute_tools::{Worktrees, clear_leftovers};

use crate::{
    repository::{Repository, applied},
    world::{assert_fails, rerun_in_namespace},
};

const START: &str =
    "mkdir -p gone/deep closed; touch gone/deep/x closed/x; chmod 600 a; git add .; git commit -qm More";
const WORK: &str =
    "sed -i s/9/nine/ a; rm -r gone b; seq 3000 > gone; mkdir -p b/new; ln -s a b/new/link; echo x > closed/x";
const TREE: &str = "find . -path ./.git -prune -o -printf '%p %y %m\n' -type f -exec cat {} + | sort";

#[tokio::test]
async fn on_a_full_disk_the_files_are_as_they_were_until_there_is_room_for_all() {
    if env::var_os("SMALL_DISK").is_none() {
        let disk = tempfile::tempdir().unwrap();
        let script = format!("export TMPDIR={}; mount -t tmpfs -o size=2m tmpfs $TMPDIR", disk.path().display());
        return rerun_in_namespace("applying::on_a_full_disk", "SMALL_DISK", &script);
    }
    let repository = Repository::new("", START);
    let (world, worktree) = (&repository.world, repository.create(WORK).await);
    world.sh("sed -i s/1/one/ a");
    let before = world.sh(TREE);
    world.sh("cat /dev/zero > ../filler || :");
    let filler = File::options().write(true).open(world.path("../filler")).unwrap();

    let mut failures = 0;
    while repository.worktrees.end(&worktree, Ending::ApplyTo(&world.paths.workspace)).await.is_err() {
        assert_eq!(world.sh(TREE), before, "after {failures} failures");
        assert_eq!(repository.worktrees.receipt(&worktree).await, Ok(None));
        filler.set_len(filler.metadata().unwrap().len() - 4096).unwrap();
        failures += 1;
    }
    assert!(failures > 10);
    assert_eq!(
        world.sh("xargs < a; stat -c %a a; wc -l < gone; readlink b/new/link"),
        "one 2 3 4 5 6 7 8 nine\n600\n3000\na\n"
    );
    repository.assert_no_worktree_is_left();
}

#[tokio::test]
async fn an_error_after_some_files_are_in_place_puts_them_back() {
    if env::var_os("OWN_MOUNTS").is_none() {
        return rerun_in_namespace("applying::an_error_after_some", "OWN_MOUNTS", ":");
    }
    let repository = Repository::new("", START);
    let (world, worktree) = (&repository.world, repository.create(WORK).await);
    // Nothing can be renamed into another mount, and `closed/x` is not the first file.
    world.sh("mount --bind closed closed");
    let before = world.sh(TREE);
    let failed = repository.worktrees.end(&worktree, Ending::ApplyTo(&world.paths.workspace)).await;
    assert_eq!(world.sh(TREE), before);
    assert_fails(failed, "No file was changed");

    world.sh("umount closed");
    assert_eq!(repository.apply(&worktree).await.conflicts, [""; 0]);
}

#[tokio::test]
async fn modes_are_kept_but_for_what_the_agent_made_executable() {
    let repository = Repository::new("", "chmod 2640 a; chmod 700 b");
    let worktree =
        repository.create("chmod +x a; chmod -x b; echo key > c; chmod 000 c; mkdir -m 700 d; touch d/x").await;
    assert_eq!(repository.apply(&worktree).await, applied(&["a", "b", "c", "d/x"], &[]));
    assert_eq!(repository.world.sh("stat -c %a a b c d | xargs"), "2750 600 400 700\n");
}

#[tokio::test]
async fn a_receipt_lasts_until_the_journal_has_it() {
    let repository = Repository::new("", "");
    let worktree = repository.create("echo new > c").await;
    let done = repository.apply(&worktree).await;
    let next_process = Worktrees::new(&repository.world.settings, &repository.world.paths, Vec::new());
    assert_eq!(next_process.receipt(&worktree).await, Ok(Some(done)));
    next_process.recorded(&worktree).await;
    assert_eq!(next_process.receipt(&worktree).await, Ok(None));
}

#[tokio::test]
async fn a_worktree_that_a_dead_process_never_used_is_cleared_away_and_one_with_work_is_not() {
    let repository = Repository::new("", "");
    let world = &repository.world;
    let (half_made, unused, used) =
        (repository.create("").await, repository.create("").await, repository.create("touch c").await);
    // What the claims of a process look like once it has died.
    repository.sh(&half_made, "mkdir ../../tmp/making-${PWD##*/}; rm a $PWD.notes/origin");
    for worktree in [&unused, &used] {
        repository.sh(worktree, "mkdir ../../tmp/making-${PWD##*/}; touch ../../tmp/making-${PWD##*/}/ready");
    }
    let live =
        repository.worktrees.create(AgentId::random(), &world.paths.workspace, &Default::default()).await.unwrap();

    clear_leftovers(&world.settings, &world.paths);
    assert_eq!([&half_made, &unused, &used, &live].map(|it| it.path.exists()), [false, false, true, true]);
    assert_eq!(repository.worktrees.receipt(&unused).await, Ok(Some(Applied::default())));
}

#[tokio::test]
async fn a_copy_that_a_power_cut_left_empty_does_not_empty_the_users_file() {
    let repository = Repository::new("", "touch -d 2020-01-01 a");
    let worktree = repository.create("sleep 0.02; : > a; touch -d 2020-01-01 a; : > b").await;
    assert_eq!(repository.changed(&worktree).await, ["b"]);
}

#[tokio::test]
async fn a_locked_repository_holds_up_no_other() {
    let (stuck, mut other) = (Repository::new("", ""), Repository::new("", "").world);
    other.paths.home = stuck.world.paths.home.clone();
    let other = Repository::of(other);
    let lock = File::open(&stuck.world.paths.workspace).unwrap();
    lock.lock().unwrap();

    let waiting = stuck.create("");
    let meanwhile = async {
        let worktree = other.create("touch c").await;
        assert_eq!(other.apply(&worktree).await, applied(&["c"], &[]));
        drop(lock);
    };
    assert!(tokio::join!(waiting, meanwhile).0.path.exists());
}
