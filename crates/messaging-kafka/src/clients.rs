//! Configures and creates librdkafka clients.

use std::time::Duration;

use messaging_core::{Error, ErrorKind, scrub};
use messaging_ports::{Fault, Node};
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::KafkaOptions;
use crate::background::Background;
use crate::endpoint::Endpoint;
use crate::faults::invalid;
use crate::health::Health;

/// The longest that a rebalance waits for handlers, and that the group waits for a member.
pub(crate) const REBALANCE_TIMEOUT: Duration = Duration::from_secs(300);

type Settings = &'static [(&'static str, &'static str)];

/// What the promises rest on. Users cannot change these.
const FIXED_FOR_ALL: Settings = &[("allow.auto.create.topics", "false")];
const FIXED_FOR_PRODUCERS: Settings = &[
    ("enable.idempotence", "true"),
    ("request.required.acks", "all"),
    ("message.timeout.ms", "0"),
    // Only what is published is held to a size. A dead letter may be as large as its producer made it.
    ("message.max.bytes", "1000000000"),
];
const FIXED_FOR_CONSUMERS: Settings = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("group.protocol", "classic"),
];
/// Set case by case, or other names for fixed settings.
const ALSO_RESERVED: &[&str] = &[
    "acks",
    "auto.commit.enable",
    "bootstrap.servers",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "enable.gapless.guarantee",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "metadata.broker.list",
    "security.protocol",
    "session.timeout.ms",
    "transactional.id",
];

const DEFAULTS_FOR_ALL: Settings = &[("reconnect.backoff.max.ms", "1000"), ("socket.keepalive.enable", "true")];
const DEFAULTS_FOR_PRODUCERS: Settings = &[
    ("partitioner", "murmur2_random"),
    // Long enough to gather one batch as it is queued.
    ("linger.ms", "1"),
    ("queue.buffering.max.messages", "1000000"),
    ("topic.metadata.propagation.max.ms", "3000"),
];
const DEFAULTS_FOR_CONSUMERS: Settings = &[
    ("partition.assignment.strategy", "cooperative-sticky"),
    // These bound what is prefetched for each partition.
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "20000"),
    // Or it would follow the size of one partition's queue.
    ("fetch.max.bytes", "16777216"),
    ("fetch.queue.backoff.ms", "10"),
    // A partition that has room again must wait for the fetch in flight.
    ("fetch.wait.max.ms", "100"),
    // New partitions are noticed this soon.
    ("topic.metadata.refresh.interval.ms", "30000"),
];

pub(crate) fn check_property(name: &str, value: &str) -> Result<(), Error> {
    let fixed = [FIXED_FOR_ALL, FIXED_FOR_PRODUCERS, FIXED_FOR_CONSUMERS].into_iter().flatten().map(|(name, _)| name);
    // librdkafka also takes a topic's settings with this prefix.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    if fixed.chain(ALSO_RESERVED).any(|reserved| *reserved == bare) {
        return Err(invalid(format!("the Kafka property {name} is set by the transport, and cannot be changed")));
    }
    let accepted = ClientConfig::new().set(name, value).create_native_config().map(drop);
    accepted.map_err(|_| invalid(format!("librdkafka does not know the property {name:?}, or refuses its value")))
}

/// How a producer fills its requests.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Packing {
    Batches,
    Singly,
}

/// What all clients of one running transport share. Creating a client blocks.
pub(crate) struct Clients {
    pub endpoint: Endpoint,
    pub options: KafkaOptions,
    pub health: Health,
    pub stopped: CancellationToken,
    /// Counts clients until they are destroyed.
    pub alive: TaskTracker,
    client_id: String,
}

impl Clients {
    pub(crate) fn new(endpoint: Endpoint, options: KafkaOptions, node: &Node) -> Self {
        Self {
            endpoint,
            options,
            health: Health::default(),
            stopped: CancellationToken::new(),
            alive: TaskTracker::new(),
            client_id: format!("{}.{}", node.service, node.instance),
        }
    }

    pub(crate) fn create<C: ClientContext, T: FromClientConfigAndContext<C> + Send>(
        &self,
        config: &ClientConfig,
        context: C,
    ) -> Result<Background<T>, Fault> {
        Ok(Background::new(create(config, context)?, &self.alive))
    }

    /// These are needed seldom, so none is kept.
    pub(crate) fn admin(&self) -> Result<Background<AdminClient<DefaultClientContext>>, Fault> {
        let mut config = self.config(&[], &[]);
        // Nothing would drain its log.
        config.set_log_level(RDKafkaLogLevel::Emerg);
        self.create(&config, DefaultClientContext)
    }

    pub(crate) fn admin_options(&self) -> AdminOptions {
        let limit = Some(self.options.timeout);
        AdminOptions::new().request_timeout(limit).operation_timeout(limit)
    }

    pub(crate) fn producer_config(&self, packing: Packing) -> ClientConfig {
        let mut config = self.config(DEFAULTS_FOR_PRODUCERS, FIXED_FOR_PRODUCERS);
        if config.get("batch.size").is_none() {
            config.set("batch.size", self.options.max_message_bytes.min(1_000_000).to_string());
        }
        match packing {
            Packing::Batches => config.set("enable.gapless.guarantee", "true"),
            Packing::Singly => config.set("batch.num.messages", "1"),
        };
        config
    }

    pub(crate) fn consumer_config(&self, group: &str) -> ClientConfig {
        let mut config = self.config(DEFAULTS_FOR_CONSUMERS, FIXED_FOR_CONSUMERS);
        config.set("group.id", group);
        config
    }

    fn config(&self, defaults: Settings, fixed: Settings) -> ClientConfig {
        let KafkaOptions { tls, ca_file, cert_file, key_file, sasl_mechanism, properties, timeout, .. } = &self.options;
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Warning);
        config.set("bootstrap.servers", &self.endpoint.brokers).set("client.id", &self.client_id);
        // So that a connection that has gone silent is replaced.
        let milliseconds = timeout.as_millis().to_string();
        config.set("socket.timeout.ms", &milliseconds).set("socket.connection.setup.timeout.ms", milliseconds);
        let protocol = match (&self.endpoint.login, tls) {
            (Some(_), true) => "sasl_ssl",
            (Some(_), false) => "sasl_plaintext",
            (None, true) => "ssl",
            (None, false) => "plaintext",
        };
        config.set("security.protocol", protocol);
        if let Some((user, password)) = &self.endpoint.login {
            config.set("sasl.mechanisms", sasl_mechanism.name());
            config.set("sasl.username", user).set("sasl.password", password);
        }
        for (name, file) in [("ca", ca_file), ("certificate", cert_file), ("key", key_file)] {
            if let Some(file) = file {
                config.set(format!("ssl.{name}.location"), file.to_string_lossy());
            }
        }
        let defaults = DEFAULTS_FOR_ALL.iter().chain(defaults).copied();
        for (name, value) in defaults.chain(properties.iter()).chain(FIXED_FOR_ALL.iter().chain(fixed).copied()) {
            config.set(name, value);
        }
        config
    }
}

fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(config: &ClientConfig, context: C) -> Result<T, Fault> {
    config.create_with_context(context).map_err(|error| {
        let reason = match error {
            KafkaError::ClientConfig(_, _, name, _) => format!("librdkafka refuses the value of {name}"),
            other => scrub(&other.to_string()),
        };
        Fault::permanent(ErrorKind::InvalidConfiguration, format!("could not create a Kafka client: {reason}"))
    })
}
