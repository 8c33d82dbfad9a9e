use std::fmt::Display;
use std::time::Duration;

use messaging_core::{ErrorKind, scrub};
use messaging_ports::Fault;

pub(crate) const ACCESS_REFUSED: u16 = 403;
pub(crate) const NOT_FOUND: u16 = 404;
pub(crate) const LOCKED: u16 = 405;
pub(crate) const PRECONDITION_FAILED: u16 = 406;
pub(crate) const NOT_ALLOWED: u16 = 530;

/// A call to the broker that failed, with the AMQP reply code if the broker gave one.
#[derive(Clone, Debug)]
pub(crate) struct CallError {
    pub(crate) code: Option<u16>,
    pub(crate) text: String,
}

pub(crate) type Called<T> = Result<T, CallError>;

impl CallError {
    pub(crate) fn new(text: impl Display) -> Self {
        Self { code: None, text: scrub(&text.to_string()) }
    }

    pub(crate) fn is(&self, code: u16) -> bool {
        self.code == Some(code)
    }

    /// `doing` completes "could not".
    pub(crate) fn fault(&self, doing: impl Display) -> Fault {
        let text = format!("could not {doing} on RabbitMQ: {}", self.text);
        match self.code {
            Some(ACCESS_REFUSED | NOT_ALLOWED) => {
                Fault::permanent(ErrorKind::Refused, format!("{text}; check the account and its permissions"))
            }
            Some(PRECONDITION_FAILED) => Fault::permanent(ErrorKind::InvalidConfiguration, text),
            _ => Fault::transient(text),
        }
    }
}

impl From<lapin::Error> for CallError {
    fn from(error: lapin::Error) -> Self {
        match error.kind() {
            lapin::ErrorKind::ProtocolError(reply) => {
                Self { code: Some(reply.get_id()), ..Self::new(reply.get_message()) }
            }
            _ => Self::new(error),
        }
    }
}

/// Gives up on a call that the broker does not answer. Its channel must not be used again.
pub(crate) async fn within<T, E: Into<CallError>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Called<T> {
    match tokio::time::timeout(limit, call).await {
        Ok(answer) => answer.map_err(Into::into),
        Err(_) => Err(CallError::new(format_args!("no answer within {limit:?}"))),
    }
}

/// Turns one expected refusal into `None`.
pub(crate) fn unless<T>(code: u16, called: Called<T>) -> Called<Option<T>> {
    match called {
        Err(error) if error.is(code) => Ok(None),
        other => other.map(Some),
    }
}
