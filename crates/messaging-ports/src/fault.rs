use std::fmt;

use messaging_core::{Error, ErrorKind};

/// What a caller may conclude from a failed call.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum FaultKind {
    /// Nothing was done, and the same call may succeed later: an outage, a lock wait, a full queue.
    Transient,
    /// Nothing was done, and repeating the call will not help.
    Permanent,
    /// The call was cut off, and may have taken effect.
    InDoubt,
}

/// A failed call to a transport: an [`Error`] for people, and a [`FaultKind`] for the code that decides whether to
/// try again. The text names what failed and where, and never holds a password or a payload.
#[derive(Clone, Debug)]
pub struct Fault {
    kind: FaultKind,
    error: Error,
}

impl Fault {
    /// A fault of any kind.
    pub fn new(kind: FaultKind, error: Error) -> Self {
        Self { kind, error }
    }

    /// The transport is away or busy, and did nothing.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Transient, Error::new(ErrorKind::Unavailable, message))
    }

    /// A bounded queue had no room. This is transient.
    pub fn full(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Transient, Error::new(ErrorKind::QueueFull, message))
    }

    /// The call was cut off, and may have taken effect.
    pub fn in_doubt(message: impl Into<String>) -> Self {
        Self::new(FaultKind::InDoubt, Error::new(ErrorKind::InDoubt, message))
    }

    /// The call is refused for good, as with [`ErrorKind::TooLarge`] or [`ErrorKind::NoSuchQueue`].
    pub fn permanent(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::new(FaultKind::Permanent, Error::new(kind, message))
    }

    /// The transport is not running. This is permanent for the call, and says nothing against the message.
    pub fn stopped(scheme: &str) -> Self {
        Self::permanent(ErrorKind::Stopped, format!("the {scheme} transport is not running; start it first"))
    }

    /// Whether to try again.
    pub fn kind(&self) -> FaultKind {
        self.kind
    }

    /// Whether repeating the call is pointless.
    pub fn is_permanent(&self) -> bool {
        self.kind == FaultKind::Permanent
    }

    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.error
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Fault {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}
