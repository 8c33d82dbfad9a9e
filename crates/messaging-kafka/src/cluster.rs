//! A started transport's view of the cluster.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use messaging_core::ErrorKind;
use messaging_ports::Fault;
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::admin::{AdminClient, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::{Metadata, MetadataTopic};
use tokio::time::sleep;

use crate::SCHEME;
use crate::background::{Background, blocking};
use crate::clients::Clients;
use crate::faults::{failed, failed_to, is_missing};
use crate::producer::Producer;
use crate::reader::partition_list;
use crate::spread::Traffic;
use crate::wire::Wire;

/// How long a topic is assumed to stay as it was seen.
const KNOWN_FOR: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);
/// What a broker takes unless it is told otherwise.
const USUAL_MESSAGE_LIMIT: usize = 1_048_588;
/// Room for the headers that a retry or dead-letter copy gains, and for the framing of a batch.
const HEADROOM: usize = 16 * 1024;
/// Whatever the broker's defaults are.
const KEEP_ALL: &[(&str, &str)] = &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

/// What a topic is for, which decides how it is created.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Events,
    Replies,
    Catalog,
    /// One subscriber's own: kept until we cut it short, and able to take a copy of any record of its source.
    Subscriber {
        partitions: i32,
        source: &'a str,
    },
}

pub(crate) struct Cluster {
    pub clients: Arc<Clients>,
    pub producer: Producer,
    /// For retry and dead-letter copies, whose refusal must not end the client that publishes. It connects when needed.
    pub copier: Producer,
    pub wire: Wire,
    pub traffic: Traffic,
    known: Mutex<HashMap<String, (i32, Instant)>>,
}

impl Cluster {
    pub(crate) async fn connect(clients: Clients) -> Result<Arc<Self>, Fault> {
        let clients = Arc::new(clients);
        let cluster = Arc::new(Self {
            producer: Producer::new(clients.clone()),
            copier: Producer::new(clients.clone()),
            wire: Wire::new(&clients.options),
            traffic: Traffic::default(),
            known: Mutex::default(),
            clients,
        });
        cluster.first_contact().await?;
        tokio::spawn(cluster.clients.stopped.clone().run_until_cancelled_owned(cluster.clone().watch_health()));
        Ok(cluster)
    }

    async fn first_contact(&self) -> Result<(), Fault> {
        let Clients { health, endpoint, options, .. } = &*self.clients;
        let (started, mut patience) = (Instant::now(), PAUSE * 3);
        loop {
            match self.probe(patience).await {
                Ok(()) => return Ok(()),
                Err(fault) if fault.is_permanent() => return Err(fault),
                Err(_) => health.refusal(&endpoint.brokers).map_or(Ok(()), Err)?,
            }
            patience = (patience * 2).min(options.timeout.saturating_sub(started.elapsed()));
            if patience < PAUSE {
                return Err(health.unreachable(&endpoint.brokers));
            }
        }
    }

    async fn watch_health(self: Arc<Self>) {
        let Clients { health, endpoint, .. } = &*self.clients;
        loop {
            health.suspected().await;
            while self.probe(PROBE_TIMEOUT).await.is_err() {
                health.unreachable(&endpoint.brokers);
                sleep(PAUSE).await;
            }
            sleep(PAUSE).await;
        }
    }

    async fn probe(&self, patience: Duration) -> Result<(), Fault> {
        // Any answer will do, and one about a single topic is small.
        self.metadata_within(Some(&self.clients.options.reply_topic), patience).await?;
        self.clients.health.reached();
        Ok(())
    }

