//! Worktrees that the first release has left. `OLD_WORKTREE` makes one as it did.

use depute_subagent::{Ending, Isolation, Worktree};
use serde_json::json;

use crate::repository::{Repository, applied};

const OLD_WORKTREE: &str = r#"
    top=$(realpath -m ../state/worktrees/old); mkdir -p $top.notes/objects/info $top.notes/originals
    export GIT_INDEX_FILE=$top.notes/index; git add -A; base=$(git commit-tree -p HEAD -m Snapshot $(git write-tree))
    rm $GIT_INDEX_FILE; unset GIT_INDEX_FILE
    git update-ref refs/depute/old $base; git worktree add -q --detach $top $base
    printf %s $PWD/.git > $top.repository; printf %s $PWD/.git/objects > $top.notes/objects/info/alternates
    cp -p copied.log $top; cp -p copied.log $top.notes/originals
    printf %s $base"#;

fn old_worktree(script: &str, work: &str) -> (Repository, Worktree) {
    let repository = Repository::new("", &format!("echo dirty >> b; seq 9 > copied.log; echo dep > dep.log; {script}"));
    let base = repository.world.sh(OLD_WORKTREE);
    let worktree = Worktree { path: repository.world.paths.home.join("worktrees/old"), state: json!({"base": base}) };
    repository.sh(&worktree, work);
    (repository, worktree)
}

#[tokio::test]
async fn it_is_applied_whole_and_leaves_the_repository() {
    let work = "sed -i s/9/nine/ a copied.log; rm b; echo new | tee c report.log; mkdir .cache; touch .cache/x.log";
    let (repository, worktree) = old_worktree("git config core.autocrlf true; sed -i 's/$/\\r/' a b .gitignore", work);
    repository.world.sh("sed -i s/1/one/ a copied.log");
    assert_eq!(repository.apply(&worktree).await, applied(&["a", "b", "c", "copied.log", "report.log"], &[]));
    assert_eq!(repository.world.sh("sed -sn '1p;$p' a copied.log"), "one\r\nnine\r\none\nnine\n");
    repository.assert_no_worktree_is_left();
}

#[tokio::test]
async fn its_agent_goes_on_with_the_dependencies_and_with_git() {
    let (repository, worktree) = old_worktree("", "echo own > a");
    assert_eq!(repository.agent(&worktree).shell("cat dep.log; git status -s").await.unwrap(), "dep\n M a\n");
    assert_eq!(repository.apply(&worktree).await, applied(&["a"], &[]));
}

#[tokio::test]
async fn a_conflict_that_the_user_has_resolved_stays_resolved() {
    let (repository, worktree) = old_worktree("", "echo theirs > a; echo later > c");
    let top = &repository.world.paths.workspace;
    let blob = repository.sh(&worktree, "GIT_OBJECT_DIRECTORY=$PWD.notes/objects git hash-object -w a");
    let list = format!("{} {:?}\x00100644 {}\ta", top.display(), top.metadata().unwrap().created().ok(), blob.trim());
    repository.world.put(worktree.path.with_extension("notes").join("delivered"), list);
    repository.world.put("a", "resolved\n");
    assert_eq!(repository.apply(&worktree).await, applied(&["c"], &[]));
}

#[tokio::test]
async fn it_can_be_discarded() {
    let (repository, worktree) = old_worktree("", "echo own > a");
    repository.worktrees.end(&worktree, Ending::Discard).await.unwrap();
    repository.assert_no_worktree_is_left();
}

#[tokio::test]
async fn its_checkouts_line_ends_are_no_conflict() {
    let (repository, worktree) = old_worktree("echo '* text eol=crlf' > .gitattributes", "sed -i s/9/nine/ a");
    assert_eq!(repository.apply(&worktree).await, applied(&["a"], &[]));
    assert!(repository.world.text("a").ends_with("\n8\nnine\n"));
}
