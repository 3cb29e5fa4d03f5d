//! A real repository with worktrees.

use std::sync::Arc;

use depute_subagent::{AgentId, Applied, Ending, Isolation, Worktree};
use depute_tools::Worktrees;

use crate::world::{Agent, World};

pub(crate) struct Repository {
    pub(crate) world: World,
    pub(crate) worktrees: Arc<Worktrees>,
}

impl Repository {
    /// A repository whose one commit has the files `a` and `b`, after `script` has run in it.
    pub(crate) fn new(settings: &str, script: &str) -> Self {
        let world = World::new(settings);
        world.sh("git init -q; seq 9 > a; echo b > b; echo '*.log' > .gitignore; git add .; git commit -qm Start");
        world.sh(script);
        Self::of(world)
    }

    pub(crate) fn of(world: World) -> Self {
        Self { worktrees: Arc::new(Worktrees::new(&world.settings, &world.paths, Vec::new())), world }
    }

    pub(crate) async fn create(&self, script: &str) -> Worktree {
        let worktree =
            self.worktrees.create(AgentId::random(), &self.world.paths.workspace, &Default::default()).await.unwrap();
        self.worktrees.recorded(&worktree).await;
        self.sh(&worktree, script);
        worktree
    }

    pub(crate) async fn child_of(&self, parent: &Worktree) -> Worktree {
        let child = self.worktrees.create(AgentId::random(), &parent.path, &Default::default()).await.unwrap();
        self.worktrees.recorded(&child).await;
        child
    }

    pub(crate) fn agent(&self, worktree: &Worktree) -> Agent {
        self.world.agent_in(&worktree.path)
    }

    pub(crate) fn sh(&self, worktree: &Worktree, script: &str) -> String {
        self.world.sh(&format!("cd {}; {script}", worktree.path.display()))
    }

    pub(crate) async fn changed(&self, worktree: &Worktree) -> Vec<String> {
        self.worktrees.changes(worktree).await.unwrap().files
    }

    pub(crate) async fn apply(&self, worktree: &Worktree) -> Applied {
        self.worktrees.end(worktree, Ending::ApplyTo(&self.world.paths.workspace)).await.unwrap()
    }

    pub(crate) fn assert_no_worktree_is_left(&self) {
        let home = self.world.paths.home.display();
        let left =
            self.world.sh(&format!("git worktree list | sed 1d; git for-each-ref refs/depute; find {home}/{{worktrees,tmp}}/* .depute* 2>&- || :"));
        assert_eq!(left, "");
    }
}

pub(crate) fn applied(files: &[&str], conflicts: &[&str]) -> Applied {
    let owned = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    Applied { files: owned(files), conflicts: owned(conflicts) }
}
