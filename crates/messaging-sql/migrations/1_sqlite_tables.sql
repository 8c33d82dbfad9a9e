-- Times and lengths of time are microseconds. AUTOINCREMENT keeps a deleted row's id from being used again.

CREATE TABLE {p}topics (
    name TEXT PRIMARY KEY,
    retention INTEGER
) WITHOUT ROWID;

CREATE TABLE {p}queues (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    topic TEXT,
    subscriber TEXT NOT NULL,
    instance TEXT NOT NULL,
    seen INTEGER,
    UNIQUE (topic, subscriber, instance)
);

CREATE TABLE {p}consumers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    queue INTEGER NOT NULL,
    process INTEGER NOT NULL,
    lease INTEGER NOT NULL,
    seen INTEGER NOT NULL,
    active INTEGER NOT NULL DEFAULT 0,
    token INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE {p}segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stored INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    weight INTEGER NOT NULL,
    largest INTEGER NOT NULL,
    topic TEXT NOT NULL,
    body BLOB NOT NULL
);

CREATE TABLE {p}deliveries (
    segment INTEGER NOT NULL,
    queue INTEGER NOT NULL,
    place INTEGER NOT NULL DEFAULT 0,
    messages INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    weight INTEGER NOT NULL,
    largest INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    due INTEGER NOT NULL DEFAULT 0,
    holder INTEGER NOT NULL DEFAULT 0,
    token INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    solo_crashes INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (segment, queue, place)
) WITHOUT ROWID;

CREATE TABLE {p}scheduled (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    due INTEGER NOT NULL,
    destination TEXT NOT NULL,
    source TEXT NOT NULL,
    message_id TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX {n}scheduled_by_message ON {p}scheduled (message_id);

CREATE TABLE {p}dead_letters (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    queue INTEGER NOT NULL,
    died INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    crashes INTEGER NOT NULL,
    solo_crashes INTEGER NOT NULL,
    cause TEXT NOT NULL,
    detail TEXT NOT NULL,
    message_id TEXT NOT NULL,
    message_type TEXT NOT NULL,
    body BLOB NOT NULL
);

