//! What the clients report of their connections.

use std::sync::{Arc, Weak};

use messaging_core::{ErrorKind, scrub};
use messaging_ports::Fault;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::sync::Notify;

use crate::faults::code_of;

/// Clients complain here. One broker of many may be the cause, so it takes a failed probe to call it an outage.
#[derive(Clone, Debug, Default)]
pub(crate) struct Health(Arc<Reports>);

#[derive(Debug, Default)]
struct Reports {
    complaint: Mutex<Option<(Code, String)>>,
    outage: Mutex<Option<Fault>>,
    suspected: Notify,
    alarms: Mutex<Vec<Weak<Fault>>>,
}

impl Health {
    pub(crate) fn check(&self) -> Result<(), Fault> {
        self.0.outage.lock().clone().map_or(Ok(()), Err)
    }

    /// Reports trouble that stops no call, for as long as the result is kept.
    pub(crate) fn raise(&self, fault: Fault) -> Arc<Fault> {
        let (alarm, mut alarms) = (Arc::new(fault), self.0.alarms.lock());
        alarms.retain(|other| other.strong_count() > 0);
        alarms.push(Arc::downgrade(&alarm));
        alarm
    }

    pub(crate) fn alarm(&self) -> Option<Fault> {
        self.0.alarms.lock().iter().find_map(Weak::upgrade).as_deref().cloned()
    }

    /// Asks for a probe.
    pub(crate) fn suspect(&self) {
        self.0.suspected.notify_one();
    }

    pub(crate) async fn suspected(&self) {
        self.0.suspected.notified().await;
    }

    pub(crate) fn reached(&self) {
        *self.0.complaint.lock() = None;
        *self.0.outage.lock() = None;
    }

    /// Records an outage, with the reason that a client last gave.
    pub(crate) fn unreachable(&self, brokers: &str) -> Fault {
        let reason = self.0.complaint.lock().clone().map_or_else(|| "no answer".to_owned(), |(_, reason)| reason);
        let fault = Fault::transient(format!("Kafka at {brokers} cannot be reached: {reason}"));
        self.0.outage.lock().insert(fault).clone()
    }

    /// Why waiting for a first connection is pointless, if it is.
    pub(crate) fn refusal(&self, brokers: &str) -> Option<Fault> {
        let (code, reason) = self.0.complaint.lock().clone()?;
        let advice = match code {
            Code::Authentication => "check the user, the password and `sasl_mechanism`",
            Code::SSL => "check `tls`, `ca_file` and the host name",
            _ => return None,
        };
        let text = format!("could not log in to Kafka at {brokers}: {reason}; {advice}");
        Some(Fault::permanent(ErrorKind::InvalidConfiguration, text))
    }
}

impl ClientContext for Health {
    fn log(&self, level: Level, facility: &str, text: &str) {
        match level {
            Level::Debug | Level::Info | Level::Notice => tracing::debug!(target: "librdkafka", facility, "{text}"),
            _ => tracing::warn!(target: "librdkafka", facility, "{text}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match code_of(&error) {
            Code::PartitionEOF => return,
            Code::AllBrokersDown => {}
            code => *self.0.complaint.lock() = Some((code, scrub(reason))),
        }
        self.suspect();
    }
}
