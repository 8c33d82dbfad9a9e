//! Deserializes the options. Few formats say which key held a bad value, so the path is tracked here.

use std::collections::BTreeMap;
use std::time::Duration;

use messaging_core::InstanceId;
use serde::{Deserialize, Deserializer};

use super::{BusOptions, RetryPolicy, RuntimeOptions, SubscriptionOptions};

#[derive(Deserialize)]
#[serde(remote = "BusOptions", default = "BusOptions::default", deny_unknown_fields)]
struct BusKeys {
    instance: Option<InstanceId>,
    #[serde(with = "humantime_serde")]
    start_timeout: Duration,
    #[serde(with = "humantime_serde")]
    publish_timeout: Duration,
    #[serde(with = "humantime_serde")]
    request_timeout: Duration,
}

#[derive(Deserialize)]
#[serde(remote = "RuntimeOptions", default = "RuntimeOptions::default", deny_unknown_fields)]
struct RuntimeKeys {
    #[serde(with = "humantime_serde")]
    lease: Duration,
    #[serde(with = "humantime_serde")]
    grace: Duration,
    concurrency: usize,
    #[serde(with = "humantime_serde")]
    handler_timeout: Duration,
    retry: RetryPolicy,
    prefetch: usize,
    prefetch_bytes: usize,
    crash_limit: u32,
    subscriptions: BTreeMap<String, SubscriptionOptions>,
}

macro_rules! deserialize_naming_keys {
    ($($options:ty: $keys:ident),*) => {$(
        impl<'de> Deserialize<'de> for $options {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let mut track = serde_path_to_error::Track::new();
                $keys::deserialize(serde_path_to_error::Deserializer::new(deserializer, &mut track))
                    .map_err(|error| serde::de::Error::custom(format_args!("option `{}`: {error}", track.path())))
            }
        }
    )*};
}
deserialize_naming_keys!(BusOptions: BusKeys, RuntimeOptions: RuntimeKeys);
