//! Sending and acknowledging. PostgreSQL's routines of these names follow the same rules.

use crate::pack::Packed;
use crate::store::Value::{Blob, Int, Ints, Table, Text};
use crate::store::{Result, Session};
use crate::tables::append::{Route, segments_statement};
use crate::tables::settle::{Remains, Settled, Settlement};

/// Follows the statement that inserts segments. It gives a row only if there was no queue, and so nothing was stored.
const DELIVER: &str = "
WHERE EXISTS (SELECT 1 FROM {p}queues WHERE topic = $4 AND ($5 = '' OR subscriber = $5)
    AND (instance = '' OR ($1 = '' AND $5 = '')));
INSERT INTO {p}deliveries (segment, queue, messages, lane, weight, largest, stored)
SELECT s.id, q.id, s.messages, s.lane, s.weight, s.largest, s.stored FROM {p}queues q CROSS JOIN {p}segments s
WHERE q.topic = $4 AND ($5 = '' OR (q.subscriber = $5 AND q.instance = ''))
    AND s.id > (SELECT max(id) - changes() FROM {p}segments);
SELECT 1 WHERE changes() = 0;
COMMIT";

/// What is still out may take its parent's place, so the parents are counted first. No row means that the consumer is
/// gone.
const ACKNOWLEDGE: &str = "
SELECT (SELECT count(*) FROM {p}deliveries WHERE segment = ANY($3) AND queue = $1 AND holder = $2 AND token = ANY($4))
FROM {p}consumers WHERE id = $2;
INSERT OR REPLACE INTO {p}deliveries
SELECT segment, queue, p.value ->> 2, p.value ->> 3, lane, weight, largest, stored, due, holder, p.value ->> 4,
    failures, crashes, solo_crashes
FROM json_each($5) p CROSS JOIN {p}deliveries
WHERE segment = p.value ->> 0 AND queue = $1 AND holder = $2 AND token = p.value ->> 1;
DELETE FROM {p}deliveries WHERE segment = ANY($3) AND queue = $1 AND holder = $2 AND token = ANY($4);
COMMIT";

pub(super) async fn append(session: &mut Session<'_>, route: &Route, packed: &Packed) -> Result<bool> {
    let (script, layout) = (segments_statement(session) + DELIVER, packed.layout());
    let (topic, subscriber) = (Text(&route.topic), Text(&route.subscriber));
    let values = [Text(route.history()), Table(layout.as_flattened(), 6), Blob(&packed.bytes), topic, subscriber];
    Ok(session.finish(&script, &values).await?.is_empty())
}

pub(super) async fn acknowledge(session: &mut Session<'_>, settlement: &Settlement) -> Result<Settled> {
    let Settlement { member, segments, tokens, remains, .. } = settlement;
    let numbers = |Remains { parent, span }: &Remains| {
        [span.segment, *parent, span.place as i64, span.messages as i64, span.token]
    };
    let remains: Vec<_> = remains.iter().flat_map(numbers).collect();
    let values = [Int(member.queue), Int(member.id), Ints(segments), Ints(tokens), Table(&remains, 5)];
    session.finish(ACKNOWLEDGE, &values).await?.first().map(|row| row.int(0)).transpose().map(Settled::new)
}
