mod keys;

use std::collections::BTreeMap;
use std::time::Duration;

use messaging_core::{Error, ErrorKind, InstanceId, Result};
use messaging_ports::DEFAULT_LEASE;
use serde::Deserialize;

use crate::backoff::{Backoff, LONGEST_WAIT};

/// Settings of a [`Bus`](crate::Bus). They deserialize from any serde source, with durations such as `"30s"`.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct BusOptions {
    /// This copy of the service. By default one is generated.
    pub instance: Option<InstanceId>,
    /// How long `build()` waits for a transport that is away: 30 s.
    pub start_timeout: Duration,
    /// How long a publish keeps trying while the transport is away or full: 30 s.
    pub publish_timeout: Duration,
    /// How long a request waits for its reply: 30 s.
    pub request_timeout: Duration,
}

impl Default for BusOptions {
    fn default() -> Self {
        let wait = Duration::from_secs(30);
        Self { instance: None, start_timeout: wait, publish_timeout: wait, request_timeout: wait }
    }
}

impl BusOptions {
    pub(crate) fn check(&self) -> Result<()> {
        check_wait("start_timeout", self.start_timeout)?;
        check_wait("publish_timeout", self.publish_timeout)?;
        check_wait("request_timeout", self.request_timeout)
    }
}

/// Settings of a [`Runtime`](crate::Runtime). They deserialize from any serde source, with durations such as `"5m"`.
///
/// ```
/// let options: messaging_runtime::RuntimeOptions = serde_json::from_str(
///     r#"{ "grace": "10s", "retry": { "attempts": 5 }, "subscriptions": { "audit": { "concurrency": 1 } } }"#,
/// )?;
/// assert_eq!(options.retry.attempts, 5);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct RuntimeOptions {
    /// How long a killed process's messages stay with it: 15 s, and at least 100 ms.
    pub lease: Duration,
    /// How long running handlers get to finish at shutdown: 25 s.
    pub grace: Duration,
    /// How many handler calls a subscription runs at once: 16.
    pub concurrency: usize,
    /// How long one handler call may take: 5 minutes.
    pub handler_timeout: Duration,
    /// What follows a failed attempt.
    pub retry: RetryPolicy,
    /// The most messages that a queue holds in memory: 8,192. Slow handlers get far fewer.
    pub prefetch: usize,
    /// The most bytes that a queue holds in memory, give or take one message: 16 MiB.
    pub prefetch_bytes: usize,
    /// How often a message may kill the process while it runs alone before it becomes a dead letter: 5.
    pub crash_limit: u32,
    /// Settings by subscription name. They win over those made in code.
    pub subscriptions: BTreeMap<String, SubscriptionOptions>,
}

impl Default for RuntimeOptions {
    fn default() -> Self {
        Self {
            lease: DEFAULT_LEASE,
            grace: Duration::from_secs(25),
            concurrency: 16,
            handler_timeout: Duration::from_secs(5 * 60),
            retry: RetryPolicy::default(),
            prefetch: 8192,
            prefetch_bytes: 16 << 20,
            crash_limit: 5,
            subscriptions: BTreeMap::new(),
        }
    }
}

impl RuntimeOptions {
    pub(crate) fn check(&self) -> Result<()> {
        check_wait("lease", self.lease)?;
        require(self.lease >= Duration::from_millis(100), "lease", "must be at least 100 ms")?;
        require(self.grace <= LONGEST_WAIT, "grace", "must be under 100 years")?;
        check_wait("handler_timeout", self.handler_timeout)?;
        check_count("concurrency", self.concurrency)?;
        check_count("prefetch", self.prefetch)?;
        require(self.prefetch_bytes > 0, "prefetch_bytes", "must be at least 1")?;
        require(self.crash_limit > 0, "crash_limit", "must be at least 1")?;
        self.retry.check("retry")
    }

