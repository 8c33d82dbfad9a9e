-- A row is one instance. Times are microseconds since 1970, and `expires` is 0 until it has finished.
CREATE TABLE {p}sagas (
    saga TEXT NOT NULL,
    id TEXT NOT NULL,
    steps INTEGER NOT NULL DEFAULT 0,
    ignored INTEGER NOT NULL DEFAULT 0,
    started INTEGER NOT NULL,
    updated INTEGER NOT NULL DEFAULT 0,
    expires INTEGER NOT NULL DEFAULT 0,
    timeouts TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (saga, id)
);
CREATE INDEX {n}sagas_expires ON {p}sagas (expires, saga, id);
