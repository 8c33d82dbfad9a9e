//! Spans and metrics, named by OpenTelemetry's messaging conventions. None holds a payload.

mod meters;
#[cfg(feature = "opentelemetry")]
mod otel;

use messaging_core::{Destination, Envelope};
use messaging_ports::Outgoing;
pub(crate) use meters::{ProcessMeters, SendMeters};
use tracing::Span;
use tracing::field::Empty;
use tracing::level_filters::LevelFilter;

use crate::{Delivery, Scope};

macro_rules! messaging_span {
    ($operation:literal, $kind:literal, $scheme:expr, $destination:expr, $($fields:tt)*) => {
        // Where some crate turns on tracing's `log` feature, as sqlx does, even a disabled span gathers its fields.
        if LevelFilter::current() < LevelFilter::INFO {
            Span::none()
        } else {
            tracing::info_span!(
                $operation,
                otel.name = format_args!(concat!($operation, " {}"), $destination),
                otel.kind = $kind,
                otel.status_code = Empty,
                messaging.system = $scheme,
                messaging.operation.name = $operation,
                "messaging.operation.type" = $operation,
                messaging.destination.name = $destination,
                "error.type" = Empty,
                $($fields)*
            )
        }
    };
}

/// Reply addresses come and go, so they share one name.
fn destination_name(to: &Destination) -> &str {
    to.topic().map_or("(reply)", |topic| topic.as_str())
}

pub(crate) fn send_span(scheme: &str, to: &Destination, batch: &[Outgoing]) -> Span {
    let only = if let [only] = batch { Some(&only.envelope) } else { None };
    messaging_span!(
        "send",
        "client",
        scheme,
        destination_name(to),
        messaging.message.id = only.map(Envelope::id),
        messaging.batch.message_count = only.is_none().then_some(batch.len()),
    )
}

pub(crate) fn process_span(delivery: &Delivery) -> Span {
    let span = messaging_span!(
        "process",
        "consumer",
        delivery.bus().transport().scheme(),
        delivery.topic().as_str(),
        messaging.consumer.group.name = delivery.subscriber().as_str(),
        messaging.message.id = delivery.envelope().id(),
        messaging.message.conversation_id = delivery.envelope().correlation_id(),
    );
    #[cfg(feature = "opentelemetry")]
    otel::continue_trace(&span, delivery.envelope());
    span
}

/// Gives a message the trace context of the work that publishes it, unless it has one.
pub(crate) fn pass_trace_on(scheme: &str, to: &Destination, envelope: &mut Envelope, scope: &Scope) {
    if envelope.traceparent().is_some() {
        return;
    }
    #[cfg(feature = "opentelemetry")]
    {
        let span =
            messaging_span!("create", "producer", scheme, destination_name(to), messaging.message.id = envelope.id());
        otel::inject(&span, envelope, scope);
    }
    #[cfg(not(feature = "opentelemetry"))]
    let _ = (scheme, to);
    scope.fill_trace(envelope);
}

fn mark_failed(span: &Span, error_type: &'static str) {
    span.record("error.type", error_type).record("otel.status_code", "error");
}
