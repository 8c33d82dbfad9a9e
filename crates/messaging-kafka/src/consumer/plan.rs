//! Turns a queue into the topics and the group that it is read through, and creates those that are missing.

use std::time::Duration;

use messaging_core::{ErrorKind, InstanceId, Subscriber, Topic};
use messaging_ports::{Attach, Fault, Queue, QueueSpec, Start};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};

use super::member::{Member, Newcomer};
use crate::background::blocking;
use crate::catalog::{self, Fact};
use crate::cluster::{Cluster, Purpose};
use crate::faults::{failed_to, invalid, permanent};
use crate::names::{self, QueueNames};
use crate::reader::{partition_list, places};

/// Which of a queue's topics.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Role {
    Source,
    Direct,
    Retry,
}

/// One partition of one of a queue's topics.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Place {
    pub role: Role,
    pub partition: i32,
}

/// A Kafka topic, as it was when the queue was opened.
pub(super) struct Log {
    pub name: String,
    pub partitions: i32,
}

pub(super) struct Plan {
    pub group: String,
    pub source: Log,
    pub lease: Duration,
    pub kind: Kind,
}

pub(super) enum Kind {
    Shared(Box<SharedQueue>),
    /// One instance's own. It reads these partitions from these offsets, and commits nothing.
    Private {
        starts: Vec<(i32, i64)>,
        replies_for: Option<InstanceId>,
    },
}

pub(super) struct SharedQueue {
    pub names: QueueNames,
    pub direct: Log,
    pub retry: Log,
    pub dead: Log,
}

impl Plan {
    pub(super) async fn prepare(cluster: &Cluster, spec: &QueueSpec) -> Result<(Self, Newcomer), Fault> {
        match &spec.queue {
            Queue::Shared(topic, subscriber) => Self::shared(cluster, spec, topic, subscriber).await,
            Queue::Broadcast(topic, subscriber) => Self::broadcast(cluster, spec, topic, subscriber).await,
            Queue::Replies => Self::replies(cluster, spec).await,
        }
    }

    async fn shared(
        cluster: &Cluster,
        spec: &QueueSpec,
        topic: &Topic,
        subscriber: &Subscriber,
    ) -> Result<(Self, Newcomer), Fault> {
        cluster.check_not_dead(topic.as_str())?;
        let names = QueueNames::new(topic, subscriber, &cluster.clients.options.dead_letter_suffix);
        let names = names.attached(&spec.attach.clone().unwrap_or_default()).map_err(permanent)?;
        let newcomer = Member::connect(cluster, &names.group, spec.lease).await?;
        let source = source(cluster, spec, topic).await?;
        let own = |partitions| Purpose::Subscriber { partitions, source: &names.source };
        let fact = Fact::Queue { names: names.clone(), plain_type: spec.plain_type.clone() };
        let (dead, retry, newcomer, _) = tokio::try_join!(
            log(cluster, names.dead.clone(), own(1)),
            log(cluster, names.retry(), own(source.partitions)),
            begin_group(newcomer, &names.group, &source, spec.start),
            catalog::add(cluster, &fact),
        )?;
        // Last, because senders take it as the sign that the queue exists.
        let direct = log(cluster, names.direct(), own(source.partitions)).await?;
        if let Some(wide) = [&direct, &retry].into_iter().find(|own| own.partitions > source.partitions) {
            let text = format!("Kafka topic {} must not have more partitions than {}", wide.name, source.name);
            return Err(permanent(invalid(text)));
        }
        let group = names.group.clone();
        let kind = Kind::Shared(Box::new(SharedQueue { names, direct, retry, dead }));
        Ok((Self { group, source, lease: spec.lease, kind }, newcomer))
    }

    async fn broadcast(
        cluster: &Cluster,
        spec: &QueueSpec,
        topic: &Topic,
        subscriber: &Subscriber,
    ) -> Result<(Self, Newcomer), Fault> {
        cluster.check_not_dead(topic.as_str())?;
        if let Some(Attach { group: Some(_), .. } | Attach { dead_letters: Some(_), .. }) = spec.attach {
            return Err(unsupported(spec, "has no lasting group and no dead letters, so attach only its source"));
        }
        let (source, group) =
            (source(cluster, spec, topic).await?, names::broadcast_group(topic, subscriber, &spec.instance));
        let (starts, newcomer) = begin_private(cluster, spec, &group, &source).await?;
        Ok((Self { group, source, lease: spec.lease, kind: Kind::Private { starts, replies_for: None } }, newcomer))
    }

    async fn replies(cluster: &Cluster, spec: &QueueSpec) -> Result<(Self, Newcomer), Fault> {
        if spec.attach.is_some() {
            return Err(unsupported(spec, "cannot be attached; set `reply_topic` instead"));
        }
        let source = log(cluster, cluster.clients.options.reply_topic.clone(), Purpose::Replies).await?;
        let (mut starts, newcomer) = begin_private(cluster, spec, names::READER_GROUP, &source).await?;
        starts.retain(|(partition, _)| *partition == names::reply_partition(&spec.instance, source.partitions));
        let kind = Kind::Private { starts, replies_for: Some(spec.instance.clone()) };
        Ok((Self { group: names::READER_GROUP.into(), source, lease: spec.lease, kind }, newcomer))
    }

