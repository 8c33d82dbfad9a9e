-- A row is one instance. Times are microseconds since 1970, and `expires` is 0 until it has finished.
CREATE TABLE IF NOT EXISTS {p}sagas (
    saga VARBINARY(48) NOT NULL,
    id VARBINARY(255) NOT NULL,
    steps BIGINT NOT NULL DEFAULT 0,
    ignored BIGINT NOT NULL DEFAULT 0,
    started BIGINT NOT NULL,
    updated BIGINT NOT NULL DEFAULT 0,
    expires BIGINT NOT NULL DEFAULT 0,
    timeouts MEDIUMBLOB NOT NULL,
    state MEDIUMBLOB NOT NULL,
    PRIMARY KEY (saga, id),
    KEY by_expires (expires, saga, id)
) ENGINE = InnoDB;
