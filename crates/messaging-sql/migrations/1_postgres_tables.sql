-- Times and lengths of time are microseconds, on the database's clock.

CREATE TABLE {p}topics (
    name TEXT COLLATE "C" PRIMARY KEY,
    retention BIGINT
);

CREATE TABLE {p}queues (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic TEXT COLLATE "C",
    subscriber TEXT COLLATE "C" NOT NULL,
    instance TEXT COLLATE "C" NOT NULL,
    seen BIGINT,
    UNIQUE (topic, subscriber, instance)
);

CREATE TABLE {p}consumers (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue BIGINT NOT NULL,
    process BIGINT NOT NULL,
    lease BIGINT NOT NULL,
    seen BIGINT NOT NULL,
    active BIGINT NOT NULL DEFAULT 0,
    token BIGINT NOT NULL DEFAULT 0
) WITH (fillfactor = 30);

-- Bodies are not compressed, and stay in the row when they fit a page.
CREATE TABLE {p}segments (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stored BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    messages BIGINT NOT NULL,
    weight BIGINT NOT NULL,
    largest BIGINT NOT NULL,
    topic TEXT COLLATE "C" NOT NULL,
    body BYTEA NOT NULL
) WITH (toast_tuple_target = 8160);
ALTER TABLE {p}segments ALTER body SET STORAGE EXTERNAL;

-- Vacuumed often, because claims step over dead rows; never truncated, because that stops all use of the table.
CREATE TABLE {p}deliveries (
    segment BIGINT NOT NULL,
    queue BIGINT NOT NULL,
    place BIGINT NOT NULL DEFAULT 0,
    messages BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    weight BIGINT NOT NULL,
    largest BIGINT NOT NULL,
    stored BIGINT NOT NULL,
    due BIGINT NOT NULL DEFAULT 0,
    holder BIGINT NOT NULL DEFAULT 0,
    token BIGINT NOT NULL DEFAULT 0,
    failures BIGINT NOT NULL DEFAULT 0,
    crashes BIGINT NOT NULL DEFAULT 0,
    solo_crashes BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (segment, queue, place)
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false);

CREATE TABLE {p}scheduled (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    due BIGINT NOT NULL,
    destination TEXT COLLATE "C" NOT NULL,
    source TEXT NOT NULL,
    message_id TEXT NOT NULL,
    body BYTEA NOT NULL
);
-- A hash index takes ids of any length.
CREATE INDEX {n}scheduled_by_message ON {p}scheduled USING hash (message_id);

CREATE TABLE {p}dead_letters (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue BIGINT NOT NULL,
    died BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    crashes BIGINT NOT NULL,
    solo_crashes BIGINT NOT NULL,
    cause TEXT COLLATE "C" NOT NULL,
    detail TEXT COLLATE "C" NOT NULL,
    message_id TEXT NOT NULL,
    message_type TEXT NOT NULL,
    body BYTEA NOT NULL
);