    pub(super) fn shared_queue(&self) -> Option<&SharedQueue> {
        match &self.kind {
            Kind::Shared(queue) => Some(queue),
            Kind::Private { .. } => None,
        }
    }

    pub(super) fn log(&self, role: Role) -> &Log {
        match (role, self.shared_queue()) {
            (Role::Direct, Some(queue)) => &queue.direct,
            (Role::Retry, Some(queue)) => &queue.retry,
            _ => &self.source,
        }
    }

    pub(super) fn topic(&self, place: Place) -> &str {
        &self.log(place.role).name
    }

    /// What comes with these partitions of a shared queue's source.
    ///
    /// The group shares out only the source. Its direct and retry partitions follow by number, so that a key has one
    /// holder however it arrived, and no instance is left with nothing but idle partitions.
    pub(super) fn places(&self, partitions: &[i32]) -> Vec<Place> {
        let roles = |&partition: &i32| [Role::Source, Role::Direct, Role::Retry].map(|role| Place { role, partition });
        let exists = |place: &Place| place.role == Role::Source || place.partition < self.log(place.role).partitions;
        partitions.iter().flat_map(roles).filter(exists).collect()
    }
}

async fn log(cluster: &Cluster, name: String, purpose: Purpose<'_>) -> Result<Log, Fault> {
    cluster.forget(&name);
    Ok(Log { partitions: cluster.ensure(&name, purpose).await?, name })
}

async fn source(cluster: &Cluster, spec: &QueueSpec, topic: &Topic) -> Result<Log, Fault> {
    let Some(name) = spec.attach.as_ref().and_then(|attach| attach.source.clone()) else {
        return log(cluster, topic.to_string(), Purpose::Events).await;
    };
    names::check_topic("attach.source", &name).map_err(permanent)?;
    // It is somebody else's, and making it would hide a misspelling.
    let partitions = cluster.look_up(&name).await?.ok_or_else(|| {
        let text = format!("{} is attached to Kafka topic {name}, which does not exist; create it first", spec.queue);
        Fault::permanent(ErrorKind::NoSuchQueue, text)
    })?;
    Ok(Log { name, partitions })
}

/// Commits where a new group begins, which also marks it as no longer new.
async fn begin_group(newcomer: Newcomer, group: &str, source: &Log, start: Start) -> Result<Newcomer, Fault> {
    let from = match start {
        Start::Default | Start::Oldest => Offset::Beginning,
        Start::Now => Offset::End,
        Start::At(time) => Offset::Offset(time.as_millisecond().max(0)),
        _ => return Err(Fault::permanent(ErrorKind::Unsupported, format!("a Kafka group cannot begin at {start:?}"))),
    };
    let (group, topic, partitions) = (group.to_owned(), source.name.clone(), source.partitions);
    let begin = move |newcomer: &Newcomer| {
        let places = places(&topic, partitions);
        let has_begun = || Ok(newcomer.checkpoints(&places)?.iter().any(Option::is_some));
        if has_begun()? {
            return Ok(());
        }
        // Asked again after the offsets, so that if another instance wins the race, ours are no later than its `open`.
        let ranges = newcomer.ranges(&places, from)?;
        if has_begun()? {
            return Ok(());
        }
        let starts = (0..).zip(ranges).map(|(partition, range)| (&*topic, partition, Offset::Offset(range.start)));
        match newcomer.consumer.commit(&partition_list(starts), CommitMode::Sync) {
            // A group with members takes commits from those alone. Without any, it begins at the oldest message.
            Err(_) if from == Offset::Beginning || has_begun()? => Ok(()),
            committed => committed.map_err(failed_to(format!("set where Kafka group {group} begins"))),
        }
    };
    blocking(move || begin(&newcomer).map(|()| newcomer)).await
}

/// Finds the end of each partition.
async fn begin_private(
    cluster: &Cluster,
    spec: &QueueSpec,
    group: &str,
    source: &Log,
) -> Result<(Vec<(i32, i64)>, Newcomer), Fault> {
    if !matches!(spec.start, Start::Default | Start::Now) {
        return Err(unsupported(spec, "begins with the next message, and cannot begin earlier"));
    }
    let newcomer = Member::connect(cluster, group, spec.lease).await?;
    let (topic, partitions) = (source.name.clone(), source.partitions);
    blocking(move || Ok(((0..).zip(newcomer.offsets(&places(&topic, partitions), Offset::End)?).collect(), newcomer)))
        .await
}

fn unsupported(spec: &QueueSpec, why: &str) -> Fault {
    Fault::permanent(ErrorKind::Unsupported, format!("{} {why}", spec.queue))
}
