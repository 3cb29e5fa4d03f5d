CREATE TABLE tasks (
    run          TEXT    PRIMARY KEY,
    tenant       TEXT    NOT NULL,
    context      TEXT    NOT NULL,
    state        TEXT    NOT NULL,
    submitted_at INTEGER NOT NULL,
    updated_at   INTEGER NOT NULL,
    version      INTEGER NOT NULL,
    details      BLOB    NOT NULL
) STRICT;

CREATE INDEX tasks_by_time ON tasks (tenant, updated_at, run);
CREATE INDEX tasks_by_state ON tasks (tenant, state, updated_at, run);
CREATE INDEX tasks_by_context ON tasks (tenant, context, updated_at, run);

-- An order may be megabytes long, and SQLite would write it again with each change of its task's row.
CREATE TABLE orders (
    run  TEXT PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    json BLOB NOT NULL
) STRICT;

PRAGMA user_version = 1;
