//! How a worktree is kept in `$DEPUTE_HOME`. `mounted` uses that while an agent works, and `worktree` before and after.

pub(crate) mod copy;
pub(crate) mod layout;
pub(crate) mod start;
