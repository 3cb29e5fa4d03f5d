//! What a merge queue does: it copies work into a new worktree, and applies that if the folder has not moved on.

use std::{env, path::PathBuf, process::Stdio, sync::Arc};

use depute_config::Paths;
use depute_subagent::{AgentId, Applied, Ending, Isolation, IsolationError, Worktree};
use depute_tools::{Worktrees, clear_leftovers};
use tokio::task::JoinSet;

use crate::{
    repository::{Repository, applied},
    world::{assert_fails, rerun, until},
};

const TREE: &str = "find . -path ./.git -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort";

impl Repository {
    /// A new worktree with the work of `from`, and what the copying reported.
    async fn copy_of(&self, from: &Worktree) -> (Worktree, Applied) {
        let workspace = &self.world.paths.workspace;
        let into = self.worktrees.create(AgentId::random(), workspace, &Default::default()).await.unwrap();
        let copied = self.worktrees.copy_work(from, &into).await.unwrap();
        self.worktrees.recorded(&into).await;
        (into, copied)
    }

    async fn apply_if_current(&self, worktree: &Worktree) -> Result<Option<Applied>, IsolationError> {
        self.worktrees.apply_if_current(worktree, &self.world.paths.workspace).await
    }

    async fn discard(&self, worktree: &Worktree) {
        self.worktrees.end(worktree, Ending::Discard).await.unwrap();
    }
}

#[tokio::test]
async fn every_kind_of_change_reaches_the_folder_through_another_worktree() {
    let rules = "[permissions]\nallow = ['write(.vscode/tasks.json)']";
    let start = "mkdir d; seq 50 > d/x; echo moved > m; git add .; git commit -qm More; echo old > old.log";
    let repository = Repository::new(rules, start);
    let work = r"chmod +x a; rm b; printf '\0\1' > é; chmod 600 é; mv d/x y; rmdir d; ln -s a d; mv m m.log";
    let from = repository.create(work).await;
    for name in ["new.log", "old.log", ".vscode/tasks.json"] {
        let agent = repository.agent(&from);
        let _ = agent.read(name).await;
        agent.write(name, "written\n").await.unwrap();
    }
    let changes = repository.worktrees.changes(&from).await.unwrap();
    let files = [".vscode/tasks.json", "a", "b", "d", "d/x", "m", "m.log", "new.log", "old.log", "y", "é"];
    let before = repository.world.sh(TREE);

    let (into, copied) = repository.copy_of(&from).await;
    assert_eq!(copied, applied(&files, &[]));
    assert_eq!(repository.worktrees.copy_work(&from, &into).await, Ok(Applied::default()));
    for worktree in [&from, &into] {
        assert_eq!(repository.worktrees.changes(worktree).await.unwrap(), changes);
        assert_eq!(repository.worktrees.receipt(worktree).await, Ok(None));
    }
    assert_eq!(repository.world.sh(TREE), before);

    assert_eq!(repository.apply_if_current(&into).await, Ok(Some(applied(&files, &[]))));
    assert_eq!(repository.world.sh(TREE), repository.sh(&from, TREE));
    let (again, copied) = repository.copy_of(&from).await;
    assert_eq!(copied, Applied::default());
    assert_eq!(repository.apply(&from).await, Applied::default());
    repository.discard(&again).await;
    repository.assert_no_worktree_is_left();
}

#[tokio::test]
async fn markers_are_a_conflict_until_they_are_resolved() {
    let repository = Repository::new("", "echo '>>>>>>> worktree/agent-ID' > manual");
    let first = repository.create("sed -i s/5/theirs/ a; echo more >> manual").await;
    repository.world.sh("sed -i s/5/ours/ a");
    let (second, copied) = repository.copy_of(&first).await;
    assert_eq!(copied, applied(&["a", "manual"], &["a"]));
    assert_fails(repository.apply_if_current(&second).await, ": a. No file was changed");

    let (third, copied) = repository.copy_of(&second).await;
    assert_eq!(copied, applied(&["a", "manual"], &["a"]));
    assert_eq!(repository.sh(&third, "cat a"), repository.sh(&second, "cat a"));
    assert_eq!(repository.apply(&second).await, applied(&["manual"], &["a"]));
    assert_eq!(repository.world.sh("xargs < a"), "1 2 3 4 ours 6 7 8 9\n");

    repository.sh(&third, "sed -i '/^[=>]/d' a");
    assert_eq!(repository.copy_of(&third).await.1.conflicts, ["a"]);
    repository.sh(&third, "sed -i '/^</d' a");
    let (fourth, _) = repository.copy_of(&third).await;
    assert_eq!(repository.apply_if_current(&fourth).await, Ok(Some(applied(&["a"], &[]))));
    assert_eq!(repository.world.sh("xargs < a"), "1 2 3 4 ours theirs 6 7 8 9\n");
}

