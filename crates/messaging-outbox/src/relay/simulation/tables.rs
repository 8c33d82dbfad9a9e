//! The [`Store`] in memory, with calls that fail before or after they take effect.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::world::World;
use crate::database::Heard;
use crate::hash::Lane;
use crate::relay::store::{Changes, Claim, Origin, Split, Store, StoredRow, Survey, Want};

#[derive(Default)]
pub(super) struct Tables {
    last_id: i64,
    ready: BTreeMap<i64, StoredRow>,
    /// Rows whose marks are not on the disk yet.
    unsynced: Vec<StoredRow>,
    held: BTreeMap<i64, (Split, Option<Instant>)>,
    pub(super) scheduled: Vec<(Instant, StoredRow)>,
    pub(super) dead: Vec<Split>,
    pub(super) calls: u32,
    pub(super) writes: u32,
    term: u64,
    expires: Option<Instant>,
}

impl Tables {
    pub(super) fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn commit(&mut self, row: StoredRow) {
        self.ready.insert(row.id, row);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.held.is_empty() && self.scheduled.is_empty()
    }

    fn is_leased(&self) -> bool {
        self.expires.is_some_and(|end| end > Instant::now())
    }

    fn renew(&mut self, term: Option<u64>, length: Duration) -> bool {
        let running = term == Some(self.term) && self.is_leased();
        if running {
            self.expires = Some(Instant::now() + length);
        }
        running
    }

    fn record_trouble(&mut self, changes: &Changes) {
        let now = Instant::now();
        for partial in &changes.partial {
            if let Some(row) = self.ready.get_mut(&partial.id) {
                row.origin = Origin::Fresh { resolved: partial.resolved.clone() };
            }
        }
        for (id, refusal) in &changes.delay {
            if let Some((split, due)) = self.held.get_mut(id) {
                (split.refusal, *due) = (refusal.clone(), refusal.retry_in.map(|delay| now + delay));
            }
        }
        self.held.retain(|id, _| !changes.unhold.contains(id));
        for split in &changes.hold {
            let id = self.next_id();
            self.held.insert(id, (split.clone(), split.refusal.retry_in.map(|delay| now + delay)));
        }
        self.dead.extend_from_slice(&changes.dead);
        for lane in &changes.lanes {
            if let Some((_, due)) = self.held.values_mut().find(|(split, _)| split.lane == Some(*lane)) {
                due.get_or_insert(now);
            }
        }
    }

    fn due_held(&self, want: &Want) -> Vec<StoredRow> {
        let (now, mut open_lanes, mut rows) = (Instant::now(), HashSet::new(), Vec::new());
        for (&id, (split, due)) in self.held.iter().filter(|(_, (split, _))| !want.skip_lines.contains(&split.line)) {
            let Split { created, line, lane, destination, body, refusal } = split.clone();
            let is_due = due.is_some_and(|due| due <= now);
            open_lanes.extend(lane.filter(|_| is_due && refusal.attempts == 0));
            if is_due || lane.is_some_and(|lane| open_lanes.contains(&lane)) {
                let origin = Origin::Held { lane, attempts: refusal.attempts };
                rows.push(StoredRow { id, created, line, destination, body, origin });
            }
        }
        rows.truncate(want.rows);
        rows
    }
}

/// One relay's way to the tables.
pub(super) struct Connection<'a> {
    world: &'a World,
    lease: Duration,
    term: Mutex<Option<u64>>,
}

impl<'a> Connection<'a> {
    pub(super) fn new(world: &'a World, lease: Duration) -> Self {
        Self { world, lease, term: Mutex::default() }
    }

