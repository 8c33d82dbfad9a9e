-- A row holds the messages of one call. Times are microseconds since 1970. Until the transport has them all,
-- `dispatched` is a negative number as wide as a time, because SQLite rewrites a whole row whose size changes.
CREATE TABLE {p}outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dispatched INTEGER NOT NULL DEFAULT -1000000000000000,
    created INTEGER NOT NULL,
    line INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    destination TEXT NOT NULL,
    resolved BLOB NOT NULL DEFAULT x'',
    body BLOB NOT NULL
);
CREATE INDEX {n}outbox_dispatched ON {p}outbox (dispatched);

-- Refused messages, and the later ones of their keys. Only the first of each lane has a due time.
CREATE TABLE {p}outbox_held (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    created INTEGER NOT NULL,
    line INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    due INTEGER,
    bytes INTEGER NOT NULL,
    destination TEXT NOT NULL,
    error TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX {n}outbox_held_lane ON {p}outbox_held (lane);
CREATE INDEX {n}outbox_held_due ON {p}outbox_held (due);

CREATE TABLE {p}outbox_scheduled (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    due INTEGER NOT NULL,
    line INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    token BLOB NOT NULL,
    destination TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX {n}outbox_scheduled_due ON {p}outbox_scheduled (due);
CREATE INDEX {n}outbox_scheduled_token ON {p}outbox_scheduled (token);

CREATE TABLE {p}outbox_dead (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    died INTEGER NOT NULL,
    line INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    destination TEXT NOT NULL,
    error TEXT NOT NULL,
    body BLOB NOT NULL
);

CREATE TABLE {p}inbox (mark BLOB PRIMARY KEY, expires INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX {n}inbox_expires ON {p}inbox (expires);

-- Unless it is 0, `doubted` is when an instance with another rule asked whether any still has this one.
CREATE TABLE {p}recurring (name TEXT PRIMARY KEY, rule TEXT NOT NULL, due INTEGER NOT NULL, doubted INTEGER NOT NULL);