#[tokio::test]
async fn a_conflict_that_cannot_have_markers_keeps_the_agents_side_in_a_folder() {
    let repository = Repository::new("", "");
    let first = repository.create(r"printf '\0theirs' > b; mkdir c; echo x > c/x").await;
    repository.world.sh(r"printf '\0ours' > b; touch c");
    let aside = format!("depute-conflict-{}", first.path.file_name().unwrap().display());
    let (b, x) = (&*format!("{aside}/b"), &*format!("{aside}/c/x"));
    let (second, copied) = repository.copy_of(&first).await;
    assert_eq!(copied, applied(&[b, x], &["b", "c/x", b, x]));
    repository.discard(&first).await;

    assert_eq!(repository.copy_of(&second).await.1.conflicts, [b, x]);
    assert_fails(repository.apply_if_current(&second).await, b);
    repository.agent(&second).shell(&format!("cat {b} > b; mv {x} x; rm -r {aside}")).await.unwrap();
    assert_eq!(repository.apply_if_current(&second).await, Ok(Some(applied(&["b", "x"], &[]))));
    assert_eq!(repository.world.sh("cat b x"), "\0theirsx\n");
}

#[tokio::test]
async fn a_build_sees_the_copied_sources_as_new() {
    let repository = Repository::new("", "echo out/ >> .gitignore; mkdir out; echo 'echo start' > main");
    let from = repository.create("echo 'echo own' > main; touch -d 2020-01-01 main").await;
    let build_and_run = "if [ main -nt out/main ]; then cat main > out/main; fi; sh out/main";
    repository.world.sh("cat main > out/main");
    let ((before, _), (after, _)) = (repository.copy_of(&from).await, repository.copy_of(&from).await);
    assert_eq!(repository.agent(&before).shell(build_and_run).await.unwrap(), "own\n");
    repository.world.sh("cat main > out/main");
    assert_eq!(repository.agent(&after).shell(build_and_run).await.unwrap(), "own\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn many_tasks_can_start_from_the_same_work_at_once() {
    let start = "for n in $(seq 40); do seq 999 > f$n; done; touch -d 2020-01-01 f*; git add .; git commit -qm More";
    let repository = Arc::new(Repository::new("", start));
    let from = repository.create("sed -i 1d f*").await;
    repository.world.sh("sed -i '$d' f*");
    let copy = |_| {
        let (repository, from) = (repository.clone(), from.clone());
        async move { repository.copy_of(&from).await.1 }
    };
    for copied in (0..6).map(copy).collect::<JoinSet<_>>().join_all().await {
        assert_eq!((copied.files.len(), copied.conflicts.len()), (40, 0));
    }
}

#[tokio::test]
async fn only_another_apply_or_an_edit_of_a_changed_file_makes_a_worktree_stale() {
    let repository = Repository::new("", "");
    let world = &repository.world;
    let (first, second) = (repository.create("touch c").await, repository.create("touch d").await);
    let other_process = Worktrees::new(&world.settings, &world.paths, Vec::new());
    other_process.end(&first, Ending::ApplyTo(&world.paths.workspace)).await.unwrap();
    assert_eq!(repository.apply_if_current(&second).await, Ok(None));

    for (work, edit) in
        [("sed -i 1d a", "echo 10 >> a"), ("rm a", "chmod +x a"), ("touch e", "touch e"), ("echo >> e", "rm e")]
    {
        let worktree = repository.create(&format!("{work}; touch other")).await;
        let before = world.sh(&format!("{edit}; {TREE}"));
        assert_eq!(repository.apply_if_current(&worktree).await, Ok(None), "{edit}");
        assert_eq!(repository.worktrees.receipt(&worktree).await, Ok(None));
        assert_eq!(world.sh(TREE), before);
    }

    for name in ["f", "g", "h"] {
        let worktree = repository.create(&format!("echo {name} | tee {name} >> a")).await;
        world.sh("echo more >> b; echo more >> server.log; touch a");
        assert_eq!(repository.apply_if_current(&worktree).await, Ok(Some(applied(&["a", name], &[]))));
    }
}

#[tokio::test]
async fn only_an_edit_of_a_tracked_file_counts_as_a_change_of_the_source() {
    let prepare = "touch results; ln -s b link; touch -h -d 2020-01-01 link; git add link; git commit -qm Link";
    let repository = Repository::new("[worktree]\nsetup = 'sed -i 1d a; echo made > made'", prepare);
    for (edit, counts) in [
        ("echo more | tee -a results server.log new", false),
        ("echo more >> b", true),
        ("echo more >> a", true),
        ("touch c; git add c; git commit -qm More", true),
        ("git rm -q c", true),
        ("ln -sf a link", true),
        ("git commit -qam Rest", false),
    ] {
        let worktree = repository.create("echo work >> b").await;
        repository.world.sh(edit);
        assert_eq!(repository.worktrees.has_source_changed(&worktree).await, Ok(counts), "{edit}");
    }
}

#[tokio::test]
async fn an_apply_into_a_parents_worktree_makes_only_its_other_children_stale() {
    let repository = Repository::new("", "");
    let parent = repository.create("").await;
    let children = [repository.child_of(&parent).await, repository.child_of(&parent).await];
    repository.sh(&children[0], "touch c");
    repository.sh(&children[1], "touch d");
    assert_eq!(repository.apply_if_current(&children[1]).await, Ok(None));
    let worktrees = &repository.worktrees;
    assert_eq!(worktrees.apply_if_current(&children[0], &parent.path).await, Ok(Some(applied(&["c"], &[]))));
    assert_eq!(worktrees.apply_if_current(&children[1], &parent.path).await, Ok(None));
    assert_eq!(repository.apply_if_current(&parent).await, Ok(Some(applied(&["c"], &[]))));
}

#[tokio::test]
async fn what_the_setup_changed_does_not_make_a_worktree_stale() {
    let repository = Repository::new("[worktree]\nsetup = 'sed -i 1d a; echo made > c'", "");
    let (into, _) = repository.copy_of(&repository.create("echo 10 | tee -a a >> c").await).await;
    assert_eq!(repository.apply_if_current(&into).await, Ok(Some(applied(&["a", "c"], &[]))));
    assert_eq!(repository.world.sh("cat a c | xargs"), "1 2 3 4 5 6 7 8 9 10 made 10\n");
}

#[tokio::test]
async fn a_change_that_is_held_back_stops_all_the_others() {
    let repository = Repository::new("", "");
    let worktree = repository.create("mkdir .vscode d; touch .vscode/tasks.json c d/x").await;
    let before = repository.world.sh(&format!("touch d; {TREE}"));
    assert_fails(repository.apply_if_current(&worktree).await, ": .vscode/tasks.json, d/x. No file was changed");
    assert_eq!(repository.world.sh(TREE), before);
    assert_eq!(repository.worktrees.receipt(&worktree).await, Ok(None));
    // Nor does a detour open the protected path.
    let (into, copied) = repository.copy_of(&worktree).await;
    assert!(copied.conflicts.contains(&".vscode/tasks.json".into()) && !into.path.join(".vscode").exists());
}

#[tokio::test]
async fn the_diff_differs_whenever_a_file_does() {
    let repository = Repository::new("", "truncate -s 17M large; echo 'b -diff' > .gitattributes");
    let worktree = repository.create("").await;
    let mut diffs = vec![String::new()];
    let in_large = |byte| format!("printf {byte} | dd of=large bs=1 seek=9999999 conv=notrunc");
    let edits = [r"printf '\0a' > c", r"printf '\0b' > c", "chmod +x c", r"printf '\376' > a", r"printf '\377' > a"];
    let more = ["echo 1 > b", "echo 2 > b", "touch d", "ln -sf a d", "ln -sf b d", &in_large(1), &in_large(2)];
    for edit in edits.into_iter().chain(more) {
        repository.sh(&worktree, edit);
        let diff = repository.worktrees.changes(&worktree).await.unwrap().diff;
        assert!(!diffs.contains(&diff), "{edit}");
        diffs.push(diff);
    }
}

#[tokio::test]
async fn a_kill_during_the_copy_leaves_the_work_whole_and_nothing_half_made() {
    if let Some(from) = env::var_os("COPY_FROM").map(PathBuf::from) {
        let root = from.ancestors().nth(3).unwrap();
        let paths = Paths { workspace: root.join("work"), home: root.join("state"), user_home: None };
        let worktrees = Worktrees::new(&"".parse().unwrap(), &paths, Vec::new());
        let into = worktrees.create(AgentId::random(), &paths.workspace, &Default::default()).await.unwrap();
        let earlier = Worktree { path: env::var_os("COPY_FIRST").unwrap().into(), ..into.clone() };
        worktrees.copy_work(&earlier, &into).await.unwrap();
        worktrees.copy_work(&Worktree { path: from, ..earlier }, &into).await.unwrap();
        return;
    }
    let repository = Repository::new("", "");
    let (world, first) = (&repository.world, repository.create("touch c").await);
    let from = repository.create("seq 1000 | split -l 1 -a 3").await;
    let changes = repository.worktrees.changes(&from).await.unwrap();

    let mut copier = rerun("queue::a_kill_during_the_copy");
    copier.env("COPY_FIRST", &first.path).env("COPY_FROM", &from.path);
    let mut copier = copier.stdout(Stdio::null()).spawn().unwrap();
    let staging = format!(".depute-apply-{}", from.path.file_name().unwrap().display());
    let all = || from.path.parent().unwrap().read_dir().unwrap().flatten();
    until(|| all().any(|worktree| worktree.path().join(&staging).exists())).await;
    copier.kill().unwrap();
    assert!(!copier.wait().unwrap().success());

    clear_leftovers(&world.settings, &world.paths);
    assert_eq!(repository.worktrees.changes(&from).await.unwrap(), changes);
    assert_eq!(repository.apply(&from).await.files.len(), 1000);
    repository.discard(&first).await;
    repository.assert_no_worktree_is_left();
}
