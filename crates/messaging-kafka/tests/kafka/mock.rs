//! Errors injected into librdkafka's mock cluster. It cannot create topics, so these use an operator's.

use std::time::Duration;

use anyhow::{Context, Result};
use messaging_core::{Destination, Envelope};
use messaging_ports::{Cause, DeadReason, Fault, FaultKind, History, HoldState, Outbound, Receipt, Transport};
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
    pub cluster: MockCluster<'static, DefaultProducerContext>,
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

    pub(crate) fn fail(&self, request: Request, errors: &[RDKafkaRespErr]) {
        self.cluster.request_errors(request, errors);
    }

    /// From now on only a producer that is already connected can write.
    pub(crate) fn refuse_new_producers(&self) {
        self.fail(Request::InitProducerId, &[RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS; 1000]);
    }

    pub(crate) fn stored_ids(&self, topic: &str) -> Result<Vec<String>> {
        let records = self.rig.outsider.read(topic, 0)?;
        Ok(records.iter().filter_map(|record| header(record, "ce_id").map(String::from)).collect())
    }
}

fn one_key<const N: usize>(ids: [&str; N]) -> [Envelope; N] {
    ids.map(|id| event(id, Some("anna")))
}

/// The outbox spends an attempt on a permanent fault, and a handler on any error that is no outage.
fn assert_outage(receipts: &[Receipt], names: &str) {
    let is_outage = |fault: &Fault| !fault.is_permanent() && fault.error().kind().is_outage();
    assert!(receipts.iter().all(|receipt| receipt.as_ref().is_err_and(is_outage)), "{receipts:?}");
    assert!(receipts[0].as_ref().is_err_and(|fault| fault.to_string().contains(names)), "{receipts:?}");
}

pub(crate) async fn a_missing_topic_is_an_outage_until_it_is_made() -> Result<()> {
    let mock = Mock::without_topics("").await?;
    let (rig, topic) = (&mock.rig, mock.rig.topic.as_str());
    assert_outage(&rig.try_publish(one_key(["1"])).await, &format!("{topic} does not exist"));
    // A runtime that is being built reports it at once, and one that runs opens the queue again.
    let fault = rig.transport.open(&rig.spec()).await.err().context("a missing topic was opened")?;
    assert!(fault.is_permanent() && fault.to_string().contains("create_topics"), "{fault}");

    mock.cluster.create_topic(topic, 1, 2)?;
    eventually("a send succeeds", async || rig.publish(one_key(["1"])).await.is_ok()).await?;
    assert_eq!(mock.stored_ids(topic)?, ["1"]);
    Ok(())
}

pub(crate) async fn whatever_an_operator_can_mend_is_an_outage() -> Result<()> {
    let mock = Mock::start("timeout=2s").await?;
    let (rig, topic) = (&mock.rig, mock.rig.topic.as_str());
    for error in [RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION] {
        mock.cluster.topic_error(topic, error)?;
        assert_outage(&rig.try_publish(one_key(["1"])).await, topic);
    }
    mock.cluster.topic_error(topic, RD_KAFKA_RESP_ERR_NO_ERROR)?;
    eventually("a send succeeds", async || rig.publish(one_key(["1"])).await.is_ok()).await?;

    // The mock is a cluster that does not let a client create topics.
    let creating = Rig::on(&format!("kafka://{}?timeout=2s", rig.outsider.brokers)).await?;
    assert_outage(&creating.try_publish(one_key(["1"])).await, "create Kafka topic");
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

pub(crate) async fn a_denied_write_is_not_overtaken() -> Result<()> {
    let mock = Mock::start("batch.num.messages=1").await?;
    // The second is for a request that was already on its way. The mock does not check sequence numbers by itself.
    let errors = [RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER];
    mock.fail(Request::Produce, &errors);
    assert_outage(&mock.rig.try_publish(one_key(["1", "2"])).await, "ACLs");
    mock.cluster.clear_request_errors(Request::Produce);
    mock.rig.publish(one_key(["1", "2"])).await?;
    assert_eq!(mock.stored_ids(mock.rig.topic.as_str())?, ["1", "2"]);
    Ok(())
}

pub(crate) async fn a_topic_that_keeps_refusing_leaves_the_shared_client_alone() -> Result<()> {
    let mock = Mock::start("").await?;
    mock.cluster.create_topic("other", 1, 2)?;
    let other = Destination::Topic("other".parse()?);
    for id in ["a", "b"] {
        mock.fail(Request::Produce, &[RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
        assert_outage(&mock.rig.try_publish(one_key(["1"])).await, "ACLs");
        if id == "b" {
            mock.refuse_new_producers();
        }
        mock.rig.transport.send(&other, &[event(id, None).into()]).await.into_iter().collect::<Receipt>()?;
    }
    assert_eq!(mock.stored_ids("other")?, ["a", "b"]);
    Ok(())
}

pub(crate) async fn the_search_for_a_refused_message_leaves_no_gap() -> Result<()> {
    let mock = Mock::start("linger.ms=200").await?;
    // The whole batch, then its first message.
    mock.fail(Request::Produce, &[RD_KAFKA_RESP_ERR_INVALID_RECORD, RD_KAFKA_RESP_ERR_UNKNOWN]);
    assert_outage(&mock.rig.try_publish(one_key(["1", "2"])).await, "did not confirm");
    mock.rig.publish(one_key(["1", "2"])).await?;
    assert_eq!(mock.stored_ids(mock.rig.topic.as_str())?, ["1", "2"]);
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
    assert!(mock.rig.outsider.gets_metadata_back(mock.rig.topic.as_str())?);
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
