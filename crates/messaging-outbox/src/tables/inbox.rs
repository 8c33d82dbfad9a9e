//! What runs in a transactional handler's transaction.

use std::collections::HashSet;
use std::time::Duration;

use messaging_db::{Dialect, ErrorClass};

use super::{LONGEST_LIST, Tables, micros, repeat};
use crate::database::Arg;
use crate::hash::Mark;
use crate::session::Session;

impl Tables {
    /// Records the marks, and returns those that are new. It waits for a transaction that is recording the same one.
    pub(crate) async fn add_marks(
        &self,
        session: &mut dyn Session,
        marks: &[Mark],
        keep: Duration,
    ) -> sqlx::Result<HashSet<Mark>> {
        // In one order everywhere, so that overlapping batches do not deadlock.
        let mut marks = marks.to_vec();
        marks.sort_unstable();
        marks.dedup();
        let mut new = HashSet::new();
        for marks in marks.chunks(LONGEST_LIST) {
            if marks.len() > 1
                && let Some(together) = self.add_together(session, marks, keep).await?
            {
                new.extend(together);
                continue;
            }
            for mark in marks {
                let inserted = session.change(self.mark.clone(), &[Arg::Bytes(mark), Arg::Int(micros(keep))]);
                new.extend(added(inserted.await)?.then_some(mark));
            }
        }
        Ok(new)
    }

    /// Returns the new marks, or `None` if it added none because MySQL met a duplicate.
    async fn add_together(
        &self,
        session: &mut dyn Session,
        marks: &[Mark],
        keep: Duration,
    ) -> sqlx::Result<Option<Vec<Mark>>> {
        let insert = insert_marks(self.dialect(), &repeat(&format!("(?, {{now}} + {})", micros(keep)), marks.len()));
        let arguments: Vec<_> = marks.iter().map(|mark| Arg::Bytes(mark)).collect();
        if self.dialect() == Dialect::MySql {
            return Ok(added(session.change(self.once(&insert), &arguments).await)?.then(|| marks.to_vec()));
        }
        let mut new = Vec::new();
        for row in session.query(self.once(&format!("{insert} RETURNING mark")), &arguments).await? {
            new.extend(Mark::try_from(row.bytes(0)?));
        }
        Ok(Some(new))
    }

    pub(crate) async fn has_mark(&self, mark: &Mark) -> sqlx::Result<bool> {
        let select = self.once("SELECT expires FROM {p}inbox WHERE mark = ?");
        Ok(!self.source.borrow().await?.query(select, &[Arg::Bytes(mark)]).await?.is_empty())
    }
}

/// On MySQL a duplicate fails it whole, since the ways of ignoring one there do not say which row it was.
pub(super) fn insert_marks(dialect: Dialect, values: &str) -> String {
    let ending = if dialect == Dialect::MySql { "" } else { "ON CONFLICT DO NOTHING" };
    format!("INSERT INTO {{p}}inbox (mark, expires) VALUES {values} {ending}")
}

fn added(inserted: sqlx::Result<u64>) -> sqlx::Result<bool> {
    match inserted {
        Err(error) if ErrorClass::of(&error) == ErrorClass::Duplicate => Ok(false),
        inserted => Ok(inserted? > 0),
    }
}
