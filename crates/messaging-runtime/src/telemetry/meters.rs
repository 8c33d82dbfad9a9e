//! Handles are looked up once for each queue and destination, so a recorder must be installed before those are used.

use std::cell::Cell;

use messaging_core::{Destination, Error, HandlerError, Result, Subscriber, Topic};
use metrics::{Counter, Histogram, IntoF64, Label, counter, histogram};
use tokio::time::Instant;
use tracing::Span;

use super::{destination_name, mark_failed};
use crate::driver::Decision;

const SENT: &str = "messaging.client.sent.messages";
const SEND_DURATION: &str = "messaging.client.operation.duration";
const CONSUMED: &str = "messaging.client.consumed.messages";
const PROCESS_DURATION: &str = "messaging.process.duration";
const RETRIED: &str = "messaging.process.retried.messages";
const DEAD: &str = "messaging.process.dead.messages";

/// Labels, and the histogram of the operations that succeed.
struct Operation {
    labels: Vec<Label>,
    name: &'static str,
    /// `None` without a recorder, which saves reading the clock.
    duration: Option<Histogram>,
}

impl Operation {
    fn new(name: &'static str, operation: &'static str, scheme: &str, destination: &str, group: Option<&str>) -> Self {
        let mut labels = vec![
            Label::new("messaging.system", scheme.to_owned()),
            Label::new("messaging.operation.name", operation),
            Label::new("messaging.destination.name", destination.to_owned()),
        ];
        labels.extend(group.map(|group| Label::new("messaging.consumer.group.name", group.to_owned())));
        let duration = Some(histogram!(name, labels.clone())).filter(is_recorded);
        Self { labels, name, duration }
    }

    fn start(&self) -> Option<Instant> {
        self.duration.as_ref().map(|_| Instant::now())
    }

    fn finish(&self, started: Option<Instant>, span: &Span, error_type: Option<&'static str>) {
        if let Some(error_type) = error_type {
            mark_failed(span, error_type);
        }
        match (started, &self.duration, error_type) {
            (Some(started), _, Some(error)) => histogram!(self.name, self.with_error(error)).record(started.elapsed()),
            (Some(started), Some(duration), None) => duration.record(started.elapsed()),
            _ => {}
        }
    }

    fn with_error(&self, error_type: &'static str) -> Vec<Label> {
        self.labels.iter().cloned().chain([Label::new("error.type", error_type)]).collect()
    }
}

/// A histogram converts its value only if a recorder stands behind it. Recording it no times leaves no trace.
fn is_recorded(histogram: &Histogram) -> bool {
    struct Witness<'a>(&'a Cell<bool>);

    impl IntoF64 for Witness<'_> {
        fn into_f64(self) -> f64 {
            self.0.set(true);
            0.0
        }
    }

    let converted = Cell::new(false);
    histogram.record_many(Witness(&converted), 0);
    converted.get()
}

pub(crate) struct SendMeters {
    operation: Operation,
    sent: Counter,
}

impl SendMeters {
    pub(crate) fn new(scheme: &str, to: &Destination) -> Self {
        let operation = Operation::new(SEND_DURATION, "send", scheme, destination_name(to), None);
        Self { sent: counter!(SENT, operation.labels.clone()), operation }
    }

    pub(crate) fn start(&self) -> Option<Instant> {
        self.operation.start()
    }

    pub(crate) fn finish(&self, started: Option<Instant>, span: &Span, results: &[Result<()>]) {
        let errors = || results.iter().filter_map(|result| result.as_ref().err());
        let first = errors().next().map(Error::code);
        let failed = errors().count();
        self.sent.increment((results.len() - failed) as u64);
        if let Some(error_type) = first {
            counter!(SENT, self.operation.with_error(error_type)).increment(failed as u64);
        }
        self.operation.finish(started, span, first);
    }
}

pub(crate) struct ProcessMeters {
    operation: Operation,
    consumed: Counter,
    retried: Counter,
}

impl ProcessMeters {
    pub(crate) fn new(scheme: &str, topic: &Topic, subscriber: &Subscriber) -> Self {
        let operation = Operation::new(PROCESS_DURATION, "process", scheme, topic.as_str(), Some(subscriber.as_str()));
        let labels = || operation.labels.clone();
        Self { consumed: counter!(CONSUMED, labels()), retried: counter!(RETRIED, labels()), operation }
    }

    pub(crate) fn start(&self) -> Option<Instant> {
        self.operation.start()
    }

    pub(crate) fn finish(&self, started: Option<Instant>, span: &Span, error: Option<&HandlerError>) {
        let error_type = error.map(|error| error.find::<Error>().map_or("_OTHER", Error::code));
        self.operation.finish(started, span, error_type);
    }

    pub(crate) fn count(&self, decision: &Decision) {
        self.consumed.increment(1);
        match decision {
            Decision::Retry(_) => self.retried.increment(1),
            Decision::Dead(reason) => counter!(DEAD, self.operation.with_error(reason.cause().as_str())).increment(1),
            _ => {}
        }
    }
}
