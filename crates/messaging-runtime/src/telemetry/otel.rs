//! Joins `tracing` spans to the W3C trace context that messages carry.

use messaging_core::Envelope;
use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::{BaggagePropagator, TraceContextPropagator};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::Scope;

const FIELDS: [&str; 3] = ["traceparent", "tracestate", "baggage"];

/// The values of [`FIELDS`].
struct Incoming<'a>([Option<&'a str>; 3]);

impl Incoming<'_> {
    fn context(&self) -> Context {
        let traced = TraceContextPropagator::new().extract_with_context(&Context::new(), self);
        BaggagePropagator::new().extract_with_context(&traced, self)
    }
}

impl Extractor for Incoming<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        FIELDS.iter().zip(self.0).find(|(field, _)| **field == key)?.1
    }

    fn keys(&self) -> Vec<&str> {
        FIELDS.into_iter().filter(|field| self.get(field).is_some()).collect()
    }
}

struct Outgoing<'a>(&'a mut Envelope);

impl Injector for Outgoing<'_> {
    fn set(&mut self, key: &str, value: String) {
        if !value.is_empty() && self.0.extension(key).is_none() {
            // Telemetry that does not fit is no reason to fail the work.
            _ = self.0.set_extension(key, value.as_str());
        }
    }
}

/// Makes the message's producer the parent of `span`, and links to it.
pub(super) fn continue_trace(span: &Span, envelope: &Envelope) {
    if span.is_disabled() {
        return;
    }
    let remote = Incoming([envelope.traceparent(), envelope.tracestate(), envelope.baggage()]).context();
    let producer = remote.span().span_context().clone();
    // It fails only if no OpenTelemetry layer is installed.
    _ = span.set_parent(remote);
    if producer.is_valid() {
        span.add_link(producer);
    }
}

/// Writes the context of `span`, the message's creation, or of the current span if that one is filtered out.
pub(super) fn inject(span: &Span, envelope: &mut Envelope, scope: &Scope) {
    let current = Span::current().context();
    if let Some(parent) = scope.traceparent() {
        let inherited = Incoming([Some(parent), scope.tracestate(), scope.baggage()]).context();
        let inherited_span = inherited.span().span_context().clone();
        if inherited_span.is_valid() && inherited_span.trace_id() != current.span().span_context().trace_id() {
            _ = span.set_parent(inherited);
            if span.is_disabled() {
                return;
            }
        }
        // The scope's own context is passed on instead, whatever this process's sampler would say.
        if inherited_span.is_valid() && !inherited_span.is_sampled() {
            return;
        }
    }
    let context = if span.is_disabled() { current } else { span.context() };
    TraceContextPropagator::new().inject_context(&context, &mut Outgoing(envelope));
    BaggagePropagator::new().inject_context(&context, &mut Outgoing(envelope));
}
