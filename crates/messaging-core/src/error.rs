use std::fmt;
use std::sync::Arc;

/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error is [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for matching. Each kind has a stable [code](Self::code).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A topic's name breaks the rule for topics.
    InvalidTopic,
    /// An envelope, or the data in it, is invalid or cannot be decoded.
    InvalidEnvelope,
    /// A domain event's type was not registered.
    UnregisteredEvent,
    /// Something was registered twice, or the registry is full.
    DuplicateRegistration,
    /// A name other than a topic breaks its rule.
    InvalidName,
    /// An address has none of the four forms.
    InvalidAddress,
    /// An option is out of range, missing or at odds with another.
    InvalidConfiguration,
    /// A message is over one of the [limits](crate::limits).
    TooLarge,
    /// No codec handles a content type.
    MissingCodec,
    /// The transport cannot honour an option or operation.
    Unsupported,
    /// The queue that was addressed does not exist.
    NoSuchQueue,
    /// The transport refused a message, and would do so again.
    Refused,
    /// The transport is unreachable or failed.
    Unavailable,
    /// A queue has no room.
    QueueFull,
    /// A call was cut off, and may have taken effect.
    InDoubt,
    /// The bus or transport has stopped.
    Stopped,
    /// No reply came in time.
    RequestTimeout,
    /// The handler of a request failed.
    ResponderFailed,
    /// A handler panicked.
    HandlerPanicked,
    /// A handler ran past its time limit.
    HandlerTimeout,
    /// A database operation failed.
    Storage,
    /// A background task failed.
    TaskFailed,
}

impl ErrorKind {
    /// Whether the transport was away, full or stopped, which says nothing against the message.
    pub const fn is_outage(self) -> bool {
        matches!(self, Self::Unavailable | Self::QueueFull | Self::InDoubt | Self::Stopped)
    }

    /// The code for logs and alerts. It never changes between releases.
    pub const fn code(self) -> &'static str {
        match self {
            Self::InvalidTopic => "MESSAGING_VALIDATION_001",
            Self::InvalidEnvelope => "MESSAGING_VALIDATION_002",
            Self::UnregisteredEvent => "MESSAGING_VALIDATION_003",
            Self::DuplicateRegistration => "MESSAGING_VALIDATION_004",
            Self::InvalidName => "MESSAGING_VALIDATION_005",
            Self::InvalidAddress => "MESSAGING_VALIDATION_006",
            Self::InvalidConfiguration => "MESSAGING_VALIDATION_007",
            Self::TooLarge => "MESSAGING_VALIDATION_008",
            Self::MissingCodec => "MESSAGING_VALIDATION_009",
            Self::Unsupported => "MESSAGING_VALIDATION_010",
            Self::NoSuchQueue => "MESSAGING_VALIDATION_011",
            Self::Refused => "MESSAGING_VALIDATION_012",
            Self::Unavailable => "MESSAGING_UNAVAILABLE_001",
            Self::QueueFull => "MESSAGING_UNAVAILABLE_002",
            Self::InDoubt => "MESSAGING_UNAVAILABLE_003",
            Self::Stopped => "MESSAGING_UNAVAILABLE_004",
            Self::RequestTimeout => "MESSAGING_UNAVAILABLE_005",
            Self::HandlerPanicked => "MESSAGING_UNEXPECTED_001",
            Self::HandlerTimeout => "MESSAGING_UNEXPECTED_002",
            Self::ResponderFailed => "MESSAGING_UNEXPECTED_003",
            Self::Storage => "MESSAGING_UNEXPECTED_004",
            Self::TaskFailed => "MESSAGING_UNEXPECTED_005",
        }
    }
}

/// The error of every messaging crate. It displays as its message followed by its code.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error whose message says what failed and what to do about it.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), source: None }))
    }

    /// Attaches the cause.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::from(source.into()));
        self
    }

    /// Puts `context` and a colon before the message, keeping the kind and the cause.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{context}: {}", details.message);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The stable code of the kind.
    pub fn code(&self) -> &'static str {
        self.0.kind.code()
    }

    /// The text without the code.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    #[cold]
    pub(crate) fn envelope(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidEnvelope, message)
    }

    #[cold]
    pub(crate) fn attribute(name: &str, problem: &str) -> Self {
        Self::envelope(format!("attribute {} {problem}", Quoted(name)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.message(), self.code())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Error");
        fields.field("kind", &self.kind()).field("code", &self.code()).field("message", &self.message());
        if let Some(source) = &self.0.source {
            fields.field("source", source);
        }
        fields.finish()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// A name from outside as an error shows it: in backticks, shortened, escaped and without a URL's password.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = crate::scrub::hide_passwords(self.0);
        let shown = &text[..text.floor_char_boundary(160)];
        write!(f, "`{}{}`", shown.escape_debug(), if shown.len() < text.len() { "…" } else { "" })
    }
}
