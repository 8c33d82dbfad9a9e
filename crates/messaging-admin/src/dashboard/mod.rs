//! The dashboard. Pages are rendered on the server and work without scripts.

mod access;
mod chart;
mod dead;
mod guard;
mod outbox;
mod overview;
mod page;
mod sagas;
mod sampler;
mod scheduled;
mod search;
mod trouble;

use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Router, middleware};
use messaging_core::Result;
use messaging_outbox::OutboxAdmin;
use messaging_saga::SagaAdmin;

pub use self::access::{Access, Permission, Token};
use self::sampler::Sampler;
use crate::Operator;

/// The dashboard, to serve alone or to mount in an application.
///
/// ```
/// use messaging_admin::{Access, Dashboard, Operator, Token};
///
/// # fn main() -> messaging_core::Result<()> {
/// # let operator = Operator::new(std::sync::Arc::new(messaging_inmemory::InMemoryTransport::new()));
/// let token = Token::generate()?;
/// let dashboard = Dashboard::new(operator, Access::token(token)).read_only(true).router()?;
/// let app: axum::Router = axum::Router::new().nest("/bus", dashboard);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Dashboard {
    operator: Operator,
    access: Access,
    outbox: Option<OutboxAdmin>,
    sagas: Option<SagaAdmin>,
    read_only: bool,
}

impl Dashboard {
    /// A dashboard for those whom `access` lets in. There is no default, because it shows payloads and deletes messages.
    pub fn new(operator: Operator, access: Access) -> Self {
        Self { operator, access, outbox: None, sagas: None, read_only: false }
    }

    /// Also shows an outbox.
    pub fn outbox(self, outbox: OutboxAdmin) -> Self {
        Self { outbox: Some(outbox), ..self }
    }

    /// Also shows sagas.
    pub fn sagas(self, sagas: SagaAdmin) -> Self {
        Self { sagas: Some(sagas), ..self }
    }

    /// Refuses every change, whoever asks.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// The routes, which may be nested under any path. Fails if the system has no source of randomness.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Result<Router<S>> {
        let app = Arc::new(App { parts: self, sampler: Sampler::default(), form_secret: Token::generate()? });
        Ok(Router::new()
            .route("/", get(overview::page))
            .route("/live", get(overview::live))
            .route("/dead", get(dead::groups))
            .route("/dead/letters", get(dead::letters))
            .route("/dead/letter", get(dead::letter))
            .route("/dead/redrive", post(dead::redrive))
            .route("/dead/purge", get(dead::confirm_purge).post(dead::purge))
            .route("/outbox", get(outbox::page))
            .route("/outbox/redrive", post(outbox::redrive))
            .route("/scheduled", get(scheduled::page))
            .route("/sagas", get(sagas::list))
            .route("/sagas/instance", get(sagas::instance))
            .fallback(page::not_found)
            .layer(middleware::from_fn_with_state(app, guard::guard)))
    }
}

/// What all requests share.
struct App {
    parts: Dashboard,
    sampler: Sampler,
    /// Every form carries it, and no other site can read it.
    form_secret: Token,
}
