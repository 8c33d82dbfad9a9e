-- The busy paths, each one round trip. A plan made while a table was empty outlives that moment, so each function
-- leaves the planner nothing but indexes to choose. A result is assigned to `ignored` because PERFORM would
-- start the executor.

-- Setting a sequence is the cheapest write that makes a commit wait for the log, and so for everything before it.
-- Its value means nothing, and the usual grants would not let a sender set it.
CREATE SEQUENCE {p}flush;
GRANT UPDATE ON SEQUENCE {p}flush TO PUBLIC;

-- Stores segments and gives each queue a delivery row. `sent` stays NULL if it found no queue and stored nothing.
-- Commits that notify wait for one another, so that one does not wait for the disk. The call's last commit does, while
-- consumers are already at work. `layout` has six numbers for each segment: the four columns, and its place in `bodies`.
CREATE PROCEDURE {p}send(
    topic_lock BIGINT, to_topic TEXT, to_subscriber TEXT, history TEXT,
    layout BIGINT[], bodies BYTEA, hint TEXT, durable BIGINT, INOUT sent BIGINT
) LANGUAGE plpgsql AS $$
DECLARE
    targets BIGINT[];
    routed BOOLEAN;
    ignored TEXT;
BEGIN
    ignored := set_config('lock_timeout', '5s', true) || set_config('plan_cache_mode', 'force_generic_plan', true)
        || set_config('synchronous_commit', 'off', true) || pg_advisory_xact_lock_shared(topic_lock)::text;
    SELECT array_agg(q.id), bool_or(q.instance = '' OR history = '') INTO targets, routed FROM {p}queues q
    WHERE q.topic = to_topic AND (to_subscriber = '' OR (q.subscriber = to_subscriber AND q.instance = ''));
    IF routed IS NOT TRUE THEN
        RETURN;
    END IF;
    WITH inserted AS (
        INSERT INTO {p}segments (stored, lane, messages, weight, largest, topic, body)
        SELECT {now}, layout[i], layout[i + 1], layout[i + 2], layout[i + 3], history,
            substr(bodies, layout[i + 4]::int, layout[i + 5]::int)
        FROM (SELECT generate_series(1, cardinality(layout), 6)) starts (i)
        RETURNING id, messages, lane, weight, largest, stored
    )
    INSERT INTO {p}deliveries (queue, segment, messages, lane, weight, largest, stored)
    SELECT unnest(targets), inserted.* FROM inserted;
    ignored := pg_notify('{n}wake', hint);
    sent := 1;
    IF durable = 1 THEN
        COMMIT;
        sent := setval('{p}flush', 1);
    END IF;
END $$;

