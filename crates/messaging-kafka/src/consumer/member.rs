//! The thread that owns a consumer's client, and takes and gives up lanes as its group says.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use messaging_core::ErrorKind;
use messaging_ports::Fault;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::oneshot;

use super::checkpoint::Checkpoint;
use super::lane::Lane;
use super::plan::{Kind, Place, Role};
use super::shared::{Scope, Shared};
use crate::background::blocking;
use crate::clients::REBALANCE_TIMEOUT;
use crate::cluster::Cluster;
use crate::health::Health;
use crate::reader::{Reader, committed, partition_list};

const TICK: Duration = Duration::from_millis(50);
/// One event may hide others behind it, for which no bell rings. So a member ticks quickly for this long after any.
const ALERT_FOR: Duration = Duration::from_secs(2);

pub(super) type Client = BaseConsumer<Events>;
pub(super) type Newcomer = Reader<Events>;

/// Wakes the member before its next tick.
#[derive(Default)]
pub(super) struct Bell(OnceLock<Thread>);

impl Bell {
    pub(super) fn ring(&self) {
        self.0.get().inspect(|thread| thread.unpark());
    }
}

/// What the group asks, with the partitions of the source that it concerns. It waits until it has been done.
#[derive(Clone)]
enum Change {
    Take(Vec<i32>),
    GiveUp(Vec<i32>),
}

pub(super) struct Member {
    client: Arc<Client>,
    shared: Arc<Shared>,
    subscribed: bool,
}

impl Member {
    /// Begins to connect. Until it is started, the client serves to look up offsets.
    pub(super) async fn connect(cluster: &Cluster, group: &str, lease: Duration) -> Result<Newcomer, Fault> {
        let clients = cluster.clients.clone();
        // The last third is for the others to hear of it and take over.
        let session = (lease / 3 * 2).min(REBALANCE_TIMEOUT).as_millis().max(10);
        let mut config = clients.consumer_config(group);
        config.set("session.timeout.ms", session.to_string());
        config.set("heartbeat.interval.ms", (session / 10).min(1000).to_string());
        config.set("max.poll.interval.ms", REBALANCE_TIMEOUT.as_millis().to_string());
        let events = Events { health: clients.health.clone(), pending: Mutex::default(), closing: false.into() };
        blocking(move || Reader::with(&clients, &config, events)).await
    }

    /// Blocks. The answer comes when the member has left, and says whether its last commit succeeded.
    pub(super) fn start(
        newcomer: Newcomer,
        shared: Arc<Shared>,
    ) -> Result<oneshot::Receiver<Result<(), Fault>>, Fault> {
        let ((mut client, alive), bell) = (newcomer.consumer.into_parts(), shared.bell.clone());
        client.set_nonempty_callback(move || bell.ring());
        let client = Arc::new(client);
        *shared.committer.blocking_lock() = Arc::downgrade(&client);

        let (left, answer) = oneshot::channel();
        let mut member = Self { client, shared, subscribed: false };
        let run = move || {
            member.serve();
            let _ = left.send(member.leave());
            drop(alive);
        };
        let spawned = thread::Builder::new().name("kafka-member".into()).spawn(run);
        spawned.map_err(|error| Fault::transient(format!("could not start a thread for a Kafka consumer: {error}")))?;
        Ok(answer)
    }

    fn serve(&mut self) {
        self.shared.bell.0.get_or_init(thread::current);
        if let Kind::Private { starts, .. } = &self.shared.plan.kind {
            let at = |&(partition, offset): &(i32, i64)| {
                (Place { role: Role::Source, partition }, Some(Checkpoint::at(offset)))
            };
            self.finish_if_failed(self.open_lanes(starts.iter().map(at).collect()));
        }
        let mut stirred = Instant::now();
        while !self.shared.leaving.is_cancelled() {
            self.follow_lease();
            self.drain_events();
            let pending = self.client.context().pending.lock().take();
            if let Some(change) = pending {
                let done = match &change {
                    Change::Take(partitions) => self.try_to_take(partitions),
                    Change::GiveUp(partitions) => self.try_to_give_up(partitions),
                };
                *self.client.context().pending.lock() = (!done).then_some(change);
                stirred = Instant::now();
            }
            let pause = if stirred.elapsed() < ALERT_FOR { TICK } else { TICK.max(self.shared.plan.lease / 15) };
            let parked = Instant::now();
            thread::park_timeout(pause);
            if parked.elapsed() < pause {
                stirred = Instant::now();
            }
        }
    }

    fn drain_events(&self) {
        while let Some(polled) = self.client.poll(Duration::from_millis(1)) {
            match polled {
                Err(error) => self.shared.consider(&error),
                // It has bypassed its lane, whose offset must not move past it.
                Ok(_) => {
                    self.shared.desk.lock().lose_all();
                    self.finish_if_failed(Err(KafkaError::Subscription("a message missed its queue".into())));
                }
            }
        }
    }

    /// Belongs to the group only while the runtime gives signs of life.
    fn follow_lease(&mut self) {
        let plan = &self.shared.plan;
        let alive = self.shared.heard.lock().is_some_and(|heard| heard.elapsed() < plan.lease);
        if alive == self.subscribed || plan.shared_queue().is_none() {
            return;
        }
        self.subscribed = alive;
        if alive {
            self.finish_if_failed(self.client.subscribe(&[&plan.source.name]));
        } else {
            let _ = self.abandon_lanes();
            self.client.unsubscribe();
        }
    }

