CREATE TABLE depute.tasks (
    run          text COLLATE "C" PRIMARY KEY,
    tenant       text COLLATE "C" NOT NULL,
    context      bytea NOT NULL,
    state        text COLLATE "C" NOT NULL,
    submitted_at bigint NOT NULL,
    updated_at   bigint NOT NULL,
    version      bigint NOT NULL,
    details      bytea NOT NULL,                 -- JSON
    -- False from when a task comes to need a worker until Temporal is known to have heard of that.
    handed_over  boolean NOT NULL DEFAULT false,
    -- Under `max_runs`, the tasks that need a worker stand in line, and only the first few have their turn.
    place        bigint,
    has_turn     boolean NOT NULL DEFAULT false
);
CREATE SEQUENCE depute.places OWNED BY depute.tasks.place;
CREATE INDEX tasks_by_time ON depute.tasks (tenant, updated_at, run);
CREATE INDEX tasks_by_state ON depute.tasks (tenant, state, updated_at, run);
CREATE INDEX tasks_by_context ON depute.tasks (tenant, context, updated_at, run);
CREATE INDEX tasks_by_place ON depute.tasks (tenant, place) WHERE place IS NOT NULL;
CREATE INDEX tasks_to_hand_over ON depute.tasks (updated_at) WHERE NOT handed_over;
CREATE INDEX ended_tasks ON depute.tasks (updated_at) WHERE state NOT IN ('submitted', 'working', 'input_required');

CREATE TABLE depute.orders (
    run  text COLLATE "C" PRIMARY KEY REFERENCES depute.tasks ON DELETE CASCADE,
    json bytea NOT NULL
);

-- Puts `p_run` in its tenant's line, if it is not null, and gives the turn to whoever is now among the first `p_most`.
-- It returns those to whom that is news. The lock keeps a newcomer from being missed by a task that leaves just then.
CREATE FUNCTION depute.advance_line(p_tenant text, p_most bigint, p_run text) RETURNS SETOF depute.tasks
LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtextextended('depute line ' || p_tenant, 0));
    UPDATE depute.tasks SET place = nextval('depute.places')
    WHERE run = p_run AND place IS NULL AND state IN ('submitted', 'working');
    UPDATE depute.tasks SET has_turn = true, handed_over = run IS NOT DISTINCT FROM p_run
    WHERE place IS NOT NULL AND NOT has_turn AND run = ANY (ARRAY(
        SELECT run FROM depute.tasks WHERE tenant = p_tenant AND place IS NOT NULL ORDER BY place LIMIT p_most
    ))
    RETURNING *;
$$;
