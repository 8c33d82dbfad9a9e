//! Deleting what is past its retention, a little at a time.

use std::time::Duration;

use super::{BATCH_BYTES, LONGEST_LIST, Tables, ids_within, list, micros, repeat};
use crate::database::Arg;
use crate::session::Session;

/// One small batch of what can be deleted.
pub(super) struct Expired {
    rows: Vec<i64>,
    newest_row: i64,
    marks: Vec<Vec<u8>>,
    /// Whether it may have left some out. Under steady traffic something has always just expired.
    pub(super) full: bool,
}

impl Expired {
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.marks.is_empty()
    }
}

impl Tables {
    pub(super) async fn expired(&self, session: &mut dyn Session, retention: Duration) -> sqlx::Result<Expired> {
        let rows = format!(
            "SELECT id, bytes, dispatched FROM {} WHERE dispatched > 0 AND dispatched <= (SELECT {{now}} - {}) \
             ORDER BY dispatched, id LIMIT {LONGEST_LIST}",
            self.by_index("outbox", "by_dispatched"),
            micros(retention)
        );
        let marks = format!(
            "SELECT mark FROM {{p}}inbox WHERE expires <= (SELECT {{now}}) ORDER BY expires LIMIT {LONGEST_LIST}"
        );
        let found = session.query(self.once(&rows), &[]).await?;
        let rows = ids_within(&found, 4 * BATCH_BYTES)?;
        let newest_row = found.iter().take(rows.len()).next_back().map_or(Ok(0), |row| row.int(2))?;
        let marks = session.query(self.once(&marks), &[]).await?;
        let full = rows.len() < found.len() || found.len().max(marks.len()) == LONGEST_LIST;
        let marks = marks.iter().map(|row| row.bytes(0).map(<[u8]>::to_vec)).collect::<Result<_, _>>()?;
        Ok(Expired { rows, newest_row, marks, full })
    }

    pub(super) async fn delete_expired(&self, session: &mut dyn Session, expired: &Expired) -> sqlx::Result<()> {
        if !expired.rows.is_empty() {
            let (delete, ids) = (self.delete_from("outbox", "PRIMARY"), list(&expired.rows));
            let delete = format!("{delete} WHERE dispatched BETWEEN 1 AND {} AND id IN ({ids})", expired.newest_row);
            session.change(self.once(&delete), &[]).await?;
        }
        if !expired.marks.is_empty() {
            // A mark may have been cleaned by another relay and recorded again since it was read.
            let delete = format!(
                "{} WHERE mark IN ({}) AND expires + 0 <= {{now}}",
                self.delete_from("inbox", "PRIMARY"),
                repeat("?", expired.marks.len())
            );
            let marks: Vec<_> = expired.marks.iter().map(|mark| Arg::Bytes(mark)).collect();
            session.change(self.once(&delete), &marks).await?;
        }
        Ok(())
    }
}
