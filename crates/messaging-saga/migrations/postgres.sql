-- A row is one instance. Times are microseconds since 1970, and `expires` is 0 until it has finished.
CREATE TABLE {p}sagas (
    saga TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    steps BIGINT NOT NULL DEFAULT 0,
    ignored BIGINT NOT NULL DEFAULT 0,
    started BIGINT NOT NULL,
    updated BIGINT NOT NULL DEFAULT 0,
    expires BIGINT NOT NULL DEFAULT 0,
    timeouts TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (saga, id)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX {n}sagas_expires ON {p}sagas (expires, saga, id);
