//! The row of a recurring message. It changes only by compare and swap, so of the instances that race one wins.

use std::collections::HashMap;

use messaging_db::ErrorClass;

use super::{Tables, only};
use crate::database::Arg::{Int, Text};
use crate::session::Session;

/// Times are microseconds since 1970.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) struct Standing {
    pub(crate) rule: String,
    /// The first occurrence that has been neither fired nor skipped.
    pub(crate) due: i64,
    /// Since when an instance with another rule has waited for a sign that any has this one, or else zero.
    pub(crate) doubted: i64,
}

impl Tables {
    /// The database's time, and the rows whose names begin with `prefix`.
    pub(crate) async fn standings(&self, prefix: &str) -> sqlx::Result<(i64, HashMap<String, Standing>)> {
        let select = self.repeated(&format!(
            "SELECT {{now}}, due, doubted, rule, name FROM (SELECT 1) AS one \
             LEFT JOIN {{p}}recurring ON substr(name, 1, {}) = ?",
            prefix.len()
        ));
        let rows = self.source.borrow().await?.query(select, &[Text(prefix)]).await?;
        let mut standings = HashMap::new();
        for row in &rows {
            if let Some(due) = row.maybe_int(1)? {
                standings.insert(row.text(4)?, Standing { due, doubted: row.int(2)?, rule: row.text(3)? });
            }
        }
        Ok((only(&rows)?.int(0)?, standings))
    }

    /// Replaces `old` with `new`. It returns `false` if another instance was quicker, and `tx` is then to be dropped.
    pub(crate) async fn replace_standing(
        &self,
        tx: &mut dyn Session,
        name: &str,
        old: Option<&Standing>,
        new: &Standing,
    ) -> sqlx::Result<bool> {
        let mut arguments = vec![Text(&new.rule), Int(new.due), Int(new.doubted), Text(name)];
        arguments.extend(old.iter().flat_map(|old| [Text(&old.rule), Int(old.due), Int(old.doubted)]));
        let write = self.repeated(match old {
            Some(_) => {
                "UPDATE {p}recurring SET rule = ?, due = ?, doubted = ? \
                 WHERE name = ? AND rule = ? AND due = ? AND doubted = ?"
            }
            None => "INSERT INTO {p}recurring (rule, due, doubted, name) VALUES (?, ?, ?, ?)",
        });
        match tx.change(write, &arguments).await {
            Err(error) if matches!(ErrorClass::of(&error), ErrorClass::Duplicate | ErrorClass::Conflict) => Ok(false),
            written => Ok(written? > 0),
        }
    }
}
