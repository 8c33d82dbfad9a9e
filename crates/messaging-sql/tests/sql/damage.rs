//! Stored bytes that cannot be read, and tables that go missing.

use futures::StreamExt;
use messaging_core::{Destination, Timestamp};
use messaging_ports::{Admin, Body, Cause, DeadFilter, DeadReason, FaultKind, Outbound, Replay, Transport};
use test_servers::Tests;

use crate::support::*;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, BOTH; a_damaged_segment_is_set_aside_whole, a_missing_table_costs_no_message);
}

async fn a_damaged_segment_is_set_aside_whole(place: &Place) -> Outcome {
    let bus = place.start().await?;
    let queue = bus.open(&spec("orders", "a")).await?;
    publish(&bus, "orders", 0..3).await?;
    place.execute("UPDATE messaging_segments SET body = 'garbage'").await?;
    publish(&bus, "orders", 3..4).await?;

    let [damaged, sound] = <[_; 2]>::try_from(fetch(&*queue, 10).await?).unwrap();
    assert_eq!(acknowledge(vec![sound]), [3]);
    damaged.lease.dead_letter(DeadReason::new(Cause::Undecodable, "damaged"));
    queue.settle().await?;
    assert_eq!(place.count("messaging_deliveries").await?, 0);
    let letters = bus.dead_letters(&DeadFilter::default(), None, 10).await?;
    assert!(matches!(&letters[..], [one] if matches!(&one.body, Body::Unreadable(body) if body.bytes == "garbage")));

    let history: Vec<_> = bus.read(&topic("orders"), Timestamp::UNIX_EPOCH).await?.collect().await;
    assert!(matches!(&history[..], [Err(_), Ok(envelope)] if envelope.id() == "3"), "{history:?}");
    Ok(())
}

async fn a_missing_table_costs_no_message(place: &Place) -> Outcome {
    let bus = place.start().await?;
    let queue = bus.open(&spec("orders", "a")).await?;
    publish(&bus, "orders", 0..1).await?;

    place.execute("ALTER TABLE messaging_segments RENAME TO elsewhere").await?;
    let receipts = bus.send(&Destination::Topic(topic("orders")), &[message(1).into()]).await;
    assert_eq!(receipts[0].as_ref().unwrap_err().kind(), FaultKind::Transient);
    assert_eq!(fetch(&*queue, 1).await.unwrap_err().kind(), FaultKind::Transient);

    place.execute("ALTER TABLE elsewhere RENAME TO messaging_segments").await?;
    assert_eq!(consume(&*queue, 1).await?, [0]);
    Ok(())
}
