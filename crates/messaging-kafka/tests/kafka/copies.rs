//! Retry and dead-letter copies that the mock cluster does not take.

use std::time::Duration;

use anyhow::{Context, Result};
use messaging_ports::{Cause, DeadReason, Delivery, Transport};
use rdkafka::types::RDKafkaApiKey as Request;
use rdkafka::types::RDKafkaRespErr::{self, *};
use test_servers::eventually;

use crate::mock::Mock;
use crate::rig::{PATIENCE, event, id_of, take, turn};

const REFUSALS: [RDKafkaRespErr; 2] =
    [RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE, RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED];

fn give_up(delivery: Delivery) {
    delivery.lease.dead_letter(DeadReason::new(Cause::Failed, "no"));
}

pub(crate) async fn a_refused_retry_waits_in_memory() -> Result<()> {
    let mock = Mock::start("").await?;
    let (rig, consumer) = (&mock.rig, mock.rig.open().await?);
    rig.publish([event("a", None)]).await?;
    let [mut delivery] = take(&*consumer).await?;
    for (failures, refusal) in (1..).zip(REFUSALS) {
        mock.fail(Request::Produce, &[refusal; 1000]);
        delivery.lease.retry(Duration::from_millis(10));
        consumer.settle().await?;
        [delivery] = take(&*consumer).await?;
        assert_eq!((id_of(&delivery), delivery.lease.history().failures, rig.committed()), ("a", failures, Some(0)));
        mock.cluster.clear_request_errors(Request::Produce);
    }
    delivery.lease.retry(Duration::from_secs(3600));
    consumer.settle().await?;
    assert_eq!((mock.stored_ids(&rig.named(".Retry"))?, rig.committed()), (vec!["a".into()], Some(1)));
    Ok(())
}

pub(crate) async fn a_refused_dead_letter_holds_up_nothing_but_the_offset() -> Result<()> {
    let mock = Mock::start("").await?;
    let (rig, consumer, dead) = (&mock.rig, mock.rig.open().await?, mock.rig.named(".dlq"));
    for (first, refusal) in [0, 2].into_iter().zip(REFUSALS) {
        rig.publish([first, first + 1].map(|id| event(id, Some("anna")))).await?;
        let [refused] = take(&*consumer).await?;
        mock.fail(Request::Produce, &[refusal; 1000]);
        give_up(refused);
        consumer.settle().await?;
        let alarm = rig.transport.health().err().context("health does not show the refusal")?;
        assert!(alarm.to_string().contains(&dead), "{alarm}");

        let [next] = take(&*consumer).await?;
        assert_eq!(id_of(&next), (first + 1).to_string());
        next.lease.ack();
        consumer.settle().await?;
        assert_eq!(rig.committed(), Some(first));

        mock.cluster.clear_request_errors(Request::Produce);
        eventually("the offset moves", async || consumer.renew().await.is_ok() && rig.committed() == Some(first + 2))
            .await?;
        rig.transport.health()?;
    }
    assert_eq!(mock.stored_ids(&dead)?, ["0", "2"]);
    Ok(())
}

/// The group waits five minutes for a member that keeps a partition, which is longer than this test does.
pub(crate) async fn a_refused_dead_letter_does_not_hold_up_a_rebalance() -> Result<()> {
    let mock = Mock::start("partition.assignment.strategy=range").await?;
    let rig = &mock.rig;
    let (first, second) = (rig.open().await?, rig.open().await?);
    rig.publish([event("a", None)]).await?;
    let [refused] = take(&*first).await?;
    mock.fail(Request::Produce, &[RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; 1000]);
    give_up(refused);
    first.settle().await?;

    let mut again = None;
    let handed_over = async || {
        again = turn(&[&*first, &*second], 1).await.unwrap_or_default().into_iter().flatten().next();
        again.is_some()
    };
    eventually("the partition has a new holder", handed_over).await?;
    let again = again.context("nothing came")?;
    assert_eq!((id_of(&again), again.lease.history().failures, again.lease.history().crashes), ("a", 1, 0));
    Ok(())
}

pub(crate) async fn a_refused_copy_leaves_the_publishing_client_alone() -> Result<()> {
    let mock = Mock::start("").await?;
    let (rig, consumer) = (&mock.rig, mock.rig.open().await?);
    rig.publish([event("a", None)]).await?;
    let [refused] = take(&*consumer).await?;
    mock.fail(Request::Produce, &[RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; 1000]);
    refused.lease.retry(Duration::from_secs(3600));
    consumer.settle().await?;
    mock.cluster.clear_request_errors(Request::Produce);
    mock.refuse_new_producers();
    rig.publish([event("b", None)]).await
}

pub(crate) async fn an_outage_leaves_the_verdict_pending() -> Result<()> {
    let mut mock = Mock::start("").await?;
    // So that the membership outlasts the outage.
    mock.rig.lease = PATIENCE * 2;
    let (rig, consumer) = (&mock.rig, mock.rig.open().await?);
    rig.publish([event("a", None)]).await?;
    let [delivery] = take(&*consumer).await?;
    mock.cluster.broker_down(-1)?;
    eventually("health shows it", async || rig.transport.health().is_err()).await?;
    give_up(delivery);
    for _ in 0..2 {
        assert!(consumer.settle().await.is_err_and(|fault| !fault.is_permanent()));
    }
    mock.cluster.broker_up(-1)?;
    eventually("the verdict is written", async || consumer.settle().await.is_ok()).await?;
    assert_eq!(mock.stored_ids(&rig.named(".dlq"))?, ["a"]);
    Ok(())
}
