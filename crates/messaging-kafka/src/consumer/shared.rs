//! What the parts of one consumer have in common, and how it commits.

use std::sync::{Arc, Weak};
use std::time::Instant;

use messaging_core::ErrorKind;
use messaging_ports::{Fault, Verdicts};
use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::desk::Desk;
use super::member::{Bell, Client};
use super::plan::Plan;
use crate::background::blocking;
use crate::cluster::Cluster;
use crate::faults::{code_of, failed, failed_to, is_denied, is_missing};

pub(super) struct Shared {
    pub cluster: Arc<Cluster>,
    pub plan: Plan,
    pub desk: Mutex<Desk>,
    pub verdicts: Verdicts,
    /// A fetch may find something.
    pub work: Arc<Notify>,
    /// There may be something to commit.
    pub progress: Notify,
    /// The last sign of life from the runtime; none before it first asks for messages.
    pub heard: Mutex<Option<Instant>>,
    /// What the next fetch reports. A permanent fault stays.
    pub trouble: Mutex<Option<Fault>>,
    /// Has the member look up at once.
    pub bell: Arc<Bell>,
    pub leaving: CancellationToken,
    /// Locked for the whole of a commit, so that an older one never overtakes a newer. The member owns the client.
    pub committer: Arc<tokio::sync::Mutex<Weak<Client>>>,
}

/// Which lanes to commit.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Scope {
    Changed,
    All,
}

impl Shared {
    pub(super) fn new(cluster: Arc<Cluster>, plan: Plan) -> Self {
        Self {
            leaving: cluster.clients.stopped.child_token(),
            cluster,
            plan,
            desk: Mutex::default(),
            verdicts: Verdicts::default(),
            work: Arc::default(),
            progress: Notify::new(),
            heard: Mutex::default(),
            trouble: Mutex::default(),
            bell: Arc::default(),
            committer: Arc::default(),
        }
    }

    /// Every hold is lost, and the member commits what it can and leaves.
    pub(super) fn leave(&self) {
        self.desk.lock().lose_all();
        self.leaving.cancel();
        self.bell.ring();
    }

    pub(super) fn report(&self, fault: Fault) {
        let mut trouble = self.trouble.lock();
        if !trouble.as_ref().is_some_and(Fault::is_permanent) {
            *trouble = Some(fault);
        }
        self.work.notify_one();
    }

    /// Reports an error of the client, unless it is one that librdkafka gets over by itself.
    pub(super) fn consider(&self, error: &KafkaError) {
        let what = format!("read Kafka topic {} with group {}", self.plan.source.name, self.plan.group);
        let finished = |kind, advice: &str| Fault::permanent(kind, format!("could not {what}: {error}; {advice}"));
        self.report(match code_of(error) {
            code if is_denied(code) => failed(&what, code),
            code if is_missing(code) => finished(ErrorKind::NoSuchQueue, "a topic of the queue was deleted"),
            Code::InvalidSessionTimeout => finished(
                ErrorKind::InvalidConfiguration,
                "two thirds of the lease must be within the broker's group.min/max.session.timeout.ms",
            ),
            Code::InconsistentGroupProtocol => finished(
                ErrorKind::InvalidConfiguration,
                "set the property partition.assignment.strategy to that of the group's other members",
            ),
            code if code == Code::Fatal || matches!(error, KafkaError::MessageConsumptionFatal(_)) => {
                finished(ErrorKind::Unavailable, "the client must be replaced")
            }
            _ => return tracing::debug!(%error, "the Kafka client will try again to {what}"),
        });
    }

    pub(super) async fn commit(self: &Arc<Self>, scope: Scope) -> Result<(), Fault> {
        self.cluster.check()?;
        let (shared, client) = (self.clone(), self.committer.clone().lock_owned().await);
        blocking(move || client.upgrade().map_or(Ok(()), |client| shared.commit_with(&client, scope))).await
    }

    /// Blocks. The caller holds `committer`.
    pub(super) fn commit_with(&self, client: &Client, scope: Scope) -> Result<(), Fault> {
        let due: Vec<_> = (self.desk.lock().lanes.iter())
            .map(|(place, lane)| (*place, lane.cursor.checkpoint(), &lane.committed))
            .filter(|(_, checkpoint, committed)| scope == Scope::All || checkpoint != *committed)
            .map(|(place, checkpoint, _)| (place, checkpoint))
            .collect();
        if due.is_empty() || self.plan.shared_queue().is_none() {
            return Ok(());
        }
        let failure = failed_to(format!("commit the offsets of Kafka group {}", self.plan.group));
        let mut list = TopicPartitionList::with_capacity(due.len());
        for (place, checkpoint) in &due {
            let mut entry = list.add_partition(self.plan.topic(*place), place.partition);
            entry.set_offset(Offset::Offset(checkpoint.offset)).map_err(&failure)?;
            if !checkpoint.runs.is_empty() {
                entry.set_metadata(checkpoint.metadata());
            }
        }
        client.commit(&list, CommitMode::Sync).inspect_err(|error| self.consider(error)).map_err(&failure)?;
        let mut desk = self.desk.lock();
        for (place, checkpoint) in due {
            desk.lanes.entry(place).and_modify(|lane| lane.committed = checkpoint);
        }
        Ok(())
    }
}
