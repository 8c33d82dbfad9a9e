use std::sync::Arc;

use messaging_core::{Envelope, Result};

use crate::Delivery;

tokio::task_local! {
    static CURRENT: Scope;
}

/// What follows a piece of work from message to message: tenant, principal, correlation id, locale, W3C baggage and
/// trace context.
///
/// A handler runs in the scope of its message. Whatever is published inside a scope, directly or through an outbox,
/// gets the scope's values where it has none of its own, and the handled message's id as its causation id. Tenant and
/// principal are the sender's claims, not authentication: whoever can publish can set them.
///
/// A scope belongs to a future, so a spawned task does not inherit it: pass it [`Scope::current`].
///
/// ```
/// # use messaging_runtime::Scope;
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// // In an HTTP handler, say:
/// let seen = Scope::new().with_tenant("acme").run(async { Scope::current() }).await;
/// assert_eq!(seen.tenant(), Some("acme"));
/// assert_eq!(Scope::current().tenant(), None);
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Scope {
    delivery: Option<Arc<Delivery>>,
    own: Option<Arc<Values>>,
}

macro_rules! values {
    ($($name:ident $with:ident $what:literal),* $(,)?) => {
        #[derive(Clone, Debug, Default)]
        struct Values {
            $($name: Option<String>),*
        }

        impl Scope {$(
            #[doc = concat!("The ", $what, ".")]
            pub fn $name(&self) -> Option<&str> {
                let own = self.own.as_ref().and_then(|own| own.$name.as_deref());
                own.or_else(|| self.delivery.as_ref()?.envelope().$name())
            }

            #[doc = concat!("Sets the ", $what, ".")]
            #[must_use]
            pub fn $with(mut self, value: impl Into<String>) -> Self {
                Arc::make_mut(self.own.get_or_insert_default()).$name = Some(value.into());
                self
            }
        )*}
    };
}

values! {
    tenant with_tenant "tenant that the sender claims",
    principal with_principal "user or service that the sender claims to act for",
    correlation_id with_correlation_id "correlation id",
    locale with_locale "locale",
    baggage with_baggage "W3C `baggage` value",
    traceparent with_traceparent "W3C `traceparent` value",
    tracestate with_tracestate "W3C `tracestate` value",
}

impl Scope {
    /// A scope with no values.
    pub fn new() -> Self {
        Self::default()
    }

    /// The scope that the calling future runs in, or an empty one.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Runs `work` in this scope, in place of any outer one.
    pub fn run<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    pub(crate) fn of(delivery: Arc<Delivery>) -> Self {
        Self { delivery: Some(delivery), own: None }
    }

    /// The scope for what is published through `delivery`: the current one if it grew out of that delivery's.
    pub(crate) fn around(delivery: &Arc<Delivery>) -> Self {
        let current = Self::current();
        let related = current.delivery.as_ref().is_some_and(|other| Arc::ptr_eq(other, delivery));
        if related { current } else { Self::of(delivery.clone()) }
    }

    pub(crate) fn delivery(&self) -> Option<&Delivery> {
        self.delivery.as_deref()
    }

    pub(crate) fn fill(&self, envelope: &mut Envelope) -> Result<()> {
        if let Some(own) = &self.own {
            type Get = fn(&Envelope) -> Option<&str>;
            type Set = fn(&mut Envelope, &str) -> Result<()>;
            let mut fill = |value: &Option<String>, get: Get, set: Set| match value {
                Some(value) if get(envelope).is_none() => set(envelope, value),
                _ => Ok(()),
            };
            fill(&own.tenant, Envelope::tenant, Envelope::set_tenant)?;
            fill(&own.principal, Envelope::principal, Envelope::set_principal)?;
            fill(&own.correlation_id, Envelope::correlation_id, Envelope::set_correlation_id)?;
            fill(&own.locale, Envelope::locale, Envelope::set_locale)?;
            // W3C has receivers discard malformed telemetry rather than fail the work.
            _ = fill(&own.baggage, Envelope::baggage, Envelope::set_baggage);
        }
        self.delivery().map_or(Ok(()), |cause| envelope.follow(cause.envelope()))
    }

    /// Passes the trace context on, as a pair: one trace's state means nothing to another.
    pub(crate) fn fill_trace(&self, envelope: &mut Envelope) {
        if let Some(parent) = self.traceparent()
            && envelope.traceparent().is_none()
            && envelope.set_traceparent(parent).is_ok()
            && let Some(state) = self.tracestate()
        {
            _ = envelope.set_tracestate(state);
        }
    }
}
