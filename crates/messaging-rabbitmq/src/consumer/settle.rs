use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use messaging_ports::{Fault, Outcome, Verdict};
use tokio::time::Instant;

use super::Consumer;
use super::notes::Note;
use super::state::State;
use super::tap::{Lent, Role};
use crate::call::Called;
use crate::catalog::Entry;
use crate::layout::{Home, LONGEST_TTL, retry_step};
use crate::wire::Raw;

/// The queue that takes a message's copy.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Target {
    Main,
    /// By its step.
    Retries(u64),
    Dead,
}

/// What a verdict comes to.
enum Step {
    Remove,
    Record,
    /// It stays unacknowledged, and is lent out again after this long.
    Stay(Duration),
    Copy(Target, Box<Raw>),
}

type Copies = BTreeMap<Target, (Vec<Verdict>, Vec<Raw>)>;

impl Consumer {
    pub(super) async fn apply(&self, verdicts: Vec<Verdict>) -> Result<(), Fault> {
        if verdicts.is_empty() {
            return self.session.running();
        }
        let Some(mut state) = self.live_unless_lost().await? else { return Ok(()) };
        let (mut removed, mut copies, mut recorded) = (Vec::with_capacity(verdicts.len()), Copies::new(), false);
        for verdict in verdicts {
            let Some((role, message)) = state.lent.get_mut(&verdict.tag) else { continue };
            let changed = message.history != verdict.history;
            message.history = verdict.history;
            let step = self.step(*role, message, &verdict.outcome);
            if changed && matches!(step, Step::Record | Step::Stay(_)) {
                (message.noted, recorded) = (true, true);
                let note = Note::kept(message);
                state.unwritten.push(note);
            }
            match step {
                Step::Remove => removed.push(verdict.tag),
                Step::Record => {}
                Step::Stay(delay) => self.keep_here(&mut state, verdict.tag, delay),
                Step::Copy(target, copy) => {
                    let (verdicts, raws) = copies.entry(target).or_default();
                    verdicts.push(verdict);
                    raws.push(*copy);
                }
            }
        }
        let acknowledged = acknowledge(&mut state, removed).await;
        self.or_finish(&mut state, acknowledged)?;
        drop(state);
        if recorded {
            self.write_notes().await;
        }
        let Some(home) = &self.home else { return Ok(()) };
        let stored = copies.into_iter().map(|(target, (verdicts, raws))| self.replace(home, target, verdicts, raws));
        join_all(stored).await.into_iter().collect()
    }

    /// Verdicts for a consumer that has lost its messages are discarded. Its next fetch or renewal reports the loss.
    async fn live_unless_lost(&self) -> Result<Option<tokio::sync::MutexGuard<'_, State>>, Fault> {
        let state = self.live().await.ok();
        self.session.running().map(|()| state)
    }

    fn step(&self, role: Role, message: &Lent, outcome: &Outcome) -> Step {
        let copy = || message.content.copy(message.history, self.session.largest_frame);
        let ordered = message.keyed || matches!(role, Role::Lane(_)) && *outcome == Outcome::Release;
        match (outcome, &self.home) {
            (Outcome::Ack, _) | (Outcome::Dead(_), None) => Step::Remove,
            (Outcome::Keep, _) => Step::Record,
            (Outcome::Dead(reason), Some(home)) => {
                Step::Copy(Target::Dead, Box::new(copy().buried(home, reason, self.spec.plain_type.as_ref())))
            }
            (Outcome::Release | Outcome::Retry(_), _) if ordered => Step::Stay(Duration::ZERO),
            (Outcome::Release, None) => Step::Stay(Duration::ZERO),
            (Outcome::Retry(delay), None) => Step::Stay(*delay),
            (Outcome::Retry(delay), Some(_)) if !delay.is_zero() => {
                let (millis, step) = retry_step(*delay);
                Step::Copy(Target::Retries(step), Box::new(copy().expiring_after(millis)))
            }
            (Outcome::Release | Outcome::Retry(_), Some(_)) => Step::Copy(Target::Main, Box::new(copy())),
        }
    }

    fn keep_here(&self, state: &mut State, lease: u64, delay: Duration) {
        let Some((role, message)) = state.lent.remove(&lease) else { return };
        let message = message.map(|raw| self.dock.spool.keep(raw));
        match state.taps.get_mut(&role) {
            Some(tap) if delay.is_zero() => tap.put_back(message),
            Some(tap) => tap.resting.push((Instant::now() + delay.min(LONGEST_TTL), message)),
            None => {}
        }
        self.dock.ring();
    }

    /// Stores copies, and only then removes their originals.
    async fn replace(&self, home: &Home, target: Target, verdicts: Vec<Verdict>, raws: Vec<Raw>) -> Result<(), Fault> {
        let stored = self.store_copies(home, target, raws).await;
        let Some(mut state) = self.live_unless_lost().await? else { return Ok(()) };
        match stored {
            Ok(()) => {
                let acknowledged = acknowledge(&mut state, verdicts.iter().map(|verdict| verdict.tag)).await;
                self.or_finish(&mut state, acknowledged)
            }
            // An operator's topology need not have retry queues, nor let this account write to the main one.
            Err(fault) if fault.is_permanent() && target != Target::Dead => {
                tracing::debug!(%fault, "messages wait in memory for their next attempt");
                for Verdict { tag, outcome, .. } in verdicts {
                    let delay = if let Outcome::Retry(delay) = outcome { delay } else { Duration::ZERO };
                    self.keep_here(&mut state, tag, delay);
                }
                Ok(())
            }
            // Giving up would run the handlers again, and end at the same place.
            Err(fault) => {
                self.verdicts.put_back(verdicts);
                Err(Fault::transient(format!(
                    "{} has unfinished verdicts: {}",
                    self.spec.queue,
                    fault.error().message()
                )))
            }
        }
    }

    async fn store_copies(&self, home: &Home, target: Target, raws: Vec<Raw>) -> Result<(), Fault> {
        match target {
            Target::Main => self.session.store_in_existing(&home.queue_name(None), raws).await,
            Target::Dead => self.session.store(&home.dead(), raws).await,
            Target::Retries(step) => {
                let queue = home.retries(step);
                if !self.session.is_declared(&queue.name) && self.session.provide_once(&queue).await? {
                    self.session.list(Entry::Retries(home.topic.clone(), home.subscriber.clone(), step)).await;
                }
                self.session.store(&queue, raws).await
            }
        }
    }
}

async fn acknowledge(state: &mut State, leases: impl IntoIterator<Item = u64>) -> Called<()> {
    let mut tags: BTreeMap<Role, Vec<u64>> = BTreeMap::new();
    for (role, message) in leases.into_iter().filter_map(|lease| state.lent.remove(&lease)) {
        tags.entry(role).or_default().push(message.tag);
        if message.noted {
            state.unwritten.push(Note::gone(&message));
        }
    }
    state.window.acknowledged(tags.get(&Role::Main).map_or(0, Vec::len));
    let acks = state.taps.iter_mut().filter_map(|(role, tap)| Some(tap.feed.ack(tags.remove(role)?)));
    try_join_all(acks.collect::<Vec<_>>()).await.map(drop)
}
