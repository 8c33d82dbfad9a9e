//! The row of a recurring message. It changes only by compare and swap, so of the instances that race one wins.

use std::time::Duration;

use messaging_db::ErrorClass;

use super::{Tables, only};
use crate::database::Arg::{Int, Text};
use crate::database::{Atomic, Session};

/// How long a process may stall while it has the row locked.
const IDLE_LIMIT: Duration = Duration::from_secs(15);

/// Times are microseconds since 1970.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) struct Standing {
    pub(crate) rule: String,
    /// The first occurrence that has been neither fired nor skipped.
    pub(crate) due: i64,
    /// When an instance that has this rule last showed itself.
    pub(crate) seen: i64,
}

impl Tables {
    /// The database's time, and the row if there is one.
    pub(crate) async fn standing(&self, name: &str) -> sqlx::Result<(i64, Option<Standing>)> {
        let select = "SELECT {now}, due, seen, rule FROM (SELECT 1) AS one LEFT JOIN {p}recurring ON name = ?";
        let rows = self.source.borrow().await?.query(self.repeated(select), &[Text(name)]).await?;
        let row = only(&rows)?;
        let Some(due) = row.maybe_int(1)? else { return Ok((row.int(0)?, None)) };
        Ok((row.int(0)?, Some(Standing { due, seen: row.int(2)?, rule: row.text(3)? })))
    }

    /// Begins a transaction that replaces `old` with `new`. It returns `None` if another instance was quicker.
    pub(crate) async fn replace_standing<'s>(
        &self,
        session: &'s mut dyn Session,
        name: &str,
        old: Option<&Standing>,
        new: &Standing,
    ) -> sqlx::Result<Option<Box<dyn Atomic + 's>>> {
        let mut arguments = vec![Text(&new.rule), Int(new.due), Int(new.seen), Text(name)];
        arguments.extend(old.iter().flat_map(|old| [Text(&old.rule), Int(old.due)]));
        let write = self.repeated(match old {
            Some(_) => "UPDATE {p}recurring SET rule = ?, due = ?, seen = ? WHERE name = ? AND rule = ? AND due = ?",
            None => "INSERT INTO {p}recurring (rule, due, seen, name) VALUES (?, ?, ?, ?)",
        });
        let mut tx = session.begin(self.begin(IDLE_LIMIT)).await?;
        match tx.change(write, &arguments).await {
            Err(error) if matches!(ErrorClass::of(&error), ErrorClass::Duplicate | ErrorClass::Conflict) => Ok(None),
            written => Ok((written? > 0).then_some(tx)),
        }
    }
}
