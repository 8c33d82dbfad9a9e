CREATE INDEX {n}consumers_by_queue ON {p}consumers (queue);
CREATE INDEX {n}segments_by_topic ON {p}segments (topic, id);
CREATE INDEX {n}deliveries_free ON {p}deliveries (queue, lane, due, segment, place) WHERE holder = 0;
CREATE INDEX {n}deliveries_held ON {p}deliveries (queue, lane, holder) WHERE holder <> 0;
CREATE INDEX {n}scheduled_by_due ON {p}scheduled (due, id);
CREATE INDEX {n}dead_letters_by_queue ON {p}dead_letters (queue, id);

-- '*' holds the retention of topics without their own. '' files the segments that are no topic's history.
INSERT INTO {p}topics VALUES ('*', 86400000000), ('', 0);

-- Each consumer's turn among the active consumers of its queue, counting itself. Keyed lane n belongs to the consumer
-- for which n % members = turn.
CREATE VIEW {p}standings AS
SELECT c.id, c.queue, c.token,
    (SELECT count(*) FROM {p}consumers o WHERE o.queue = c.queue AND o.active = 1 AND o.id < c.id) AS turn,
    (SELECT count(*) + 1 FROM {p}consumers o WHERE o.queue = c.queue AND o.active = 1 AND o.id <> c.id) AS members
FROM {p}consumers c;

-- The first segment that a consumer could take from each lane, or NULL. Lanes 0 to 15 are keyed, and closed while
-- another consumer has any of their messages; 16 is for messages without a key and 17 for their retries.
CREATE VIEW {p}heads AS
SELECT c.id AS consumer, l.column1 AS lane, (
    SELECT CASE
        WHEN d.due > {now} THEN NULL
        WHEN d.lane >= 16 THEN d.segment
        WHEN coalesce(
            (SELECT 1 FROM {p}deliveries h
                WHERE h.queue = c.queue AND h.lane = l.column1 AND h.holder <> 0 AND h.holder < c.id LIMIT 1),
            (SELECT 1 FROM {p}deliveries h
                WHERE h.queue = c.queue AND h.lane = l.column1 AND h.holder <> 0 AND h.holder > c.id LIMIT 1)
        ) IS NULL THEN d.segment
    END
    FROM {p}deliveries d WHERE d.queue = c.queue AND d.lane = l.column1 AND d.holder = 0
    ORDER BY d.due, d.segment, d.place LIMIT 1
) AS segment
FROM {p}consumers c, (
    VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9), (10), (11), (12), (13), (14), (15), (16), (17)
) l;

-- What a poll tells a consumer: its turn, a bit for each lane with work, the sum of the tokens of the rows that it
-- holds, and the time until its queue's next retry.
CREATE VIEW {p}pulses AS
SELECT s.id, s.token, s.turn, s.members,
    (SELECT CAST(coalesce(sum(1 << h.lane), 0) AS BIGINT) FROM {p}heads h
        WHERE h.consumer = s.id AND h.segment IS NOT NULL) AS ready,
    (SELECT CAST(coalesce(sum(d.token), 0) AS BIGINT) FROM {p}deliveries d
        WHERE d.queue = s.queue AND d.holder <> 0 AND d.holder = s.id) AS held,
    (SELECT d.due FROM {p}deliveries d WHERE d.queue = s.queue AND d.lane = 17 AND d.holder = 0
        ORDER BY d.due LIMIT 1) - {now} AS retry_in
FROM {p}standings s;

-- The time until the next lease ends, and until the next scheduled message falls due.
CREATE VIEW {p}deadlines AS
SELECT (SELECT min(seen + lease) FROM {p}consumers) - {now} AS expiry_in,
    (SELECT due FROM {p}scheduled ORDER BY due LIMIT 1) - {now} AS due_in;

