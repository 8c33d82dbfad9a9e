use std::time::Duration;

use messaging_core::{Error, ErrorKind, Result};
use messaging_db::{Dialect, Namespace, Setup};
use messaging_ports::DEFAULT_LEASE;
use messaging_runtime::extend::Backoff;
use serde::{Deserialize, Deserializer};

use crate::error::set_up_failed;

pub(crate) const LARGEST_BATCH: usize = 1000;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CENTURY: Duration = Duration::from_secs(36_500 * DAY.as_secs());

/// An outbox's settings. They are checked when it is opened.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct OutboxOptions {
    /// What the tables' names begin with: `messaging_`. Outboxes in one database need different prefixes if they use
    /// different transports.
    pub table_prefix: String,
    /// The PostgreSQL schema of the tables, if it is not left to the search path.
    pub schema: Option<String>,
    /// Whether opening creates the tables (the default) or only checks them.
    pub setup: Setup,
    /// The longest pause between two looks for new rows: 1 s.
    pub poll_interval: Duration,
    /// Rows in a batch, from 1 to 1,000. By default it grows with the backlog.
    pub batch_size: Option<usize>,
    /// How many refusals make a message a dead letter: 10.
    pub attempts: u32,
    /// The wait after a first refusal, which doubles with each further one: 5 s.
    pub retry_delay: Duration,
    /// The longest wait after a refusal: 5 min.
    pub max_retry_delay: Duration,
    /// How long dispatched rows are kept: 1 day. Zero deletes them at once.
    pub retention: Duration,
    /// How long the inbox remembers a handled message: 7 days.
    pub inbox_retention: Duration,
    /// How soon another relay takes over from one that was killed. By default it is the runtime's lease, 15 s.
    pub lease: Option<Duration>,
    /// Accepts a transport that loses its messages in a crash, such as the one in memory.
    pub allow_non_durable: bool,
}

impl Default for OutboxOptions {
    fn default() -> Self {
        Self {
            table_prefix: Namespace::DEFAULT_PREFIX.to_owned(),
            schema: None,
            setup: Setup::Migrate,
            poll_interval: Duration::from_secs(1),
            batch_size: None,
            attempts: 10,
            retry_delay: Duration::from_secs(5),
            max_retry_delay: Duration::from_secs(300),
            retention: DAY,
            inbox_retention: 7 * DAY,
            lease: None,
            allow_non_durable: false,
        }
    }
}

#[derive(Deserialize)]
#[serde(remote = "OutboxOptions", default = "OutboxOptions::default", deny_unknown_fields)]
struct OutboxKeys {
    table_prefix: String,
    schema: Option<String>,
    setup: Setup,
    #[serde(with = "humantime_serde")]
    poll_interval: Duration,
    batch_size: Option<usize>,
    attempts: u32,
    #[serde(with = "humantime_serde")]
    retry_delay: Duration,
    #[serde(with = "humantime_serde")]
    max_retry_delay: Duration,
    #[serde(with = "humantime_serde")]
    retention: Duration,
    #[serde(with = "humantime_serde")]
    inbox_retention: Duration,
    #[serde(with = "humantime_serde")]
    lease: Option<Duration>,
    allow_non_durable: bool,
}

// Few formats say which key held a bad value, so the path is tracked here.
impl<'de> Deserialize<'de> for OutboxOptions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut track = serde_path_to_error::Track::new();
        OutboxKeys::deserialize(serde_path_to_error::Deserializer::new(deserializer, &mut track))
            .map_err(|error| serde::de::Error::custom(format_args!("outbox option `{}`: {error}", track.path())))
    }
}

impl OutboxOptions {
    pub(crate) fn check(&self) -> Result<()> {
        let millisecond = Duration::from_millis(1);
        let durations = [
            ("poll_interval", self.poll_interval, millisecond..=DAY, "from 1 ms to 1 day"),
            ("retry_delay", self.retry_delay, millisecond..=DAY, "from 1 ms to 1 day"),
            ("max_retry_delay", self.max_retry_delay, self.retry_delay..=DAY, "from `retry_delay` to 1 day"),
            ("retention", self.retention, Duration::ZERO..=CENTURY, "at most 100 years"),
            ("inbox_retention", self.inbox_retention, millisecond..=CENTURY, "from 1 ms to 100 years"),
            ("lease", self.own_lease(), 100 * millisecond..=DAY, "from 100 ms to 1 day"),
        ];
        if let Some((key, value, _, rule)) = durations.iter().find(|(_, value, range, _)| !range.contains(value)) {
            return Err(invalid(key, value, rule));
        }
        if let Some(rows) = self.batch_size.filter(|rows| !(1..=LARGEST_BATCH).contains(rows)) {
            return Err(invalid("batch_size", &rows, "from 1 to 1000"));
        }
        if self.attempts == 0 {
            return Err(invalid("attempts", &0, "at least 1"));
        }
        Ok(())
    }

    /// The lease where there is no runtime to ask.
    pub(crate) fn own_lease(&self) -> Duration {
        self.lease.unwrap_or(DEFAULT_LEASE)
    }

    pub(crate) fn namespace(&self, dialect: Dialect) -> Result<Namespace> {
        Namespace::new(dialect, &self.table_prefix, self.schema.as_deref()).map_err(set_up_failed)
    }

    /// The wait after a message's `attempts`th refusal, or `None` if that was its last.
    pub(crate) fn delay_after(&self, attempts: u32) -> Option<Duration> {
        (attempts < self.attempts)
            .then(|| Backoff::new(self.retry_delay, self.max_retry_delay).delay_with(attempts, 0.0))
    }
}

fn invalid(key: &str, value: &dyn std::fmt::Debug, rule: &str) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, format!("the outbox option `{key}` is {value:?}, but must be {rule}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_and_end_with_the_tenth_attempt() {
        let options = OutboxOptions::default();
        let seconds: Vec<_> = (1..).map_while(|n| options.delay_after(n)).map(|delay| delay.as_secs()).collect();
        assert_eq!(seconds, [5, 10, 20, 40, 80, 160, 300, 300, 300]);
    }

    #[test]
    fn a_key_that_does_not_deserialize_is_named() {
        for (json, key) in [(r#"{ "retention": "long" }"#, "`retention`"), (r#"{ "retries": 1 }"#, "`retries`")] {
            assert!(serde_json::from_str::<OutboxOptions>(json).unwrap_err().to_string().contains(key), "{key}");
        }
    }

    #[test]
    fn a_bad_option_is_named() {
        let good = OutboxOptions::default;
        good().check().unwrap();
        let cases = [
            ("`poll_interval`", OutboxOptions { poll_interval: Duration::ZERO, ..good() }),
            ("`batch_size`", OutboxOptions { batch_size: Some(0), ..good() }),
            ("`batch_size`", OutboxOptions { batch_size: Some(1001), ..good() }),
            ("`attempts`", OutboxOptions { attempts: 0, ..good() }),
            ("`max_retry_delay`", OutboxOptions { max_retry_delay: Duration::from_secs(1), ..good() }),
            ("`retention`", OutboxOptions { retention: Duration::MAX, ..good() }),
            ("`inbox_retention`", OutboxOptions { inbox_retention: Duration::ZERO, ..good() }),
            ("`lease`", OutboxOptions { lease: Some(Duration::ZERO), ..good() }),
        ];
        for (key, options) in cases {
            assert!(options.check().unwrap_err().message().contains(key), "{key}");
        }
    }
}
