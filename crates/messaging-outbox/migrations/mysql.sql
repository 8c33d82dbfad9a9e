-- A row holds the messages of one call. `dispatched` is 0 until the transport has them all. Times are microseconds
-- since 1970.
CREATE TABLE IF NOT EXISTS {p}outbox (
    id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    dispatched BIGINT NOT NULL DEFAULT 0,
    created BIGINT NOT NULL,
    line BIGINT NOT NULL,
    messages BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    destination VARBINARY(512) NOT NULL,
    resolved VARBINARY(512) NOT NULL DEFAULT '',
    body LONGBLOB NOT NULL,
    KEY by_dispatched (dispatched, id)
) ENGINE = InnoDB;

-- Refused messages, and the later ones of their keys. Only the first of each lane has a due time.
CREATE TABLE IF NOT EXISTS {p}outbox_held (
    id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    created BIGINT NOT NULL,
    line BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    due BIGINT,
    bytes BIGINT NOT NULL,
    destination VARBINARY(512) NOT NULL,
    error BLOB NOT NULL,
    body LONGBLOB NOT NULL,
    KEY by_lane (lane, id),
    KEY by_due (due, id)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {p}outbox_scheduled (
    id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    due BIGINT NOT NULL,
    line BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    token VARBINARY(32) NOT NULL,
    destination VARBINARY(512) NOT NULL,
    body LONGBLOB NOT NULL,
    KEY by_due (due, id),
    KEY by_token (token)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {p}outbox_dead (
    id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    died BIGINT NOT NULL,
    line BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    destination VARBINARY(512) NOT NULL,
    error BLOB NOT NULL,
    body LONGBLOB NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {p}inbox (
    mark VARBINARY(32) PRIMARY KEY,
    expires BIGINT NOT NULL,
    KEY by_expires (expires)
) ENGINE = InnoDB;

-- Unless it is 0, `doubted` is when an instance with another rule asked whether any still has this one.
CREATE TABLE IF NOT EXISTS {p}recurring (
    name VARBINARY(128) PRIMARY KEY,
    rule BLOB NOT NULL,
    due BIGINT NOT NULL,
    doubted BIGINT NOT NULL
) ENGINE = InnoDB;
