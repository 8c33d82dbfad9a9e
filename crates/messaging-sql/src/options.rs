use std::collections::BTreeMap;
use std::time::Duration;

use messaging_core::{Error, ErrorKind, Result, Topic};
use messaging_db::{Dialect, Namespace, Setup};
use serde::{Deserialize, Deserializer};

const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Settings of an [`SqlTransport`](crate::SqlTransport).
#[derive(Clone, Debug, Deserialize, Eq, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SqlOptions {
    /// What each table's name begins with. The default is `messaging_`.
    pub table_prefix: String,
    /// The PostgreSQL schema, which is created if it is missing. The default is the search path's.
    pub schema: Option<String>,
    /// Whether `start` may create the file and the tables. With [`Setup::Check`] it creates nothing.
    pub setup: Setup,
    /// How long history is kept, and messages for a topic's first subscriber. It is stored in the database for every
    /// process; `None` leaves the stored value, which begins as one day.
    #[serde(with = "humantime_serde")]
    pub retention: Option<Duration>,
    /// The retention of single topics, stored in the same way.
    #[serde(deserialize_with = "durations")]
    pub topic_retention: BTreeMap<Topic, Duration>,
    /// How often to look for work that no hint announced. The default is 1 s.
    #[serde(with = "humantime_serde")]
    pub poll_interval: Duration,
    /// How often to delete what is past its retention. The default is 10 s.
    #[serde(with = "humantime_serde")]
    pub cleanup_interval: Duration,
    /// Whether to wait for hints from other processes: PostgreSQL's notifications, or changes to SQLite's log. Turn it
    /// off behind a transaction pooler.
    pub listen: bool,
    /// The most PostgreSQL connections in use at once, besides the one that listens. The default is 8.
    pub max_connections: usize,
    /// How long to wait for a connection or a statement before giving the connection up. The default is 10 s.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for SqlOptions {
    fn default() -> Self {
        Self {
            table_prefix: Namespace::DEFAULT_PREFIX.to_owned(),
            schema: None,
            setup: Setup::Migrate,
            retention: None,
            topic_retention: BTreeMap::new(),
            poll_interval: Duration::from_secs(1),
            cleanup_interval: Duration::from_secs(10),
            listen: true,
            max_connections: 8,
            timeout: Duration::from_secs(10),
        }
    }
}

impl SqlOptions {
    pub(crate) fn check(&self, dialect: Dialect) -> Result<Namespace> {
        let waits = [
            ("poll_interval", self.poll_interval),
            ("cleanup_interval", self.cleanup_interval),
            ("timeout", self.timeout),
        ];
        if let Some((key, _)) = waits.iter().find(|(_, wait)| !(Duration::from_millis(1)..=LONGEST_WAIT).contains(wait))
        {
            return Err(invalid(format!("`{key}` must be between 1 ms and 1 day")));
        }
        if !(1..=1000).contains(&self.max_connections) {
            return Err(invalid("`max_connections` must be between 1 and 1000"));
        }
        Namespace::new(dialect, &self.table_prefix, self.schema.as_deref()).map_err(invalid)
    }
}

pub(crate) fn invalid(why: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, why.to_string())
}

fn durations<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<Topic, Duration>, D::Error> {
    let written = BTreeMap::<Topic, humantime_serde::Serde<Duration>>::deserialize(input)?;
    Ok(written.into_iter().map(|(topic, duration)| (topic, duration.into_inner())).collect())
}
