//! What a handler's error means for its message.

use std::any::Any;
use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io, iter};

use crate::{BoxError, Error};

/// What happens to a message whose handler failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// Try again with backoff, until the attempts run out. Every error means this unless it is classed.
    Retry,
    /// Try again after this long. It spends an attempt.
    RetryAfter(Duration),
    /// Trying again cannot help: make it a dead letter.
    Permanent,
    /// Something that the handler needs is down: pause and probe, spending no attempt.
    Unavailable,
    /// A deadlock or the like: try again soon, spending no attempt.
    Conflict,
}

/// An error that classes its cause. It is found anywhere in the source chain of a handler's error.
#[derive(Debug)]
pub struct Failure(Classed);

/// The class has a link of its own in the chain, because transparent wrappers hide the outermost link.
#[derive(Debug)]
struct Classed {
    kind: FailureKind,
    cause: BoxError,
}

impl Failure {
    /// See [`FailureKind::Permanent`].
    pub fn permanent(cause: impl Into<BoxError> + 'static) -> Self {
        Self::new(FailureKind::Permanent, cause)
    }

    /// See [`FailureKind::Unavailable`].
    pub fn unavailable(cause: impl Into<BoxError> + 'static) -> Self {
        Self::new(FailureKind::Unavailable, cause)
    }

    /// See [`FailureKind::Conflict`].
    pub fn conflict(cause: impl Into<BoxError> + 'static) -> Self {
        Self::new(FailureKind::Conflict, cause)
    }

    /// See [`FailureKind::RetryAfter`].
    pub fn retry_after(delay: Duration, cause: impl Into<BoxError> + 'static) -> Self {
        Self::new(FailureKind::RetryAfter(delay), cause)
    }

    /// Classes `cause` as `kind`, overriding any class within it.
    pub fn new(kind: FailureKind, cause: impl Into<BoxError> + 'static) -> Self {
        Self(Classed { kind, cause: boxed(cause) })
    }

    /// The class.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.cause.fmt(f)
    }
}

impl StdError for Failure {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Classed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "classed as {:?}", self.kind)
    }
}

impl StdError for Classed {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.cause)
    }
}

/// Whatever a handler failed with. `?` makes one from any error, `anyhow::Error` or string.
///
/// It displays as the whole chain of causes.
pub struct HandlerError(BoxError);

impl HandlerError {
    /// The class of the outermost [`Failure`].
    ///
    /// Without one it is [`FailureKind::Retry`], unless the bus itself was unavailable to the handler, or full.
    pub fn kind(&self) -> FailureKind {
        if let Some(classed) = self.find::<Classed>() {
            return classed.kind;
        }
        match self.find::<Error>().map(Error::kind) {
            Some(kind) if kind.is_outage() => FailureKind::Unavailable,
            _ => FailureKind::Retry,
        }
    }

    /// The outermost error of type `E` in the chain.
    pub fn find<E: StdError + 'static>(&self) -> Option<&E> {
        self.chain().find_map(|error| error.downcast_ref())
    }

    /// The error that the handler returned.
    pub fn into_inner(self) -> BoxError {
        self.0
    }

    fn chain(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        iter::successors(Some(&*self.0 as &(dyn StdError + 'static)), |&error| {
            // An `io::Error` leaves the error that it wraps out of the chain.
            let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
            wrapped.map(|wrapped| wrapped as _).or_else(|| error.source())
        })
    }
}

impl<E: Into<BoxError> + 'static> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self(boxed(error))
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = self.0.to_string();
        for cause in self.chain().skip(1).filter(|cause| !cause.is::<Classed>()) {
            let text = cause.to_string();
            // Many errors already end with their cause.
            if !shown.ends_with(&text) {
                shown.extend([": ", &text]);
            }
        }
        f.write_str(&shown)
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandlerError").field("kind", &self.kind()).field("error", &self.0).finish()
    }
}

/// Boxes an error so that it can still be downcast, which `anyhow`'s own conversion prevents.
fn boxed<E: Into<BoxError> + 'static>(error: E) -> BoxError {
    let mut error = Some(error);
    let from_anyhow = (&mut error as &mut dyn Any).downcast_mut::<Option<anyhow::Error>>().and_then(Option::take);
    let unwrapped = from_anyhow.map(anyhow::Error::reallocate_into_boxed_dyn_error_without_backtrace);
    // Exactly one of the two holds the error.
    unwrapped.or_else(|| error.map(Into::into)).unwrap_or_else(|| fmt::Error.into())
}