-- Lends out delivery rows, sharing the budget among the lanes that have work, least loaded first. `loads` is negative
-- for a lane to leave alone. No row means that the consumer is gone; a row without a segment, that there is no work.
-- Bodies come along only while they fit a socket's buffer, so that a client that stops reading keeps no lock.
CREATE FUNCTION {p}claim(
    me BIGINT, first_token BIGINT, loads BIGINT[], messages_left BIGINT, bytes_left BIGINT, rows_left BIGINT
) RETURNS TABLE (
    turn BIGINT, members BIGINT, more BIGINT, segment BIGINT, place BIGINT, messages BIGINT, lane BIGINT,
    weight BIGINT, largest BIGINT, stored BIGINT, failures BIGINT, crashes BIGINT, solo_crashes BIGINT,
    token BIGINT, body BYTEA
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET lock_timeout = '5s'
AS $$
#variable_conflict use_variable
DECLARE
    my_queue BIGINT;
    ready BIGINT[] := '{}';
    lanes_left BIGINT;
    next_lane BIGINT;
    share BIGINT;
    taken BIGINT;
    part BIGINT;
    total BIGINT := 0;
    moment BIGINT := {now};
    chosen TID[] := '{}';
    parts BIGINT[] := '{}';
    look RECORD;
    r RECORD;
    ignored TEXT;
BEGIN
    UPDATE {p}consumers c SET seen = moment, active = 1, token = first_token
    WHERE c.id = me AND c.token < first_token RETURNING c.queue INTO my_queue;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    ignored := set_config('synchronous_commit', 'off', true)
        || pg_advisory_xact_lock('{p}queues'::regclass::oid::int, (my_queue % 2147483647)::int)::text;
    -- On a quiet queue one look shows all that is ready. If it may take all of that, there is nothing to share out.
    SELECT array_agg(d.ctid) AS addresses, array_agg(d.messages) AS sizes, sum(d.weight) AS weight, min(d.lane) AS lane,
        count(*) < 64 AND sum(d.messages) <= messages_left AND sum(d.weight) <= bytes_left
            AND bool_and(loads[d.lane + 1] >= 0) AS fits,
        NOT EXISTS (SELECT FROM {p}consumers c WHERE c.queue = my_queue AND c.id <> me) AS alone
    INTO look FROM (
        SELECT f.ctid, f.messages, f.weight, f.lane, f.due FROM {p}deliveries f
        WHERE f.queue = my_queue AND f.holder = 0 ORDER BY f.lane, f.due LIMIT 64
    ) d WHERE d.due <= moment;
    IF look.alone THEN
        turn := 0;
        members := 1;
    ELSE
        SELECT s.turn, s.members INTO turn, members FROM {p}standings s WHERE s.id = me;
    END IF;
    IF look.fits AND (look.alone OR look.lane >= 16) THEN
        chosen := look.addresses;
        parts := look.sizes;
        total := look.weight;
    ELSIF look.lane IS NOT NULL THEN
        ready := ARRAY(
            SELECT h.lane FROM {p}heads h
            WHERE h.consumer = me AND h.segment IS NOT NULL AND loads[h.lane + 1] >= 0
                AND (h.lane >= 16 OR h.lane % members = turn)
            ORDER BY loads[h.lane + 1], h.segment);
    END IF;

    more := 0;
    lanes_left := cardinality(ready);
    FOREACH next_lane IN ARRAY ready LOOP
        share := (messages_left + lanes_left - 1) / lanes_left;
        lanes_left := lanes_left - 1;
        taken := 0;
        FOR r IN
            SELECT d.ctid, d.messages, d.weight, d.largest FROM {p}deliveries d
            WHERE d.queue = my_queue AND d.lane = next_lane AND d.holder = 0 AND d.due <= moment
            ORDER BY d.due, d.segment, d.place LIMIT least(share, rows_left) + 1
        LOOP
            IF rows_left = 0 THEN
                part := 0;
            ELSIF r.weight <= bytes_left AND taken + r.messages <= share THEN
                part := r.messages;
            ELSIF taken > 0 THEN
                part := 0;
            ELSIF r.weight <= bytes_left THEN
                part := CASE WHEN r.messages <= least(2 * share, messages_left) THEN r.messages ELSE share END;
            ELSE
                part := greatest(least(r.messages, share, bytes_left / r.largest), (cardinality(chosen) = 0)::int);
            END IF;
            IF part > 0 THEN
                chosen := chosen || r.ctid;
                parts := parts || part;
                taken := taken + part;
                total := total + r.weight;
                rows_left := rows_left - 1;
                messages_left := messages_left - part;
                bytes_left := bytes_left - CASE WHEN r.weight <= bytes_left THEN r.weight ELSE part * r.largest END;
            END IF;
            CONTINUE WHEN part = r.messages;
            IF part > 0 THEN
                INSERT INTO {p}deliveries
                SELECT d.segment, d.queue, d.place + part, d.messages - part, d.lane, d.weight, d.largest, d.stored,
                    d.due, 0, 0, d.failures, d.crashes, d.solo_crashes
                FROM {p}deliveries d WHERE d.ctid = r.ctid;
            END IF;
            more := 1;
            EXIT;
        END LOOP;
    END LOOP;

    IF cardinality(chosen) = 0 THEN
        RETURN NEXT;
        RETURN;
    END IF;
    RETURN QUERY
    UPDATE {p}deliveries d SET holder = me, token = first_token + c.n, messages = c.size
    FROM unnest(chosen, parts) WITH ORDINALITY c (address, size, n) WHERE d.ctid = c.address
    RETURNING turn, members, more, d.segment, d.place, d.messages, d.lane, d.weight, d.largest, d.stored,
        d.failures, d.crashes, d.solo_crashes, d.token,
        (SELECT s.body FROM {p}segments s WHERE total <= 65536 AND s.id = d.segment);
END $$;

CREATE FUNCTION {p}bodies(ids BIGINT[]) RETURNS TABLE (id BIGINT, body BYTEA) LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY SELECT s.id, s.body FROM {p}segments s WHERE s.id = ANY (ids);
END $$;

-- Deletes held rows, and puts back the parts of them that are still out. Returns how many rows it found, or NULL if
-- the consumer is gone.
CREATE FUNCTION {p}acknowledge(
    me BIGINT, segments BIGINT[], tokens BIGINT[], parents BIGINT[], places BIGINT[], counts BIGINT[], new_tokens BIGINT[]
) RETURNS BIGINT LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_nestloop = off SET lock_timeout = '5s'
AS $$
DECLARE
    my_queue BIGINT;
    deleted BIGINT;
    ignored TEXT;
BEGIN
    SELECT c.queue INTO my_queue FROM {p}consumers c WHERE c.id = me FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    ignored := set_config('synchronous_commit', 'off', true);
    WITH gone AS (
        DELETE FROM {p}deliveries d
        WHERE d.segment = ANY (segments) AND d.queue = my_queue AND d.holder = me
            AND (d.token IN (SELECT unnest(tokens))) IS TRUE
        RETURNING d.*
    ), still_out AS (
        INSERT INTO {p}deliveries
        SELECT g.segment, g.queue, p.place, p.messages, g.lane, g.weight, g.largest, g.stored, g.due, me, p.token,
            g.failures, g.crashes, g.solo_crashes
        FROM unnest(parents, places, counts, new_tokens) p (parent, place, messages, token)
        JOIN gone g ON g.token = p.parent
    )
    SELECT count(*) INTO deleted FROM gone;
    RETURN deleted;
END $$;

CREATE FUNCTION {p}poll(ids BIGINT[]) RETURNS TABLE (
    expiry_in BIGINT, due_in BIGINT, id BIGINT, token BIGINT, turn BIGINT, members BIGINT, ready BIGINT, held BIGINT,
    retry_in BIGINT
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY SELECT d.*, p.* FROM {p}deadlines d
    LEFT JOIN (SELECT * FROM {p}pulses a WHERE a.id = ANY (ids) OFFSET 0) p ON true;
END $$;