    fn try_to_take(&self, partitions: &[i32]) -> bool {
        let (plan, limit) = (&self.shared.plan, self.shared.cluster.clients.options.timeout);
        let places = plan.places(partitions);
        let named: Vec<_> = places.iter().map(|place| (plan.topic(*place), place.partition)).collect();
        match committed(&self.client, &named, limit) {
            Ok(checkpoints) => self.finish_if_failed(self.open_lanes(places.into_iter().zip(checkpoints).collect())),
            Err(fault) => {
                self.shared.report(fault);
                return false;
            }
        }
        true
    }

    fn open_lanes(&self, starts: Vec<(Place, Option<Checkpoint>)>) -> KafkaResult<()> {
        let (mut list, mut lanes) = (TopicPartitionList::new(), Vec::new());
        for (place, checkpoint) in starts {
            let topic = self.shared.plan.topic(place);
            // Asking for the beginning would cost a request. An offset below it is reset to it.
            let checkpoint = checkpoint.unwrap_or(Checkpoint::at(0));
            list.add_partition_offset(topic, place.partition, Offset::Offset(checkpoint.offset))?;
            let queue = self.client.split_partition_queue(topic, place.partition);
            let mut queue = queue.ok_or_else(|| KafkaError::Subscription(format!("no queue for {topic}")))?;
            let work = self.shared.work.clone();
            queue.set_nonempty_callback(move || work.notify_one());
            lanes.push((place, Lane::new(place.role, queue, checkpoint, self.shared.verdicts.hold())));
        }
        assign(&self.client, &list)?;
        self.shared.desk.lock().lanes.extend(lanes);
        self.shared.work.notify_one();
        Ok(())
    }

    /// Lanes go once nothing of them is out, or at once if the group has already given them away.
    fn try_to_give_up(&self, partitions: &[i32]) -> bool {
        let places = self.shared.plan.places(partitions);
        if !self.client.assignment_lost() {
            let desk = self.shared.desk.lock();
            let lanes = || places.iter().filter_map(|place| desk.lanes.get(place));
            lanes().for_each(|lane| lane.hold.recall());
            if lanes().any(|lane| lane.out > 0) {
                return false;
            }
            drop(desk);
            if let Err(fault) = self.commit() {
                tracing::warn!(%fault, "the next holder of some Kafka partitions will repeat messages");
            }
        }
        let mut desk = self.shared.desk.lock();
        places.iter().filter_map(|place| desk.lanes.remove(place)).for_each(|lane| lane.hold.lose());
        drop(desk);
        let named = places.iter().map(|place| (self.shared.plan.topic(*place), place.partition, Offset::Invalid));
        self.finish_if_failed(unassign(&self.client, &partition_list(named)));
        true
    }

    /// Whatever is still out counts as a crash.
    fn abandon_lanes(&self) -> Result<(), Fault> {
        self.shared.desk.lock().lose_all();
        let committed = self.commit();
        self.shared.desk.lock().lanes.clear();
        committed
    }

    fn commit(&self) -> Result<(), Fault> {
        self.shared.cluster.clients.health.check()?;
        let _alone = self.shared.committer.blocking_lock();
        self.shared.commit_with(&self.client, Scope::Changed)
    }

    fn leave(self) -> Result<(), Fault> {
        let committed = self.abandon_lanes();
        self.shared.work.notify_one();
        // Waits out a commit that is under way, so that the client is destroyed on this thread.
        *self.shared.committer.blocking_lock() = Weak::new();
        let events = self.client.context();
        events.closing.store(true, Ordering::Relaxed);
        let pending = events.pending.lock().take();
        pending.inspect(|change| decline(&self.client, change));
        committed
    }

    fn finish_if_failed(&self, result: KafkaResult<()>) {
        if let Err(error) = result {
            let text = format!("could not take part in Kafka group {}: {error}", self.shared.plan.group);
            self.shared.report(Fault::permanent(ErrorKind::Unavailable, text));
        }
    }
}

fn is_cooperative(client: &Client) -> bool {
    matches!(client.rebalance_protocol(), RebalanceProtocol::Cooperative)
}

fn assign(client: &Client, list: &TopicPartitionList) -> KafkaResult<()> {
    if is_cooperative(client) { client.incremental_assign(list) } else { client.assign(list) }
}

fn unassign(client: &Client, list: &TopicPartitionList) -> KafkaResult<()> {
    if is_cooperative(client) { client.incremental_unassign(list) } else { client.unassign() }
}

/// Answers the group while closing, which would otherwise wait for ever.
fn decline(client: &Client, change: &Change) {
    let _ = match change {
        Change::Take(_) => assign(client, &TopicPartitionList::new()),
        Change::GiveUp(_) => client.assignment().and_then(|all| unassign(client, &all)),
    };
}

/// Leaves the group's requests for the member, which may need a while for them and must go on polling.
pub(super) struct Events {
    health: Health,
    pending: Mutex<Option<Change>>,
    closing: AtomicBool,
}

impl ClientContext for Events {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.health.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.health.error(error, reason);
    }
}

impl ConsumerContext for Events {
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions = list.elements().iter().map(|entry| entry.partition()).collect();
        let change = match event {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Change::Take(partitions),
            _ => Change::GiveUp(partitions),
        };
        if !self.closing.load(Ordering::Relaxed) {
            *self.pending.lock() = Some(change);
            return;
        }
        decline(client, &change);
        // Once this returns, rdkafka sleeps for 100 ms before it looks again whether the client has closed.
        let started = Instant::now();
        while !client.closed() && started.elapsed() < TICK {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
