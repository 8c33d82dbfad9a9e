//! What runs in a transactional handler's transaction.

use std::collections::HashSet;
use std::time::Duration;

use messaging_db::{Dialect, ErrorClass};

use super::{LONGEST_LIST, Tables, micros, repeat};
use crate::database::{Arg, Session, Sql};
use crate::hash::Mark;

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
            if self.dialect() != Dialect::MySql {
                let insert = self.insert_marks(marks, keep, "ON CONFLICT DO NOTHING RETURNING mark");
                for row in session.query(insert, &arguments(marks)).await? {
                    new.extend(Mark::try_from(row.bytes(0)?));
                }
            } else if self.add_all_or_none(session, marks, keep).await? {
                new.extend(marks);
            } else if marks.len() > 1 {
                for mark in marks {
                    new.extend(self.add_all_or_none(session, &[*mark], keep).await?.then_some(mark));
                }
            }
        }
        Ok(new)
    }

    /// MySQL's ways of ignoring a duplicate do not say which row it was.
    async fn add_all_or_none(&self, session: &mut dyn Session, marks: &[Mark], keep: Duration) -> sqlx::Result<bool> {
        match session.change(self.insert_marks(marks, keep, ""), &arguments(marks)).await {
            Err(error) if ErrorClass::of(&error) == ErrorClass::Duplicate => Ok(false),
            inserted => inserted.map(|_| true),
        }
    }

    fn insert_marks(&self, marks: &[Mark], keep: Duration, ending: &str) -> Sql {
        let values = repeat(&format!("(?, {{now}} + {})", micros(keep)), marks.len());
        let insert = format!("INSERT INTO {{p}}inbox (mark, expires) VALUES {values} {ending}");
        if marks.len() == 1 { self.repeated(&insert) } else { self.once(&insert) }
    }

    pub(crate) async fn has_mark(&self, mark: &Mark) -> sqlx::Result<bool> {
        let select = self.once("SELECT expires FROM {p}inbox WHERE mark = ?");
        Ok(!self.source.borrow().await?.query(select, &[Arg::Bytes(mark)]).await?.is_empty())
    }
}

fn arguments(marks: &[Mark]) -> Vec<Arg<'_>> {
    marks.iter().map(|mark| Arg::Bytes(mark)).collect()
}
