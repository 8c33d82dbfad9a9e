use std::sync::Arc;

use messaging_core::{Envelope, Handler, HandlerError, Message};

use super::Registration;
use crate::Context;

/// Something that can handle messages in a runtime whose state is `S`. `Form` only tells the forms apart.
///
/// | Form | Signature |
/// |---|---|
/// | Message | `async fn(M) -> Result<M::Reply, E>` |
/// | With context | `async fn(M, Context<S>) -> Result<M::Reply, E>` |
/// | Raw, for any type | `async fn(Envelope) -> Result<(), E>`, with or without a context |
/// | A struct | [`Handler<M, Context<S>>`](Handler) |
/// | Many at once | [`batch`](crate::batch) |
///
/// `E` is any error type, `anyhow::Error` and `String` included. A [`Failure`](crate::Failure) anywhere among its
/// causes says what should happen next; otherwise the message is retried.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a message handler",
    label = "not a handler",
    note = "a handler is `async fn(M) -> Result<M::Reply, E>` or `async fn(M, Context<{S}>) -> Result<M::Reply, E>`",
    note = "`M` is taken by value and derives `Message`; it must return `()`, or the type in `#[message(reply = ...)]`",
    note = "the state here is `{S}`: `.state(...)` must come before the handler, and a bare `Context` is `Context<()>`",
    note = "a handler that takes `&mut Tx` goes in `outbox.transactional(handler)`",
    note = "the future must be `Send`, so it cannot keep an `Rc` or a `std::sync::MutexGuard` across an `.await`"
)]
pub trait IntoHandler<S, Form> {
    /// Erases the form.
    fn into_handler(self) -> Registration<S>;
}

#[diagnostic::do_not_recommend]
impl<S> IntoHandler<S, ()> for Registration<S> {
    fn into_handler(self) -> Self {
        self
    }
}

#[diagnostic::do_not_recommend]
impl<S, M, F, Fut, E> IntoHandler<S, fn(M) -> Fut> for F
where
    S: Send + Sync + 'static,
    M: Message,
    F: Fn(M) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<M::Reply, E>> + Send + 'static,
    E: Into<HandlerError>,
{
    fn into_handler(self) -> Registration<S> {
        Registration::decoding(move |message, _, _| self(message))
    }
}

#[diagnostic::do_not_recommend]
impl<S, M, F, Fut, E> IntoHandler<S, fn(M, S) -> Fut> for F
where
    S: Send + Sync + 'static,
    M: Message,
    F: Fn(M, Context<S>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<M::Reply, E>> + Send + 'static,
    E: Into<HandlerError>,
{
    fn into_handler(self) -> Registration<S> {
        Registration::typed(self)
    }
}

#[diagnostic::do_not_recommend]
impl<S, F, Fut, E> IntoHandler<S, (Envelope, Fut)> for F
where
    S: Send + Sync + 'static,
    F: Fn(Envelope) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<HandlerError>,
{
    fn into_handler(self) -> Registration<S> {
        Registration::raw(move |envelope, _| self(envelope))
    }
}

#[diagnostic::do_not_recommend]
impl<S, F, Fut, E> IntoHandler<S, (Envelope, S, Fut)> for F
where
    S: Send + Sync + 'static,
    F: Fn(Envelope, Context<S>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), E>> + Send + 'static,
    E: Into<HandlerError>,
{
    fn into_handler(self) -> Registration<S> {
        Registration::raw(self)
    }
}

#[diagnostic::do_not_recommend]
impl<S, M, H> IntoHandler<S, (M,)> for H
where
    S: Send + Sync + 'static,
    M: Message,
    H: Handler<M, Context<S>>,
{
    fn into_handler(self) -> Registration<S> {
        let handler = Arc::new(self);
        Registration::typed(move |message: M, context| {
            let handler = handler.clone();
            async move { handler.handle(message, context).await }
        })
        .identified_by::<H>()
    }
}
