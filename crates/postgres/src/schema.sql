-- Format 1 of the journal. Each write that other runs could wait for is one call of a function. So no lock is held
-- while a client is asked for its next statement, and a frozen or cut-off client holds up nobody.
--
-- Text that comes from users is stored as JSON or as bytes, since `text` and `jsonb` refuse NUL. A `tenant` is a name
-- as JSON, or `null`. A `day` counts from 1 January 1970, in UTC, and `nanos` are billionths of a dollar.

-- Only `chunks` holds facts: `runs` and `agents` are derived from it, so that runs can be found.
CREATE TABLE depute.runs (
    key           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,  -- grows in the order in which runs began
    id            text COLLATE "C" NOT NULL UNIQUE,
    workspace     bytea,                                            -- the SHA-256 of its path, which may be long
    tenant        text COLLATE "C" NOT NULL,
    length        bigint NOT NULL,                                  -- how many entries it has
    unfinished    boolean NOT NULL,
    had_worktrees boolean NOT NULL,
    settled_at    bigint                                            -- when it was closed with nothing to resume or apply
);
CREATE INDEX runs_by_workspace ON depute.runs (workspace, key);
CREATE INDEX runs_by_tenant ON depute.runs (tenant, key);
CREATE INDEX unfinished_runs ON depute.runs (tenant, key) WHERE unfinished;
CREATE INDEX unapplied_runs ON depute.runs (workspace) WHERE had_worktrees AND settled_at IS NULL;
CREATE INDEX settled_runs ON depute.runs (settled_at) WHERE settled_at IS NOT NULL;

-- A row for each append.
CREATE TABLE depute.chunks (
    run     bigint NOT NULL,
    length  bigint NOT NULL,  -- the run's length with these entries
    entries bytea NOT NULL,   -- a JSON array
    PRIMARY KEY (run, length)
);

CREATE TABLE depute.agents (
    run bigint NOT NULL,
    id  text COLLATE "C" NOT NULL,
    PRIMARY KEY (run, id)
);
CREATE INDEX agents_by_id ON depute.agents (id);

-- An owner may append for as long as its row is here. Whoever finds a row expired removes it before acting on that, so
-- an owner that others have taken for dead never appends again.
CREATE TABLE depute.leases (
    run        text COLLATE "C" PRIMARY KEY,
    epoch      bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    expires_at timestamptz NOT NULL
);

-- The owners' inboxes.
CREATE TABLE depute.requests (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    epoch   bigint NOT NULL REFERENCES depute.leases (epoch) ON DELETE CASCADE,
    request bytea NOT NULL  -- JSON
);
CREATE INDEX requests_by_epoch ON depute.requests (epoch);

-- An append only adds to `postings`, and never waits for a line. They are folded into `lines` later.
CREATE TABLE depute.postings (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant   text COLLATE "C" NOT NULL,
    postings bytea NOT NULL  -- JSON
);

CREATE TABLE depute.lines (
    tenant  text COLLATE "C" NOT NULL,
    day     integer NOT NULL,
    digest  bytea NOT NULL,  -- the SHA-256 of `subject`, which may be too long for an index
    subject bytea NOT NULL,  -- the labels and the model, as JSON
    balance bytea NOT NULL,  -- JSON
    PRIMARY KEY (tenant, day, digest)
);

-- What counts against allowances. Here `null` stands for all runs together. A row stays locked until its append is on
-- the disk, so each sum is split into 16 stripes, by the first digit of the run's id.
CREATE TABLE depute.sums (
    tenant text COLLATE "C" NOT NULL,
    day    integer NOT NULL,
    stripe text COLLATE "C" NOT NULL,
    tokens bigint NOT NULL,
    nanos  bigint NOT NULL,
    PRIMARY KEY (tenant, day, stripe)
);

CREATE TABLE depute.blocks (
    id               text COLLATE "C" PRIMARY KEY,
    run              text COLLATE "C" NOT NULL,
    tenant           text COLLATE "C" NOT NULL,
    day              integer NOT NULL,
    free_tokens      bigint NOT NULL,
    free_nanos       bigint NOT NULL,
    in_flight_tokens bigint NOT NULL,
    in_flight_nanos  bigint NOT NULL
);
CREATE INDEX blocks_by_run ON depute.blocks (run);
CREATE INDEX blocks_by_tenant ON depute.blocks (tenant);

-- Keeps a count between nothing and 2^60, so that no count which a server reports can make a sum overflow.
CREATE FUNCTION depute.clamped(amount numeric) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN greatest(0, least(1152921504606846976, amount));

