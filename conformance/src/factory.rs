use std::sync::Arc;

use futures::future::LocalBoxFuture;
use messaging_core::BoxError;
use messaging_ports::{Transport, async_trait};

/// Makes connections to one store, and owns whatever must last as long as a case, such as a temporary folder.
///
/// Any `Fn() -> impl Transport` is a factory.
#[async_trait]
pub trait Factory: Send + Sync + 'static {
    /// A new connection that has not been started. It sees the same messages as the others, as another process would.
    async fn connect(&self) -> Result<Arc<dyn Transport>, BoxError>;
}

#[async_trait]
impl<T: Transport, F: Fn() -> T + Send + Sync + 'static> Factory for F {
    async fn connect(&self) -> Result<Arc<dyn Transport>, BoxError> {
        Ok(Arc::new(self()))
    }
}

/// A factory with a server of its own.
#[async_trait]
pub trait Restart: Factory {
    /// Kills the server, starts it on the same data and address, and returns when it is ready.
    async fn restart(&self) -> Result<(), BoxError>;
}

/// A factory whose connections can be broken, as by a proxy.
#[async_trait]
pub trait Cut: Factory {
    /// Closes every present connection. New ones succeed.
    async fn cut(&self) -> Result<(), BoxError>;
}

/// The factory of one case, with the fault that it can cause.
pub(crate) enum Ground {
    Calm(Box<dyn Factory>),
    Restarting(Box<dyn Restart>),
    Cutting(Box<dyn Cut>),
}

impl Ground {
    pub(crate) async fn connect(&self) -> Result<Arc<dyn Transport>, BoxError> {
        match self {
            Self::Calm(factory) => factory.connect().await,
            Self::Restarting(factory) => factory.connect().await,
            Self::Cutting(factory) => factory.connect().await,
        }
    }

    pub(crate) async fn disturb(&self) -> Result<(), BoxError> {
        match self {
            Self::Calm(_) => Err("this case has no fault hook".into()),
            Self::Restarting(factory) => factory.restart().await,
            Self::Cutting(factory) => factory.cut().await,
        }
    }
}

pub(crate) type Setup = Arc<dyn Fn() -> LocalBoxFuture<'static, Result<Ground, BoxError>> + Send + Sync>;

pub(crate) fn setup<F: 'static, Made>(make: impl Fn() -> Made + Send + Sync + 'static, wrap: fn(F) -> Ground) -> Setup
where
    Made: Future<Output = Result<F, BoxError>> + 'static,
{
    Arc::new(move || {
        let made = make();
        Box::pin(async move { made.await.map(wrap) })
    })
}
