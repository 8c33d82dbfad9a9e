use std::fmt;
use std::sync::{Arc, OnceLock};

use messaging_core::{Codec, Contract, InstanceId, Message, Registry, RegistryBuilder, Result, Service, Source};
use messaging_ports::{Node, Transport};

use super::{Bus, Outlets, Shared};
use crate::BusOptions;
use crate::backoff::persist;
use crate::middleware::PublishMiddleware;

/// A transport, or a shared one such as `messaging_connect::connect` returns. `Form` only tells the two apart.
pub trait IntoTransport<Form>: sealed::Share<Form> {}

impl<T: Transport> IntoTransport<()> for T {}
impl IntoTransport<Arc<()>> for Arc<dyn Transport> {}

mod sealed {
    pub trait Share<Form> {
        fn into_transport(self) -> std::sync::Arc<dyn messaging_ports::Transport>;
    }
}

impl<T: Transport> sealed::Share<()> for T {
    fn into_transport(self) -> Arc<dyn Transport> {
        Arc::new(self)
    }
}

impl sealed::Share<Arc<()>> for Arc<dyn Transport> {
    fn into_transport(self) -> Self {
        self
    }
}

/// Sets up a [`Bus`]. Mistakes are reported by [`build`](Self::build).
#[must_use = "call `build` to get the bus"]
pub struct BusBuilder {
    service: String,
    transport: Arc<dyn Transport>,
    options: BusOptions,
    source: Option<String>,
    registry: RegistryBuilder,
    middleware: Vec<Box<dyn PublishMiddleware>>,
    #[cfg(feature = "testing")]
    pub(crate) journal: Option<Arc<crate::testing::Journal>>,
}

impl BusBuilder {
    pub(super) fn new(service: String, transport: Arc<dyn Transport>) -> Self {
        Self {
            service,
            transport,
            options: BusOptions::default(),
            source: None,
            registry: Registry::builder(),
            middleware: Vec::new(),
            #[cfg(feature = "testing")]
            journal: None,
        }
    }

    /// Replaces the settings.
    pub fn options(self, options: BusOptions) -> Self {
        Self { options, ..self }
    }

    /// Sets the CloudEvents source of its messages, in place of `/{service}`.
    pub fn source(self, source: impl Into<String>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Registers a message type. `contract` overrides what the type says of itself, setting by setting.
    ///
    /// Only domain events and types from other crates need this.
    pub fn message<M: Message>(self, contract: Contract<M>) -> Self {
        Self { registry: self.registry.message(contract), ..self }
    }

    /// Adds a codec for its content type.
    pub fn codec(self, codec: impl Codec) -> Self {
        Self { registry: self.registry.codec(codec), ..self }
    }

    /// Makes the identity of each type that names none, from the names of its crate and of the type.
    pub fn naming(self, policy: impl Fn(&str, &str) -> String + Send + Sync + 'static) -> Self {
        Self { registry: self.registry.naming(policy), ..self }
    }

    /// Adds middleware around everything that is sent. The first added is the outermost.
    pub fn publish_middleware(mut self, middleware: impl PublishMiddleware) -> Self {
        self.middleware.push(Box::new(middleware));
        self
    }

    /// Checks the settings and starts the transport, waiting up to [`start_timeout`](BusOptions::start_timeout) for
    /// one that is away.
    pub async fn build(self) -> Result<Bus> {
        let Self { transport, options, middleware, .. } = self;
        options.check()?;
        let service = Service::new(&self.service)?;
        let source = self.source.map_or_else(|| Ok(Source::from(&service)), |source| Source::new(&source))?;
        let registry = self.registry.build()?;
        let node = Node::new(service, options.instance.clone().unwrap_or_else(InstanceId::generate));
        persist(options.start_timeout, |fault| !fault.is_permanent(), || transport.start(&node)).await?;
        Ok(Bus(Arc::new(Shared {
            node,
            source,
            options,
            registry,
            capabilities: transport.capabilities(),
            middleware,
            outlets: Outlets::new(transport.clone()),
            transport,
            replies: OnceLock::new(),
            #[cfg(feature = "testing")]
            journal: self.journal,
        })))
    }
}

impl fmt::Debug for BusBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BusBuilder").field("service", &self.service).finish_non_exhaustive()
    }
}
