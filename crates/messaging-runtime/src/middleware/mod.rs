//! Code that runs around handling and around publishing.
//!
//! Around handling, the runtime's middleware comes first and then the subscription's, each in the order added. The
//! first is the outermost. It runs once for each attempt, and sees a handler's panic or timeout as an error. The
//! handler timeout does not cover the middleware itself.
//!
//! Around publishing, the bus's middleware comes first and then that of the subscription whose handler publishes.
//!
//! ```
//! use messaging_runtime::middleware::{Middleware, Next};
//! use messaging_runtime::{Delivery, Failure, HandlerError};
//!
//! #[derive(Clone)]
//! struct Tenant(String);
//!
//! struct RequireTenant;
//!
//! impl Middleware for RequireTenant {
//!     async fn handle(&self, delivery: &Delivery, next: Next<'_>) -> Result<(), HandlerError> {
//!         let tenant = delivery.envelope().tenant().ok_or(Failure::permanent("the message names no tenant"))?;
//!         delivery.insert(Tenant(tenant.to_owned())); // The handler reads it with `cx.get::<Tenant>()`.
//!         next.run().await
//!     }
//! }
//! ```

mod circuit_breaker;
mod rate_limit;

use std::fmt;
use std::sync::Arc;

pub use circuit_breaker::CircuitBreaker;
use futures::future::BoxFuture;
use messaging_core::{Destination, Envelope, HandlerError, Result};
pub use rate_limit::RateLimit;

use crate::Delivery;
use crate::handler::guarded;

/// Runs around the handlers of each attempt.
pub trait Middleware: Send + Sync + 'static {
    /// Calls `next` or does not. What it returns is the attempt's result, so `Ok` acknowledges the message.
    fn handle(&self, delivery: &Delivery, next: Next<'_>) -> impl Future<Output = Result<(), HandlerError>> + Send;
}

pub(crate) trait Erased: Send + Sync {
    fn call<'a>(&'a self, next: Next<'a>) -> BoxFuture<'a, Result<(), HandlerError>>;
}

impl<M: Middleware> Erased for M {
    fn call<'a>(&'a self, next: Next<'a>) -> BoxFuture<'a, Result<(), HandlerError>> {
        Box::pin(self.handle(next.delivery, next))
    }
}

/// The rest of the middleware, and then the handlers.
#[must_use = "the handlers run only if this is run"]
pub struct Next<'a> {
    delivery: &'a Arc<Delivery>,
    position: usize,
}

impl<'a> Next<'a> {
    pub(crate) fn new(delivery: &'a Arc<Delivery>) -> Self {
        Self { delivery, position: 0 }
    }

    /// Runs the rest. If it fails or is dropped, nothing that the handlers published through their context is sent.
    pub async fn run(self) -> Result<(), HandlerError> {
        let Self { delivery, position } = self;
        let plan = &delivery.route().plan;
        let mut unfinished = Unfinished(Some(delivery));
        match plan.middleware.get(position) {
            Some(middleware) => middleware.call(Self { delivery, position: position + 1 }).await?,
            None => guarded(plan.call_handlers(delivery)).await?,
        }
        unfinished.0 = None;
        Ok(())
    }
}

struct Unfinished<'a>(Option<&'a Delivery>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(delivery) = self.0 {
            delivery.discard_outgoing();
        }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// Runs around each message that is sent, whether directly, from a handler or through an outbox.
pub trait PublishMiddleware: Send + Sync + 'static {
    /// May change the message, or refuse it with an error. It runs in the caller, before anything is stored.
    fn before(&self, to: &Destination, envelope: &mut Envelope) -> Result<()> {
        _ = (to, envelope);
        Ok(())
    }

    /// Learns the answer of the transport or outbox, in the reverse order of `before`. It is not called for a message
    /// that reached neither, such as one from a failed attempt.
    fn after(&self, to: &Destination, envelope: &Envelope, result: &Result<()>) {
        _ = (to, envelope, result);
    }
}
