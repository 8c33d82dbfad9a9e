//! Errors injected into librdkafka's mock cluster. It cannot create topics, so these use an operator's.

use std::time::Duration;

use anyhow::{Context, Result};
use messaging_core::{Envelope, ErrorKind};
use messaging_ports::{Cause, DeadReason, FaultKind, History, HoldState, Transport};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::RDKafkaApiKey as Request;
use rdkafka::types::RDKafkaRespErr::{self, *};
use test_servers::eventually;

use crate::outsider::header;
use crate::rig::{Rig, event, id_of, take, turn};

/// The mock keeps a new member waiting for three seconds, and its session runs meanwhile.
pub(crate) const LEASE: Duration = Duration::from_secs(7);

pub(crate) struct Mock {
    // First, so that the clients go before the cluster.
    pub rig: Rig,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Mock {
    async fn without_topics(options: &str) -> Result<Self> {
        let cluster = MockCluster::new(2)?;
        let url = format!("kafka://{}?create_topics=false&{options}", cluster.bootstrap_servers());
        let mut rig = Rig::on(&url).await?;
        rig.lease = LEASE;
        Ok(Self { rig, cluster })
    }

    pub(crate) async fn start(options: &str) -> Result<Self> {
        let mock = Self::without_topics(options).await?;
        let own = [".Direct", ".Retry", ".dlq"].map(|suffix| mock.rig.named(suffix));
        for topic in own.into_iter().chain([mock.rig.topic.to_string(), "Messaging.Catalog".into()]) {
            mock.cluster.create_topic(&topic, 1, 2)?;
        }
        Ok(mock)
    }

    fn fail(&self, request: Request, errors: &[RDKafkaRespErr]) {
        self.cluster.request_errors(request, errors);
    }

    fn stored_ids(&self, topic: &str) -> Result<Vec<String>> {
        let records = self.rig.outsider.read(topic, 0)?;
        Ok(records.iter().filter_map(|record| header(record, "ce_id").map(String::from)).collect())
    }
}

fn one_key<const N: usize>(ids: [&str; N]) -> [Envelope; N] {
    ids.map(|id| event(id, Some("anna")))
}

pub(crate) async fn a_missing_topic_is_named() -> Result<()> {
    let mock = Mock::without_topics("").await?;
    let unpublished = mock.rig.try_publish([event(1, None)]).await.pop().and_then(Result::err);
    for fault in [unpublished, mock.rig.transport.open(&mock.rig.spec()).await.err()] {
        let fault = fault.context("a missing topic was accepted")?;
        let text = fault.to_string();
        assert!(
            fault.is_permanent() && text.contains(mock.rig.topic.as_str()) && text.contains("create_topics"),
            "{text}"
        );
    }
    Ok(())
}

pub(crate) async fn passing_errors_keep_order_and_repeat_nothing() -> Result<()> {
    let mock = Mock::start("batch.num.messages=2").await?;
    mock.rig.publish(one_key(["1"])).await?;
    let errors = [
        RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        RD_KAFKA_RESP_ERR__TRANSPORT,
    ];
    mock.fail(Request::Produce, &errors);
    mock.rig.publish(one_key(["2", "3"])).await?;
    mock.cluster.partition_leader(mock.rig.topic.as_str(), 0, Some(2))?;
    mock.rig.publish(one_key(["4", "5", "6", "7"])).await?;
    assert_eq!(mock.stored_ids(mock.rig.topic.as_str())?, ["1", "2", "3", "4", "5", "6", "7"]);
    Ok(())
}

pub(crate) async fn a_refusal_concerns_one_message() -> Result<()> {
    let mock = Mock::start("linger.ms=200").await?;
    // The whole batch, then its messages one by one.
    let (refuse, accept) = (RD_KAFKA_RESP_ERR_INVALID_RECORD, RD_KAFKA_RESP_ERR_NO_ERROR);
    mock.fail(Request::Produce, &[refuse, accept, refuse]);
    let receipts = mock.rig.try_publish(one_key(["1", "2", "3"])).await;
    let kinds: Vec<_> = receipts.iter().map(|receipt| Some(receipt.as_ref().err()?.kind())).collect();
    assert_eq!(kinds, [None, Some(FaultKind::Permanent), None], "{receipts:?}");
    mock.rig.publish(one_key(["4"])).await?;
    assert_eq!(mock.stored_ids(mock.rig.topic.as_str())?, ["1", "3", "4"]);
    Ok(())
}

pub(crate) async fn a_send_that_times_out_leaves_no_gap() -> Result<()> {
    let mock = Mock::start("timeout=2s&batch.num.messages=1").await?;
    mock.rig.publish(one_key(["1"])).await?;
    mock.fail(Request::Produce, &[RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 1000]);
    let receipts = mock.rig.try_publish(one_key(["2", "3"])).await;
    assert!(receipts.iter().all(|receipt| receipt.as_ref().is_err_and(|fault| !fault.is_permanent())), "{receipts:?}");
    mock.cluster.clear_request_errors(Request::Produce);
    eventually("a send succeeds", async || mock.rig.publish(one_key(["2", "3"])).await.is_ok()).await?;
    assert_eq!(mock.stored_ids(mock.rig.topic.as_str())?, ["1", "2", "3"]);
    Ok(())
}

pub(crate) async fn a_denied_write_can_be_repeated() -> Result<()> {
    let mock = Mock::start("").await?;
    mock.fail(Request::Produce, &[RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    let fault = mock.rig.try_publish(one_key(["1"])).await.pop().and_then(Result::err).context("it was accepted")?;
    assert_eq!((fault.kind(), fault.error().kind()), (FaultKind::Transient, ErrorKind::Refused), "{fault}");
    mock.rig.publish(one_key(["1"])).await?;
    assert_eq!(mock.stored_ids(mock.rig.topic.as_str())?, ["1"]);
    Ok(())
}

pub(crate) async fn a_message_stays_until_its_copy_is_confirmed() -> Result<()> {
    let mock = Mock::start("").await?;
    let (rig, consumer) = (&mock.rig, mock.rig.open().await?);
    for (offset, copy_topic) in [(0, ".dlq"), (1, ".Retry")] {
        rig.publish([event(offset, None)]).await?;
        let [delivery] = take(&*consumer).await?;
        match copy_topic {
            ".dlq" => delivery.lease.dead_letter(DeadReason::new(Cause::Failed, "no")),
            _ => delivery.lease.retry(Duration::from_secs(3600)),
        }
        mock.fail(Request::Produce, &[RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; 2]);
        let fault = consumer.settle().await.err().context("a refused copy was taken as stored")?;
        assert!(!fault.is_permanent() && fault.to_string().contains(&rig.named(copy_topic)), "{fault}");
        assert_eq!(rig.committed(), Some(offset));

        consumer.settle().await?;
        assert_eq!(mock.stored_ids(&rig.named(copy_topic))?, [offset.to_string()]);
        eventually("the offset moves", async || rig.committed() == Some(offset + 1)).await?;
    }
    Ok(())
}

pub(crate) async fn failed_fetches_and_commits_are_repeated() -> Result<()> {
    let mock = Mock::start("").await?;
    let consumer = mock.rig.open().await?;
    mock.rig.publish(one_key(["1", "2"])).await?;
    mock.fail(Request::OffsetFetch, &[RD_KAFKA_RESP_ERR_NOT_COORDINATOR, RD_KAFKA_RESP_ERR_UNKNOWN]);
    mock.fail(Request::Fetch, &[RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, RD_KAFKA_RESP_ERR__TRANSPORT]);
    let deliveries = take::<2>(&*consumer).await?;
    assert_eq!(deliveries.each_ref().map(id_of), ["1", "2"]);
    mock.fail(Request::OffsetCommit, &[RD_KAFKA_RESP_ERR_UNKNOWN; 3]);
    deliveries.into_iter().for_each(|delivery| delivery.lease.ack());
    consumer.settle().await?;
    Ok(eventually("the commit succeeds", async || consumer.renew().await.is_ok() && mock.rig.committed() == Some(2))
        .await?)
}

pub(crate) async fn an_expelled_member_gives_no_verdicts() -> Result<()> {
    let mock = Mock::start("").await?;
    let consumer = mock.rig.open().await?;
    mock.rig.publish(one_key(["1"])).await?;
    let [old] = take(&*consumer).await?;
    mock.fail(Request::Heartbeat, &[RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID]);
    let [new] = take(&*consumer).await?;
    assert_eq!((old.lease.state(), id_of(&new)), (HoldState::Lost, "1"));
    old.lease.dead_letter(DeadReason::new(Cause::Failed, "late"));
    consumer.settle().await?;
    assert_eq!((mock.stored_ids(&mock.rig.named(".dlq"))?.len(), mock.rig.committed()), (0, Some(0)));
    Ok(())
}

/// Here because the mock returns the metadata of a commit, as Apache Kafka does.
pub(crate) async fn a_commit_carries_counts_and_gaps() -> Result<()> {
    let mock = Mock::start("").await?;
    mock.rig.publish(["a", "b", "c"].map(|key| event(key, Some(key)))).await?;
    let crashing = mock.rig.open().await?;
    let [mut failing, finished, untouched] = take(&*crashing).await?;
    finished.lease.ack();
    failing.lease.record(History { failures: 2, ..History::default() });
    untouched.lease.release();
    crashing.settle().await?;
    drop(crashing);

    let again = take::<2>(&*mock.rig.open().await?).await?;
    let expected = [("a", History { failures: 2, crashes: 1, solo_crashes: 0 }), ("c", History::default())];
    assert_eq!(again.each_ref().map(|delivery| (id_of(delivery), delivery.lease.history())), expected);
    Ok(())
}

pub(crate) async fn only_the_loss_of_all_brokers_is_an_outage() -> Result<()> {
    let mock = Mock::start("").await?;
    let (rig, consumer) = (&mock.rig, mock.rig.open().await?);
    mock.cluster.partition_leader(rig.topic.as_str(), 0, Some(2))?;
    mock.cluster.broker_down(1)?;
    rig.publish(one_key(["1"])).await?;
    mock.cluster.broker_down(2)?;
    eventually("health shows it", async || turn(&[&*consumer], 1).await.is_ok() && rig.transport.health().is_err())
        .await?;
    mock.cluster.broker_up(-1)?;
    eventually("health recovers", async || rig.transport.health().is_ok()).await?;
    let [delivery] = take(&*consumer).await?;
    assert_eq!(id_of(&delivery), "1");
    Ok(())
}
