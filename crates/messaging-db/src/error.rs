use std::io;

use sqlx::error::DatabaseError;

/// A failure to set up a component's tables.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option is wrong.
    #[error("{0}")]
    Configuration(String),
    /// The tables are missing or old, and this process was told not to change them.
    #[error(
        "the database has version {found} of the {component} tables (0 means none), and version {needed} is needed; \
         check the URL, schema and table prefix, or apply the migrations"
    )]
    NotMigrated {
        /// Whose tables.
        component: &'static str,
        /// The version in the database.
        found: i64,
        /// The version that this code needs.
        needed: i64,
    },
    /// A later release changed the tables in a way that this one cannot work with.
    #[error(
        "the {component} tables need code that knows version {oldest_code} or later, and this knows {known}; \
         upgrade this program"
    )]
    CodeTooOld {
        /// Whose tables.
        component: &'static str,
        /// The least that the tables ask for.
        oldest_code: i64,
        /// The newest version that this code knows.
        known: i64,
    },
    /// A statement failed.
    #[error("{}", describe(.0))]
    Sql(#[from] sqlx::Error),
}

impl Error {
    /// Whether to try again.
    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Sql(error) => ErrorClass::of(error),
            _ => ErrorClass::Permanent,
        }
    }
}

/// What a caller may conclude from an sqlx error.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum ErrorClass {
    /// The database is away, full, read-only or overloaded, and did nothing.
    Outage,
    /// A deadlock, a serialization failure or a lock wait. Roll back, and repeat the whole transaction soon.
    Conflict,
    /// The connection broke. A commit, or a statement outside a transaction, may have taken effect; for anything else
    /// this is an outage.
    InDoubt,
    /// A unique key is taken.
    Duplicate,
    /// Repeating the statement will not help.
    Permanent,
}

impl ErrorClass {
    /// Classes an error of any supported database.
    pub fn of(error: &sqlx::Error) -> Self {
        match error {
            sqlx::Error::Database(error) if error.is_unique_violation() => Self::Duplicate,
            sqlx::Error::Database(error) => Self::of_reply(error.as_ref()),
            sqlx::Error::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused => Self::Outage,
            sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed => Self::InDoubt,
            sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed | sqlx::Error::BeginFailed => Self::Outage,
            _ => Self::Permanent,
        }
    }

    /// Whether the same work may succeed later.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Outage | Self::Conflict | Self::InDoubt)
    }

    fn of_reply(error: &dyn DatabaseError) -> Self {
        #[cfg(feature = "sqlite")]
        if error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
            // The low byte of an extended result code is its primary code.
            return match error.code().and_then(|code| code.parse::<i32>().ok()).map(|code| code & 0xff) {
                // BUSY, LOCKED, PROTOCOL
                Some(5 | 6 | 15) => Self::Conflict,
                // NOMEM, INTERRUPT, FULL
                Some(7 | 9 | 13) => Self::Outage,
                // IOERR
                Some(10) => Self::InDoubt,
                _ => Self::Permanent,
            };
        }
        #[cfg(feature = "mysql")]
        if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
            match error.number() {
                // Changed since read, lock wait, deadlock
                1020 | 1205 | 1213 => return Self::Conflict,
                // Full, out of memory or connections, read-only, interrupted, timed out
                1021 | 1037 | 1038 | 1040 | 1041 | 1114 | 1203 | 1226 | 1290 | 1317 | 1836 | 1969 | 3024 => {
                    return Self::Outage;
                }
                // Shutting down, error in commit, killed, idle too long
                1053 | 1180 | 1927 | 4031 => return Self::InDoubt,
                _ => {}
            }
        }
        Self::of_state(&error.code().unwrap_or_default())
    }

    fn of_state(state: &str) -> Self {
        match (state, state.get(..2).unwrap_or_default()) {
            // The session was ended, perhaps just after its commit.
            ("40003" | "57P01" | "57P02", _) | (_, "08") => Self::InDoubt,
            ("55P03", _) | (_, "40") => Self::Conflict,
            // A standby, an idle or overlong transaction; then resources, the operator and the system.
            ("25006" | "25P03" | "25P04", _) | (_, "53" | "57" | "58") => Self::Outage,
            _ => Self::Permanent,
        }
    }
}

/// An sqlx error's text, without the parts that may quote a URL or a row.
pub fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => match error.code() {
            Some(code) => format!("the database answered: {} (code {code})", error.message()),
            None => format!("the database answered: {}", error.message()),
        },
        sqlx::Error::Configuration(_) => "the database URL or its parameters are not valid".to_owned(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_are_classed() {
        use ErrorClass::*;
        let cases =
            [("40P01", Conflict), ("57P01", InDoubt), ("57P03", Outage), ("53100", Outage), ("42P01", Permanent)];
        for (state, class) in cases {
            assert_eq!(ErrorClass::of_state(state), class, "{state}");
        }
    }

    #[test]
    fn a_bad_url_is_not_quoted() {
        assert!(!describe(&sqlx::Error::Configuration("postgres://me:secret@host".into())).contains("secret"));
    }
}
