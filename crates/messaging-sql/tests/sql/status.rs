//! Counts of queues that are too long to read through.

use messaging_core::Timestamp;
use messaging_ports::{Admin, QueueStatus, Transport};
use messaging_sql::SqlTransport;
use test_servers::Tests;

use crate::support::{Outcome, POSTGRES, Place, spec};

const NEVER_DUE: i64 = 1 << 60;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, POSTGRES; only_a_long_queue_is_estimated, many_retries_or_scheduled_messages_are_estimated);
}

async fn with_queues(place: &Place, topics: &[&str]) -> Outcome<SqlTransport> {
    let creator = place.start().await?;
    for topic in topics {
        creator.open(&spec(topic, "a")).await?.close().await?;
    }
    creator.stop().await;
    // One that neither sends nor consumes leaves the rows alone.
    place.start().await
}

/// Gives a topic's queue one message for each number `n` in `first..=last`, stored `n` microseconds after the epoch.
async fn fill(place: &Place, topic: &str, (first, last): (u64, u64), lane: &str, due: i64) -> Outcome {
    let insert = format!(
        "INSERT INTO messaging_deliveries (segment, queue, messages, lane, weight, largest, stored, due) \
         SELECT n, q.id, 1, {lane}, 1, 1, n, {due} FROM generate_series({first}, {last}) n, messaging_queues q \
         WHERE q.topic = '{topic}'"
    );
    place.execute(&insert).await
}

async fn status(transport: &SqlTransport, topic: &str) -> Outcome<QueueStatus> {
    Ok(transport.queues().await?.into_iter().find(|queue| queue.topic.as_str() == topic).unwrap())
}

#[track_caller]
fn assert_near(count: Option<u64>, truth: u64) {
    assert!(count.unwrap().abs_diff(truth) < truth / 10, "{count:?} is far from {truth}");
}

async fn only_a_long_queue_is_estimated(place: &Place) -> Outcome {
    let transport = with_queues(place, &["long", "middling", "short"]).await?;
    // The oldest is in the last lane that is read.
    fill(place, "long", (16, 250_015), "n % 17", 0).await?;
    fill(place, "long", (300_001, 300_007), "17", NEVER_DUE).await?;
    fill(place, "middling", (1, 20_000), "16", 0).await?;
    fill(place, "short", (1, 3), "17", 1).await?;
    place.execute("UPDATE messaging_deliveries SET holder = 1 WHERE segment = 200000").await?;

    let long = status(&transport, "long").await?;
    assert!(long.waiting_is_estimate && !long.scheduled_is_estimate);
    assert_near(long.waiting, 250_000);
    assert_eq!((long.in_flight, long.scheduled, long.oldest), (Some(1), Some(7), Timestamp::from_microsecond(16).ok()));
    for (topic, waiting) in [("middling", 20_000), ("short", 3)] {
        let exact = status(&transport, topic).await?;
        assert_eq!((exact.waiting, exact.waiting_is_estimate), (Some(waiting), false));
    }
    Ok(())
}

async fn many_retries_or_scheduled_messages_are_estimated(place: &Place) -> Outcome {
    let transport = with_queues(place, &["due", "later"]).await?;
    fill(place, "due", (1, 70_000), "17", 1).await?;
    fill(place, "later", (1, 70_000), "17", NEVER_DUE).await?;
    fill(place, "later", (70_001, 70_002), "17", 1).await?;

    let (due, later) = (status(&transport, "due").await?, status(&transport, "later").await?);
    assert!(due.waiting_is_estimate && due.oldest.is_none());
    assert_near(due.waiting, 70_000);
    assert!(later.scheduled_is_estimate && !later.waiting_is_estimate);
    assert_near(later.scheduled, 70_000);
    assert_eq!((later.waiting, later.oldest), (Some(2), Timestamp::from_microsecond(70_001).ok()));

    let schedule = format!(
        "TRUNCATE messaging_deliveries; INSERT INTO messaging_scheduled (due, destination, source, message_id, body) \
         SELECT {NEVER_DUE}, 'topic/later', '', n::text, '' FROM generate_series(1, 130000) n"
    );
    place.execute(&schedule).await?;
    let later = status(&transport, "later").await?;
    assert!(later.scheduled_is_estimate);
    assert_near(later.scheduled, 130_000);
    Ok(())
}