    async fn call<T>(&self, statement: impl FnOnce(&mut Tables, &mut Option<u64>) -> T) -> sqlx::Result<T> {
        let cut_off = || Err(io::Error::from(io::ErrorKind::ConnectionReset).into());
        self.world.travel().await;
        if self.world.fault(1) {
            // The server crashed.
            let tables = &mut self.world.state().tables;
            std::mem::take(&mut tables.unsynced).into_iter().for_each(|row| tables.commit(row));
            return cut_off();
        }
        self.world.state().tables.calls += 1;
        let mut term = *self.term.lock();
        let (before, answer) = (term, statement(&mut self.world.state().tables, &mut term));
        self.world.travel().await;
        if self.world.fault(2) {
            return cut_off();
        }
        if term != before {
            *self.term.lock() = term;
        }
        Ok(answer)
    }
}

#[async_trait]
impl Store for Connection<'_> {
    async fn acquire(&self) -> sqlx::Result<Claim> {
        self.call(|tables, term| {
            if !tables.renew(*term, self.lease) {
                *term = (!tables.is_leased()).then(|| {
                    (tables.term, tables.expires) = (tables.term + 1, Some(Instant::now() + self.lease));
                    tables.term
                });
            }
            tables.expires.filter(|_| term.is_none()).map_or(Claim::Granted, |end| Claim::Taken(end - Instant::now()))
        })
        .await
    }

    async fn renew(&self) -> sqlx::Result<bool> {
        self.call(|tables, term| tables.renew(*term, self.lease)).await
    }

    async fn release(&self) -> sqlx::Result<()> {
        self.call(|tables, term| _ = tables.renew(term.take(), Duration::ZERO)).await
    }

    async fn survey(&self) -> sqlx::Result<Survey> {
        let wait = |due: Instant| due - Instant::now();
        self.call(|tables, _| Survey {
            fresh: !tables.ready.is_empty(),
            held: tables.held.values().filter_map(|(_, due)| *due).min().map(wait),
            scheduled: tables.scheduled.iter().map(|(due, _)| *due).min().map(wait),
        })
        .await
    }

    async fn promote(&self) -> sqlx::Result<bool> {
        self.call(|tables, _| {
            let due: Vec<_> = tables.scheduled.extract_if(.., |(due, _)| *due <= Instant::now()).collect();
            for (_, row) in &due {
                let id = tables.next_id();
                tables.commit(StoredRow { id, ..row.clone() });
            }
            !due.is_empty()
        })
        .await
    }

    async fn read(&self, want: &Want) -> sqlx::Result<Vec<StoredRow>> {
        let wanted = |row: &&StoredRow| !want.skip_rows.contains(&row.id) && !want.skip_lines.contains(&row.line);
        self.call(|tables, term| {
            let most = if *term == Some(tables.term) { want.rows } else { 0 };
            tables.ready.values().filter(wanted).take(most).cloned().collect()
        })
        .await
    }

    async fn read_held(&self, want: &Want) -> sqlx::Result<Vec<StoredRow>> {
        self.call(|tables, term| if *term == Some(tables.term) { tables.due_held(want) } else { Vec::new() }).await
    }

    async fn held_lanes(&self, lanes: &[Lane]) -> sqlx::Result<HashSet<Lane>> {
        let asked = |lane: &Lane| lanes.contains(lane);
        self.call(|tables, _| tables.held.values().filter_map(|(split, _)| split.lane).filter(asked).collect()).await
    }

    async fn write(&self, changes: &Changes) -> sqlx::Result<bool> {
        self.call(|tables, term| {
            tables.writes += 1;
            if !changes.only_finishes() && !tables.renew(*term, self.lease) {
                return false;
            }
            tables.unsynced.extend(changes.finished.iter().filter_map(|id| tables.ready.remove(id)));
            if !changes.only_finishes() {
                tables.record_trouble(changes);
                tables.unsynced.clear();
            }
            true
        })
        .await
    }

    fn between_marks(&self) -> Duration {
        Duration::from_millis(20)
    }

    async fn clean(&self) -> sqlx::Result<bool> {
        self.call(|_, _| false).await
    }

    async fn listen(&self, heard: Heard<'_>) -> sqlx::Result<()> {
        self.world.announcements.notified().await;
        heard();
        Ok(())
    }
}
