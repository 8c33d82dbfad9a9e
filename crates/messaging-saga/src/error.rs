use messaging_core::{Error, ErrorKind};
use messaging_db::{ErrorClass, describe};

/// The error for a statement that failed while trying to do `what`. The sqlx error is its source.
pub(crate) fn failed(what: &str, error: sqlx::Error) -> Error {
    let kind = if ErrorClass::of(&error).is_transient() { ErrorKind::Unavailable } else { ErrorKind::Storage };
    Error::new(kind, format!("could not {what}: {}", describe(&error))).with_source(error)
}

pub(crate) fn set_up_failed(error: messaging_db::Error) -> Error {
    match error {
        messaging_db::Error::Sql(error) => failed("set up the table of sagas", error),
        other => Error::new(ErrorKind::InvalidConfiguration, other.to_string()),
    }
}