    /// Fails at once if the transport has stopped or the cluster is known to be away.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        if self.clients.stopped.is_cancelled() { Err(Fault::stopped(SCHEME)) } else { self.clients.health.check() }
    }

    async fn metadata(&self, topic: Option<&str>) -> Result<Metadata, Fault> {
        let found = self.metadata_within(topic, self.clients.options.timeout).await;
        found.inspect_err(|_| self.clients.health.suspect())
    }

    async fn metadata_within(&self, topic: Option<&str>, limit: Duration) -> Result<Metadata, Fault> {
        // Through the producer, so that it learns what we learn.
        let (session, topic) = (self.producer.session().await?, topic.map(str::to_owned));
        let what =
            format!("ask Kafka at {} about {}", self.clients.endpoint.brokers, topic.as_deref().unwrap_or("topics"));
        blocking(move || session.client().fetch_metadata(topic.as_deref(), limit).map_err(failed_to(what))).await
    }

    /// Every topic, with its number of partitions.
    pub(crate) async fn topics(&self) -> Result<BTreeMap<String, i32>, Fault> {
        let metadata = self.metadata(None).await?;
        Ok(metadata.topics().iter().map(|topic| (topic.name().into(), partition_count(topic))).collect())
    }

    /// Asks the cluster how many partitions a topic has; `None` if there is no such topic.
    pub(crate) async fn look_up(&self, name: &str) -> Result<Option<i32>, Fault> {
        let metadata = self.metadata(Some(name)).await?;
        let topic = metadata.topics().iter().find(|topic| topic.name() == name);
        let partitions = match topic.and_then(|topic| topic.error()).map(Code::from) {
            Some(code) if is_missing(code) => 0,
            Some(code) => return Err(failed(&format!("look up Kafka topic {name}"), code)),
            None => topic.map_or(0, partition_count),
        };
        let mut known = self.known.lock();
        known.retain(|other, (_, seen)| other != name && seen.elapsed() < KNOWN_FOR);
        if partitions == 0 {
            return Ok(None);
        }
        known.insert(name.to_owned(), (partitions, Instant::now()));
        Ok(Some(partitions))
    }

    /// Like [`look_up`](Self::look_up), but a recent sighting will do.
    pub(crate) async fn partitions(&self, name: &str) -> Result<Option<i32>, Fault> {
        let recent = self.known.lock().get(name).copied().filter(|(_, seen)| seen.elapsed() < KNOWN_FOR);
        match recent {
            Some((partitions, _)) => Ok(Some(partitions)),
            None => self.look_up(name).await,
        }
    }

    pub(crate) fn forget(&self, name: &str) {
        self.known.lock().remove(name);
    }

    /// Creates a topic if it is missing, and returns its number of partitions.
    pub(crate) async fn ensure(&self, name: &str, purpose: Purpose<'_>) -> Result<i32, Fault> {
        match self.partitions(name).await? {
            Some(partitions) => Ok(partitions),
            None => self.create(name, purpose).await,
        }
    }

    async fn create(&self, name: &str, purpose: Purpose<'_>) -> Result<i32, Fault> {
        let options = &self.clients.options;
        if !options.create_topics {
            let text = format!("Kafka topic {name} does not exist; create it, or turn `create_topics` on");
            return Err(Fault::permanent(ErrorKind::NoSuchQueue, text));
        }
        let admin = self.admin().await?;
        let (usual, published) = (options.partitions.into(), options.max_message_bytes);
        let (partitions, largest, settings): (_, _, &[_]) = match purpose {
            Purpose::Events => (usual, published, &[]),
            Purpose::Replies => (usual, published, &[("cleanup.policy", "delete"), ("retention.ms", "3600000")]),
            Purpose::Catalog => (1, 0, &[("cleanup.policy", "compact")]),
            Purpose::Subscriber { partitions, source } => {
                (partitions, self.largest_record(&admin, source).await, KEEP_ALL)
            }
        };
        let replicas = TopicReplication::Fixed(options.replication_factor.map_or(-1, i32::from));
        let limit = (largest + HEADROOM).max(USUAL_MESSAGE_LIMIT).to_string();
        let mut topic = NewTopic::new(name, partitions, replicas).set("max.message.bytes", &limit);
        topic.config.extend(settings);

        let what = format!("create Kafka topic {name}");
        let creating = admin.create_topics([&topic], &self.clients.admin_options());
        for result in creating.await.map_err(failed_to(&what))? {
            match result {
                Ok(_) | Err((_, Code::TopicAlreadyExists)) => {}
                Err((_, code)) => return Err(failed(&what, code)),
            }
        }
        // The news takes a moment to reach every broker.
        let started = Instant::now();
        while started.elapsed() < options.timeout {
            if let Ok(Some(partitions)) = self.look_up(name).await {
                return Ok(partitions);
            }
            sleep(PAUSE).await;
        }
        Err(failed(&what, Code::LeaderNotAvailable))
    }

    /// The largest record that may be found in a topic, as far as the cluster will tell.
    async fn largest_record(&self, admin: &AdminClient<DefaultClientContext>, name: &str) -> usize {
        let described = async {
            let topics = [ResourceSpecifier::Topic(name)];
            let asking = admin.describe_configs(&topics, &self.clients.admin_options());
            asking.await.ok()?.pop()?.ok()?.get("max.message.bytes")?.value.as_ref()?.parse().ok()
        };
        let limit: usize = described.await.unwrap_or(USUAL_MESSAGE_LIMIT);
        limit.clamp(self.clients.options.max_message_bytes, i32::MAX as usize - HEADROOM)
    }

    /// Deletes the records below an offset in each of these partitions, and says whether it could.
    pub(crate) async fn cut_short(&self, cuts: &[(&str, i32, i64)]) -> bool {
        let Some((topic, ..)) = cuts.first() else { return true };
        let deleted = async {
            let (admin, failure) = (self.admin().await?, failed_to(format!("delete records of Kafka topic {topic}")));
            let list =
                partition_list(cuts.iter().map(|&(topic, partition, cut)| (topic, partition, Offset::Offset(cut))));
            let results = admin.delete_records(&list, &self.clients.admin_options()).await.map_err(&failure)?;
            results.elements().iter().try_for_each(|result| result.error()).map_err(&failure)
        };
        deleted.await.inspect_err(|fault| tracing::warn!(%fault, "finished messages stay in storage for now")).is_ok()
    }

    pub(crate) async fn admin(&self) -> Result<Background<AdminClient<DefaultClientContext>>, Fault> {
        let clients = self.clients.clone();
        blocking(move || clients.admin()).await
    }
}

fn partition_count(topic: &MetadataTopic) -> i32 {
    i32::try_from(topic.partitions().len()).unwrap_or(i32::MAX)
}
