-- A row holds the messages of one call. `dispatched` is 0 until the transport has them all, so one index serves both
-- the relay and the clean-up. Times are microseconds since 1970.
CREATE TABLE {p}outbox (
    id BIGINT GENERATED ALWAYS AS IDENTITY,
    dispatched BIGINT NOT NULL DEFAULT 0,
    created BIGINT NOT NULL,
    line BIGINT NOT NULL,
    messages BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    destination TEXT NOT NULL,
    resolved BYTEA NOT NULL DEFAULT '',
    body BYTEA NOT NULL,
    PRIMARY KEY (dispatched, id)
) WITH (autovacuum_vacuum_scale_factor = 0.002, autovacuum_vacuum_threshold = 5000);
ALTER TABLE {p}outbox ALTER body SET STORAGE EXTERNAL;

-- Refused messages, and the later ones of their keys. Only the first of each lane has a due time.
CREATE TABLE {p}outbox_held (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    created BIGINT NOT NULL,
    line BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    due BIGINT,
    bytes BIGINT NOT NULL,
    destination TEXT NOT NULL,
    error TEXT NOT NULL,
    body BYTEA NOT NULL
);
CREATE INDEX {n}outbox_held_lane ON {p}outbox_held (lane, id);
CREATE INDEX {n}outbox_held_due ON {p}outbox_held (due, id);

CREATE TABLE {p}outbox_scheduled (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    due BIGINT NOT NULL,
    line BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    token BYTEA NOT NULL,
    destination TEXT NOT NULL,
    body BYTEA NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX {n}outbox_scheduled_due ON {p}outbox_scheduled (due, id);
CREATE INDEX {n}outbox_scheduled_token ON {p}outbox_scheduled (token);

CREATE TABLE {p}outbox_dead (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    died BIGINT NOT NULL,
    line BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    destination TEXT NOT NULL,
    error TEXT NOT NULL,
    body BYTEA NOT NULL
);

CREATE TABLE {p}inbox (mark BYTEA PRIMARY KEY, expires BIGINT NOT NULL)
    WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX {n}inbox_expires ON {p}inbox (expires);

-- The relay's two frequent statements. They are functions in order to carry settings: a plan that was made while the
-- table was small would otherwise go on scanning all of it.
CREATE FUNCTION {p}outbox_read(
    lease_term BIGINT, skip_rows TEXT, skip_lines TEXT, most_rows BIGINT, most_bytes BIGINT)
RETURNS SETOF {p}outbox LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    next_row {p}outbox;
BEGIN
    FOR next_row IN
        SELECT * FROM {p}outbox
        WHERE dispatched = 0
            AND id NOT IN (SELECT unnest(skip_rows::bigint[])) AND line NOT IN (SELECT unnest(skip_lines::bigint[]))
            AND EXISTS (SELECT FROM {p}leases WHERE name = 'outbox-relay' AND term = lease_term)
        ORDER BY id
    LOOP
        RETURN NEXT next_row;
        most_rows := most_rows - 1;
        most_bytes := most_bytes - next_row.bytes;
        EXIT WHEN most_rows <= 0 OR most_bytes <= 0;
    END LOOP;
END $$;

CREATE FUNCTION {p}outbox_finish(ids TEXT, keep BOOLEAN) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    list BIGINT[] := ids::bigint[];
    moment BIGINT := {now};
BEGIN
    IF keep THEN
        UPDATE {p}outbox SET dispatched = moment WHERE dispatched = 0 AND id = ANY (list);
    ELSE
        DELETE FROM {p}outbox WHERE dispatched = 0 AND id = ANY (list);
    END IF;
END $$;

-- Unless it is 0, `doubted` is when an instance with another rule asked whether any still has this one.
CREATE TABLE {p}recurring (name TEXT PRIMARY KEY, rule TEXT NOT NULL, due BIGINT NOT NULL, doubted BIGINT NOT NULL);
