use messaging_core::{Error, ErrorKind};
use messaging_db::{ErrorClass, describe};

/// The error for a statement that failed while trying to do `what`. The sqlx error is its source.
pub(crate) fn failed(what: &str, error: sqlx::Error) -> Error {
    let kind = if ErrorClass::of(&error).is_transient() { ErrorKind::Unavailable } else { ErrorKind::Storage };
    Error::new(kind, format!("the outbox could not {what}: {}", describe(&error))).with_source(error)
}

pub(crate) fn commit_failed(error: sqlx::Error) -> Error {
    if ErrorClass::of(&error) != ErrorClass::InDoubt {
        return failed("commit", error);
    }
    let problem = format!("the commit was cut off, and may have taken effect: {}", describe(&error));
    Error::new(ErrorKind::InDoubt, problem).with_source(error)
}

pub(crate) fn set_up_failed(error: messaging_db::Error) -> Error {
    match error {
        messaging_db::Error::Sql(error) => failed("set up its tables", error),
        other => Error::new(ErrorKind::InvalidConfiguration, other.to_string()),
    }
}