-- Gives false, and changes nothing, if the run has another length than `p_from` or another owner than `p_epoch`.
-- The arrays at the end have an element for each posting, in the order of their days.
CREATE FUNCTION depute.append(
    p_run text, p_epoch bigint, p_from bigint, p_to bigint, p_entries bytea,
    p_workspace bytea, p_tenant text, p_agents text[], p_has_worktree boolean,
    p_unfinished boolean, p_settled_at bigint, p_ends_blocks boolean, p_ends_lease boolean,
    p_payer text, p_postings bytea,
    p_days integer[], p_blocks text[], p_tokens bigint[], p_nanos bigint[],
    p_in_flight_tokens bigint[], p_in_flight_nanos bigint[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    run_key bigint;
    whose text;
BEGIN
    IF p_epoch IS NULL THEN
        IF depute.is_owned(p_run) THEN RETURN false; END IF;
    ELSE
        -- The lock makes a takeover wait for this append, so that the next owner reads it.
        PERFORM FROM depute.leases WHERE run = p_run AND epoch = p_epoch FOR KEY SHARE;
        IF NOT FOUND THEN RETURN false; END IF;
    END IF;
    IF p_to = p_from THEN
        RETURN p_from = coalesce((SELECT length FROM depute.runs WHERE id = p_run), 0);
    END IF;

    IF p_from = 0 THEN
        INSERT INTO depute.runs (id, workspace, tenant, length, unfinished, had_worktrees, settled_at)
        VALUES (p_run, sha256(p_workspace), p_tenant, p_to, p_unfinished, p_has_worktree, p_settled_at)
        ON CONFLICT (id) DO NOTHING RETURNING key INTO run_key;
    ELSE
        UPDATE depute.runs SET length = p_to, unfinished = p_unfinished, settled_at = p_settled_at,
                               had_worktrees = had_worktrees OR p_has_worktree
        WHERE id = p_run AND length = p_from RETURNING key INTO run_key;
    END IF;
    IF run_key IS NULL THEN RETURN false; END IF;
    INSERT INTO depute.chunks VALUES (run_key, p_to, p_entries);
    IF cardinality(p_agents) > 0 THEN
        INSERT INTO depute.agents SELECT run_key, unnest(p_agents) ON CONFLICT DO NOTHING;
    END IF;

    IF cardinality(p_days) > 0 THEN
        INSERT INTO depute.postings (tenant, postings) VALUES (p_payer, p_postings);
        FOR i IN 1..cardinality(p_days) LOOP
            CONTINUE WHEN p_blocks[i] IS NULL;
            UPDATE depute.blocks SET
                free_tokens = depute.clamped(free_tokens - p_tokens[i]),
                free_nanos = depute.clamped(free_nanos - p_nanos[i]),
                in_flight_tokens = depute.clamped(in_flight_tokens + p_in_flight_tokens[i]),
                in_flight_nanos = depute.clamped(in_flight_nanos + p_in_flight_nanos[i])
            WHERE id = p_blocks[i];
        END LOOP;
        -- Every append locks its tenant's rows before those of all runs, and each by day, so none can deadlock.
        FOREACH whose IN ARRAY array_remove(ARRAY[p_payer], 'null') || 'null'::text LOOP
            FOR i IN 1..cardinality(p_days) LOOP
                INSERT INTO depute.sums AS sums
                VALUES (whose, p_days[i], left(p_run, 1), depute.clamped(p_tokens[i]), depute.clamped(p_nanos[i]))
                ON CONFLICT (tenant, day, stripe) DO UPDATE SET
                    tokens = depute.clamped(sums.tokens + p_tokens[i]),
                    nanos = depute.clamped(sums.nanos + p_nanos[i]);
            END LOOP;
        END LOOP;
    END IF;
    IF p_ends_blocks THEN DELETE FROM depute.blocks WHERE run = p_run; END IF;
    IF p_ends_lease THEN DELETE FROM depute.leases WHERE epoch = p_epoch; END IF;
    RETURN true;
END $$;

CREATE FUNCTION depute.is_owned(p_run text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM depute.leases WHERE run = p_run AND expires_at <= now();
    RETURN EXISTS (SELECT FROM depute.leases WHERE run = p_run);
END $$;

-- Gives the new owner's epoch, or null if the run has an owner.
CREATE FUNCTION depute.claim(p_run text, p_seconds double precision) RETURNS bigint LANGUAGE sql AS $$
    DELETE FROM depute.leases WHERE run = p_run AND expires_at <= now();
    INSERT INTO depute.leases (run, expires_at) VALUES (p_run, now() + make_interval(secs => p_seconds))
    ON CONFLICT (run) DO NOTHING RETURNING epoch;
$$;

-- Adds to a block, if that fits every quota. The arrays have an element for each quota, in the order of their tenants,
-- and a limit of null is none.
CREATE FUNCTION depute.draw(
    p_block text, p_run text, p_tenant text, p_day integer, p_tokens bigint, p_nanos bigint,
    p_whose text[], p_since integer[], p_token_limits bigint[], p_nano_limits bigint[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    taken record;
BEGIN
    FOR i IN 1..cardinality(p_whose) LOOP
        -- Draws take turns. Appends need not, since they only move amounts between a block and the sums.
        PERFORM pg_advisory_xact_lock(hashtextextended('depute allowance ' || p_whose[i], 0));
        SELECT coalesce(sum(tokens), 0) AS tokens, coalesce(sum(nanos), 0) AS nanos INTO taken FROM (
            SELECT tokens, nanos FROM depute.sums WHERE tenant = p_whose[i] AND day >= p_since[i]
            UNION ALL
            SELECT free_tokens, free_nanos FROM depute.blocks
            WHERE (tenant = p_whose[i] OR p_whose[i] = 'null') AND day >= p_since[i]
        ) AS parts;
        IF p_tokens > 0 AND p_tokens > p_token_limits[i] - taken.tokens
            OR p_nanos > 0 AND p_nanos > p_nano_limits[i] - taken.nanos THEN
            RETURN false;
        END IF;
    END LOOP;
    INSERT INTO depute.blocks AS blocks VALUES (p_block, p_run, p_tenant, p_day, p_tokens, p_nanos, 0, 0)
    ON CONFLICT (id) DO UPDATE SET
        free_tokens = depute.clamped(blocks.free_tokens + p_tokens),
        free_nanos = depute.clamped(blocks.free_nanos + p_nanos);
    RETURN true;
END $$;
