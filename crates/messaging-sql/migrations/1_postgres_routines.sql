-- The busy paths, each one round trip. A plan made while a table was empty outlives that moment, so each function
-- leaves the planner nothing but indexes to choose.

-- Stores segments and gives each queue a delivery row. False means that it found no queue and stored nothing.
CREATE FUNCTION {p}append(
    topic_lock BIGINT, to_topic TEXT, to_subscriber TEXT, history TEXT,
    lanes BIGINT[], counts BIGINT[], weights BIGINT[], largests BIGINT[], starts BIGINT[], lengths BIGINT[], bodies BYTEA
) RETURNS BOOLEAN LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET lock_timeout = '5s'
AS $$
DECLARE
    targets BIGINT[];
    routed BOOLEAN;
    moment BIGINT;
BEGIN
    PERFORM pg_advisory_xact_lock_shared(topic_lock);
    SELECT array_agg(q.id), bool_or(q.instance = '' OR history = '') INTO targets, routed FROM {p}queues q
    WHERE q.topic = to_topic AND (to_subscriber = '' OR (q.subscriber = to_subscriber AND q.instance = ''));
    IF routed IS NOT TRUE THEN
        RETURN false;
    END IF;
    moment := {now};
    FOR i IN 1 .. cardinality(lanes) LOOP
        WITH inserted AS (
            INSERT INTO {p}segments (stored, lane, messages, weight, largest, topic, body)
            VALUES (moment, lanes[i], counts[i], weights[i], largests[i], history,
                substring(bodies FROM starts[i]::int + 1 FOR lengths[i]::int))
            RETURNING id
        )
        INSERT INTO {p}deliveries (segment, queue, messages, lane, weight, largest, stored)
        SELECT inserted.id, unnest(targets), counts[i], lanes[i], weights[i], largests[i], moment FROM inserted;
    END LOOP;
    RETURN true;
END $$;

-- Commits that notify wait for one another, so the hint follows in a transaction that does not wait for the disk.
CREATE PROCEDURE {p}send(
    topic_lock BIGINT, to_topic TEXT, to_subscriber TEXT, history TEXT,
    lanes BIGINT[], counts BIGINT[], weights BIGINT[], largests BIGINT[], starts BIGINT[], lengths BIGINT[], bodies BYTEA,
    hint TEXT, INOUT sent BIGINT
) LANGUAGE plpgsql AS $$
BEGIN
    sent := {p}append(
        topic_lock, to_topic, to_subscriber, history, lanes, counts, weights, largests, starts, lengths, bodies)::int;
    IF sent = 1 THEN
        COMMIT;
        hint := pg_notify('{n}wake', hint)::text;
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
    ready BIGINT[];
    lanes_left BIGINT;
    next_lane BIGINT;
    share BIGINT;
    taken BIGINT;
    part BIGINT;
    total BIGINT := 0;
    moment BIGINT := {now};
    chosen TID[] := '{}';
    parts BIGINT[] := '{}';
    r RECORD;
BEGIN
    UPDATE {p}consumers c SET seen = moment, active = 1, token = first_token
    WHERE c.id = me AND c.token < first_token RETURNING c.queue INTO my_queue;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    PERFORM set_config('synchronous_commit', 'off', true),
        pg_advisory_xact_lock('{p}queues'::regclass::oid::int, (my_queue % 2147483647)::int);
    SELECT s.turn, s.members, ARRAY(
        SELECT h.lane FROM {p}heads h
        WHERE h.consumer = me AND h.segment IS NOT NULL AND loads[h.lane + 1] >= 0
        ORDER BY loads[h.lane + 1], h.segment
    ) INTO turn, members, ready FROM {p}standings s WHERE s.id = me;
    lanes_left := 0;
    FOREACH next_lane IN ARRAY ready LOOP
        IF next_lane >= 16 OR next_lane % members = turn THEN
            lanes_left := lanes_left + 1;
        ELSE
            ready := array_remove(ready, next_lane);
        END IF;
    END LOOP;

    more := 0;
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
BEGIN
    SELECT c.queue INTO my_queue FROM {p}consumers c WHERE c.id = me FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    PERFORM set_config('synchronous_commit', 'off', true);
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
