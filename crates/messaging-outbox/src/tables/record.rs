//! Writing down what a round of the relay did.

use messaging_db::Dialect;

use super::{LONGEST_LIST, Tables, list, micros};
use crate::database::Arg::{self, Bytes, Text};
use crate::hash::Lane;
use crate::relay::store::{Changes, Partial, Refusal, Split};
use crate::session::Session;

const ROWS_AN_INSERT: usize = 100;
const BYTES_AN_INSERT: usize = 512 << 10;

impl Tables {
    /// Marks or deletes dispatched rows. Unless `durably`, a crash may undo that, which only repeats their messages.
    pub(super) async fn finish(
        &self,
        session: &mut dyn Session,
        ids: &[i64],
        keep: bool,
        durably: bool,
    ) -> sqlx::Result<()> {
        if self.dialect() == Dialect::Postgres {
            let hurry = if durably { "" } else { ", set_config('synchronous_commit', 'off', true)" };
            let finish = self.repeated(&format!("SELECT {{p}}outbox_finish(?, {keep}){hurry}"));
            return session.change(finish, &[Text(&format!("{{{}}}", list(ids)))]).await.map(drop);
        }
        if !keep {
            return self.delete(session, "outbox", ids).await.map(drop);
        }
        for ids in ids.chunks(LONGEST_LIST) {
            let table = self.by_index("outbox", "PRIMARY");
            let update = format!("UPDATE {table} SET dispatched = {{now}} WHERE id IN ({})", list(ids));
            session.change(self.once(&update), &[]).await?;
        }
        Ok(())
    }

    /// Writes everything but the finished rows.
    pub(super) async fn record_trouble(&self, session: &mut dyn Session, changes: &Changes) -> sqlx::Result<()> {
        for Partial { id, resolved, left } in &changes.partial {
            let table = self.by_index("outbox", "PRIMARY");
            let update = format!("UPDATE {table} SET messages = {left}, resolved = ? WHERE {{ready}} AND id = {id}");
            session.change(self.once(&update), &[Bytes(resolved)]).await?;
        }
        for (id, refusal) in &changes.delay {
            let (attempts, due) = (refusal.attempts, due(refusal));
            let update =
                format!("UPDATE {{p}}outbox_held SET attempts = {attempts}, due = {due}, error = ? WHERE id = {id}");
            session.change(self.once(&update), &[Text(&refusal.error)]).await?;
        }
        self.delete(session, "outbox_held", &changes.unhold).await?;
        let held = |split: &Split| {
            format!("{}, {}, {}", split.created, split.lane.map_or(0, |lane| lane.0), due(&split.refusal))
        };
        self.insert_splits(session, "outbox_held (created, lane, due", &changes.hold, &held).await?;
        self.insert_splits(session, "outbox_dead (died", &changes.dead, &|_| "{now}".to_owned()).await?;

        let firsts: Vec<_> =
            self.first_of_lanes(session, &changes.lanes).await?.into_iter().map(|(_, id)| id).collect();
        for ids in firsts.chunks(LONGEST_LIST) {
            let update =
                format!("UPDATE {{p}}outbox_held SET due = coalesce(due, {{now}}) WHERE id IN ({})", list(ids));
            session.change(self.once(&update), &[]).await?;
        }
        Ok(())
    }

    /// The id of the first held message of each of `lanes` that has one.
    pub(super) async fn first_of_lanes(
        &self,
        session: &mut dyn Session,
        lanes: &[Lane],
    ) -> sqlx::Result<Vec<(Lane, i64)>> {
        let mut firsts = Vec::new();
        for lanes in lanes.chunks(LONGEST_LIST) {
            let lanes = list(&lanes.iter().map(|lane| lane.0).collect::<Vec<_>>());
            // One look into the index for each lane, however long it is. MySQL's planner does that by itself.
            let first = "(SELECT min(id) FROM {p}outbox_held WHERE lane = value)";
            let select = match self.dialect() {
                Dialect::Postgres => format!("SELECT value, {first} FROM unnest('{{{lanes}}}'::bigint[]) AS value"),
                Dialect::Sqlite => format!("SELECT value, {first} FROM json_each('[{lanes}]')"),
                Dialect::MySql => {
                    format!("SELECT lane, min(id) FROM {{p}}outbox_held WHERE lane IN ({lanes}) GROUP BY lane")
                }
            };
            for row in session.query(self.once(&select), &[]).await? {
                let lane = Lane(row.int(0)?);
                firsts.extend(row.maybe_int(1)?.map(|id| (lane, id)));
            }
        }
        Ok(firsts)
    }

    /// `target` is a table and its first columns, and `leading` gives their values.
    async fn insert_splits(
        &self,
        session: &mut dyn Session,
        target: &str,
        mut splits: &[Split],
        leading: &(dyn Fn(&Split) -> String + Sync),
    ) -> sqlx::Result<()> {
        while !splits.is_empty() {
            let mut bytes = 0;
            let fits = |split: &&Split| {
                bytes += split.body.len() + split.refusal.error.len();
                bytes <= BYTES_AN_INSERT.min(self.largest_body / 2)
            };
            let (now, later) = splits.split_at(splits.iter().take(ROWS_AN_INSERT).take_while(fits).count().max(1));
            let (mut values, mut arguments) = (Vec::new(), Vec::<Arg<'_>>::new());
            for split in now {
                let (line, attempts, bytes) = (split.line.0, split.refusal.attempts, split.body.len());
                values.push(format!("({}, {line}, {attempts}, {bytes}, ?, ?, ?)", leading(split)));
                arguments.extend([Text(&split.destination), Text(&split.refusal.error), Bytes(&split.body)]);
            }
            let values = values.join(",");
            let insert =
                format!("INSERT INTO {{p}}{target}, line, attempts, bytes, destination, error, body) VALUES {values}");
            session.change(self.once(&insert), &arguments).await?;
            splits = later;
        }
        Ok(())
    }
}

fn due(refusal: &Refusal) -> String {
    refusal.retry_in.map_or("NULL".to_owned(), |delay| format!("{{now}} + {}", micros(delay)))
}
