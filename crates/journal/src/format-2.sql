-- From format 1 to format 2. Stored entries stay as they are: format 2 only adds kinds of records.

-- False until a run makes a worktree. It is true for the runs of format 1, so that none of them has to be read here,
-- and for those that an older Depute, which still has the journal open, goes on to add.
ALTER TABLE runs ADD COLUMN may_have_worktrees INTEGER NOT NULL DEFAULT TRUE;
CREATE INDEX unapplied_runs ON runs (workspace) WHERE may_have_worktrees AND settled_at IS NULL;

PRAGMA user_version = 2;
