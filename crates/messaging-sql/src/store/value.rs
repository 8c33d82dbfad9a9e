use std::time::Duration;

use messaging_core::{Bytes, Timestamp};
use messaging_ports::History;
use sqlx::Row as _;

use super::{Result, fault};

/// A value to bind.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    Int(i64),
    /// For `= ANY($n)`.
    Ints(&'a [i64]),
    /// Rows of this many integers each, for [`Session::table`](super::Session::table).
    Table(&'a [i64], #[cfg_attr(not(feature = "sqlite"), allow(dead_code))] usize),
    Text(&'a str),
    Blob(&'a [u8]),
}

impl Value<'_> {
    pub(crate) fn count(count: usize) -> Self {
        Self::Int(count.min(1 << 60) as i64)
    }
}

/// A row from either database.
pub(crate) enum Row {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteRow),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgRow),
}

macro_rules! column {
    ($row:expr, $index:expr, $type:ty) => {
        match $row {
            // A damaged row may hold any type in any column, which must not stop its queue.
            #[cfg(feature = "sqlite")]
            Row::Sqlite(row) => row.try_get_unchecked::<$type, _>($index),
            #[cfg(feature = "postgres")]
            Row::Postgres(row) => row.try_get::<$type, _>($index),
        }
        .map_err(|error| fault(&error, false))
    };
}

impl Row {
    pub(crate) fn int(&self, index: usize) -> Result<i64> {
        column!(self, index, i64)
    }

    pub(crate) fn maybe_int(&self, index: usize) -> Result<Option<i64>> {
        column!(self, index, Option<i64>)
    }

    pub(crate) fn count(&self, index: usize) -> Result<usize> {
        Ok(self.int(index)?.try_into().unwrap_or(0))
    }

    pub(crate) fn text(&self, index: usize) -> Result<&str> {
        column!(self, index, &str)
    }

    /// Empty if it is NULL.
    pub(crate) fn blob(&self, index: usize) -> Result<Bytes> {
        Ok(column!(self, index, Option<&[u8]>)?.map(Bytes::copy_from_slice).unwrap_or_default())
    }

    /// Reads three columns.
    pub(crate) fn history(&self, at: usize) -> Result<History> {
        self.ints(at).map(history)
    }

    pub(crate) fn ints<const N: usize>(&self, at: usize) -> Result<[i64; N]> {
        let mut ints = [0; N];
        for (int, index) in ints.iter_mut().zip(at..) {
            *int = self.int(index)?;
        }
        Ok(ints)
    }
}

pub(super) fn history(counts: [i64; 3]) -> History {
    let [failures, crashes, solo_crashes] = counts.map(|count| u32::try_from(count.max(0)).unwrap_or(u32::MAX));
    History { failures, crashes, solo_crashes }
}

/// Rounded up, so that nothing is early, and capped, so that adding it to the clock cannot overflow.
pub(crate) fn micros(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1000).min(1 << 60) as i64
}

pub(crate) fn timestamp(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(Timestamp::UNIX_EPOCH)
}