    /// What holds for one subscription: its configuration, else its code, else the runtime's setting.
    pub(crate) fn settings(&self, name: &str, coded: &SubscriptionOptions) -> Result<Settings> {
        let configured = self.subscriptions.get(name).unwrap_or(coded);
        let settings = Settings {
            concurrency: configured.concurrency.or(coded.concurrency).unwrap_or(self.concurrency),
            handler_timeout: configured.handler_timeout.or(coded.handler_timeout).unwrap_or(self.handler_timeout),
            retry: configured.retry.over(coded.retry.over(self.retry)),
            prefetch: configured.prefetch.or(coded.prefetch).unwrap_or(self.prefetch),
            prefetch_bytes: self.prefetch_bytes,
            crash_limit: self.crash_limit,
        };
        let key = |field| format!("subscriptions.{name}.{field}");
        check_count(&key("concurrency"), settings.concurrency)?;
        check_count(&key("prefetch"), settings.prefetch)?;
        check_wait(&key("handler_timeout"), settings.handler_timeout)?;
        settings.retry.check(&key("retry"))?;
        Ok(settings)
    }
}

/// One subscription's departures from the [`RuntimeOptions`] of the same names.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SubscriptionOptions {
    /// How many handler calls run at once.
    pub concurrency: Option<usize>,
    /// How long one handler call may take.
    #[serde(with = "humantime_serde")]
    pub handler_timeout: Option<Duration>,
    /// What follows a failed attempt.
    pub retry: RetryOptions,
    /// The most messages that each of its queues holds in memory.
    pub prefetch: Option<usize>,
}

/// One subscription's departures from the [`RetryPolicy`] that it would otherwise have.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RetryOptions {
    /// Attempts, counting the first.
    pub attempts: Option<u32>,
    /// The wait after the first failure.
    #[serde(with = "humantime_serde")]
    pub delay: Option<Duration>,
    /// The longest wait.
    #[serde(with = "humantime_serde")]
    pub max_delay: Option<Duration>,
}

impl RetryOptions {
    fn over(self, policy: RetryPolicy) -> RetryPolicy {
        RetryPolicy {
            attempts: self.attempts.unwrap_or(policy.attempts),
            delay: self.delay.unwrap_or(policy.delay),
            max_delay: self.max_delay.unwrap_or(policy.max_delay),
        }
    }
}

impl From<RetryPolicy> for RetryOptions {
    fn from(RetryPolicy { attempts, delay, max_delay }: RetryPolicy) -> Self {
        Self { attempts: Some(attempts), delay: Some(delay), max_delay: Some(max_delay) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) concurrency: usize,
    pub(crate) handler_timeout: Duration,
    pub(crate) retry: RetryPolicy,
    pub(crate) prefetch: usize,
    pub(crate) prefetch_bytes: usize,
    pub(crate) crash_limit: u32,
}

/// How often a failing message is tried, and how long it waits in between. Delays double, and up to a quarter is
/// added at random.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RetryPolicy {
    /// Attempts, counting the first: 3.
    pub attempts: u32,
    /// The wait after the first failure: 1 s.
    #[serde(with = "humantime_serde")]
    pub delay: Duration,
    /// The longest wait, unless `delay` is longer: 5 minutes.
    #[serde(with = "humantime_serde")]
    pub max_delay: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { attempts: 3, delay: Duration::from_secs(1), max_delay: Duration::from_secs(5 * 60) }
    }
}

impl RetryPolicy {
    /// This many attempts, counting the first, with the default delays.
    pub fn attempts(attempts: u32) -> Self {
        Self { attempts, ..Self::default() }
    }

    /// Sets the wait after the first failure.
    #[must_use]
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sets the longest wait.
    #[must_use]
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }

    pub(crate) fn backoff(self) -> Backoff {
        Backoff::new(self.delay, self.max_delay.max(self.delay))
    }

    fn check(self, key: &str) -> Result<()> {
        require(self.attempts > 0, &format!("{key}.attempts"), "counts the first attempt, so it must be at least 1")
    }
}

pub(crate) fn require(holds: bool, key: &str, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::InvalidConfiguration, format!("option `{key}` {rule}"))) }
}

fn check_wait(key: &str, wait: Duration) -> Result<()> {
    require(!wait.is_zero() && wait <= LONGEST_WAIT, key, "must be more than zero and under 100 years")
}

pub(crate) fn check_count(key: &str, count: usize) -> Result<()> {
    require((1..=1_000_000).contains(&count), key, "must be from 1 to 1,000,000")
}
