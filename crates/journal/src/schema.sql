-- Format 1, from which format-2.sql leads to today's.
-- Only `chunks` holds facts: `runs` and `agents` are derived from it, so that runs can be found.

CREATE TABLE runs (
    key        INTEGER PRIMARY KEY,  -- grows in the order in which runs began
    id         TEXT NOT NULL UNIQUE,
    workspace  TEXT,
    length     INTEGER NOT NULL,     -- how many entries it has
    unfinished INTEGER NOT NULL,
    settled_at INTEGER               -- when it was closed with nothing left to resume or apply
) STRICT;
CREATE INDEX runs_by_workspace ON runs (workspace);
CREATE INDEX unfinished_runs ON runs (workspace) WHERE unfinished;
CREATE INDEX settled_runs ON runs (settled_at) WHERE settled_at IS NOT NULL;

CREATE TABLE chunks (
    run     INTEGER NOT NULL,
    seq     INTEGER NOT NULL,        -- the place in the run of the first of these entries
    crc32   INTEGER NOT NULL,        -- of `entries`, as SQLite does not check what a row holds
    entries TEXT NOT NULL,           -- a JSON array
    UNIQUE (run, seq)
) STRICT;

CREATE TABLE agents (
    run INTEGER NOT NULL,
    id  TEXT NOT NULL,
    PRIMARY KEY (run, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX agents_by_id ON agents (id);
