//! The stored rows of version 1, which every later release must go on reading.

use std::time::Duration;

use messaging_core::{Bytes, Destination, Envelope, Timestamp};
use messaging_db::Dialect;
use messaging_ports::{Admin, Cause, DeadFilter, DeadReason, Due, History, Outbound, Outgoing, Transport};
use test_servers::Tests;

use crate::support::*;

const ROWS: &str = include_str!("golden/version-1.sql");
/// Times, ids and sizes differ from run to run, so they are written as constants. `{body}` is the body in hex.
const DUMP: [(&str, &str, &str); 5] = [
    ("queues", "topic, subscriber, instance", "'''' || topic || ''', ''' || subscriber || ''', '''''"),
    (
        "segments",
        "stored, lane, messages, weight, largest, topic, body",
        "'4102444800000000, ' || lane || ', ' || messages || ', 200, 100, ''' || topic || ''', {' || {body} || '}'",
    ),
    (
        "deliveries",
        "segment, queue, place, messages, lane, weight, largest, stored, due, failures",
        "segment || ', ' || queue || ', ' || place || ', ' || messages || ', ' || lane || ', 200, 100, 1, 0, ' || failures",
    ),
    (
        "scheduled",
        "due, destination, source, message_id, body",
        "'1, ''' || destination || ''', ''' || source || ''', ''' || message_id || ''', {' || {body} || '}'",
    ),
    (
        "dead_letters",
        "queue, died, failures, crashes, solo_crashes, cause, detail, message_id, message_type, body",
        "queue || ', 1, ' || failures || ', 0, 0, ''' || cause || ''', ''' || detail || ''', ''' || message_id \
         || ''', ''' || message_type || ''', {' || {body} || '}'",
    ),
];

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, BOTH; the_golden_rows_are_written, the_golden_rows_are_read);
}

fn fixed(number: u64) -> Envelope {
    let mut envelope = if number == 3 { keyed(number, 10) } else { message(number) };
    envelope.set_time(Timestamp::UNIX_EPOCH).unwrap();
    envelope.set_data("application/json", Bytes::from_static(b"{}")).unwrap();
    envelope
}

/// Leaves 0 dead, 1 to be retried, 2 in the rest of its segment, 3 in a keyed lane and 4 scheduled.
async fn the_golden_rows_are_written(place: &Place) -> Outcome {
    let (bus, orders) = (place.start().await?, Destination::Topic(topic("orders")));
    let queue = bus.open(&spec("orders", "a")).await?;
    send(&bus, &orders, (0..3).map(fixed)).await?;
    let [dying, failing] = <[_; 2]>::try_from(receive(&*queue, 2).await?).unwrap();
    dying.lease.dead_letter(DeadReason::new(Cause::Failed, "no stock"));
    failing.lease.retry(NEVER);
    queue.close().await?;
    send(&bus, &orders, [fixed(3)]).await?;
    let later = Outgoing::new(fixed(4), Some(Due::After(Duration::from_secs(3600))));
    bus.send(&Destination::Queue(topic("orders"), subscriber("a")), &[later]).await.remove(0)?;

    let hex = if place.dialect == Dialect::Postgres { "encode(body, 'hex')" } else { "lower(hex(body))" };
    let mut written = String::new();
    for (table, columns, values) in DUMP {
        let order = if table == "deliveries" { "segment" } else { "id" };
        let rows = format!("SELECT {} FROM messaging_{table} ORDER BY {order}", values.replace("{body}", hex));
        let rows = place.texts(&rows).await?.join("),\n    (");
        written += &format!("INSERT INTO messaging_{table} ({columns}) VALUES\n    ({rows});\n");
    }
    assert!(written == ROWS, "the stored form has changed to:\n{written}");
    Ok(())
}

async fn the_golden_rows_are_read(place: &Place) -> Outcome {
    let bus = place.start().await?;
    let (open, close) = if place.dialect == Dialect::Postgres { ("'\\x", "'") } else { ("x'", "'") };
    place.execute(&ROWS.replace('{', open).replace('}', close)).await?;

    let letter = bus.dead_letters(&DeadFilter::default(), None, 10).await?.remove(0);
    assert_eq!((letter.body.envelope(), letter.reason), (Some(&fixed(0)), DeadReason::new(Cause::Failed, "no stock")));
    let mut received = receive(&*bus.open(&spec("orders", "a")).await?, 4).await?;
    received.sort_by_key(number);
    for (delivery, number) in received.iter().zip(1..) {
        assert_eq!(delivery.body.envelope(), Some(&fixed(number)));
        assert_eq!(delivery.lease.history(), History { failures: (number == 1).into(), ..History::default() });
    }
    Ok(())
}
