//! Giving messages back: to share the work, when the lease lapses, and on leaving.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use messaging_core::ErrorKind;
use messaging_ports::{Fault, Outcome};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::Consumer;
use super::fetch::adjustable;
use super::notes::Note;
use super::state::State;
use super::tap::{Role, Tap};
use crate::call::Called;
use crate::feed::Feed;
use crate::inlet::Dock;
use crate::layout::Home;
use crate::topology::Depth;

/// How much goes back to the main queue in one write.
const COPY_BYTES: usize = 8 << 20;

/// The broker knows only of dead connections. This covers a consumer that has gone silent on a live one.
pub(super) async fn end_lapsed_leases(state: Weak<Mutex<State>>, lease: Duration, dock: Arc<Dock>) {
    let mut left = lease;
    loop {
        sleep(left).await;
        let Some(state) = state.upgrade() else { return };
        let mut state = state.lock().await;
        left = lease.saturating_sub(state.last_alive.elapsed());
        if left.is_zero() {
            state.let_go();
            dock.ring();
            left = lease;
        }
    }
}

impl Consumer {
    pub(super) async fn keep_up(&self) -> Result<(), Fault> {
        let mut state = self.live().await?;
        if let Some(home) = self.home.as_ref().filter(|home| adjustable(home)) {
            let shared = async {
                self.release_unfetched(&mut state).await?;
                self.share_lanes(home, &mut state).await
            };
            let shared = shared.await;
            self.or_finish(&mut state, shared)?;
        }
        state.touch();
        drop(state);
        self.write_notes().await;
        Ok(())
    }

    /// What the broker sent ahead, and nobody has fetched since the last renewal, is better off with another instance.
    async fn release_unfetched(&self, state: &mut State) -> Called<()> {
        let Some(tap) = state.taps.get_mut(&Role::Main) else { return Ok(()) };
        let earlier = mem::replace(&mut state.renewed_through, tap.feed.delivered());
        if tap.feed.window() == 0 || tap.ready.front().is_none_or(|oldest| oldest.tag > earlier) {
            return Ok(());
        }
        tap.feed.cancel().await?;
        tap.gather()?;
        while !tap.ready.is_empty() {
            let (mut copies, mut bytes) = (Vec::new(), 0);
            while let Some(message) = tap.ready.get(copies.len()).filter(|_| bytes < COPY_BYTES) {
                bytes += message.content.size();
                copies.push(message.content.read().await?.copy(message.history, self.session.largest_frame));
            }
            let copied = copies.len();
            // If they cannot be copied they stay here, which is only slower.
            if self.session.store_in_existing(tap.feed.queue(), copies).await.is_err() {
                break;
            }
            let tags = tap.ready.drain(..copied).map(|message| message.tag).collect();
            tap.feed.ack(tags).await?;
        }
        self.dock.ring();
        Ok(())
    }

    /// The broker gives every lane to the instance that came first. One with more than its share goes to the back of
    /// the line for the rest.
    async fn share_lanes(&self, home: &Home, state: &mut State) -> Called<()> {
        let is_active =
            |role: &Role, tap: &Tap| matches!(role, Role::Lane(_)) && tap.is_lending() && tap.feed.delivered() > 0;
        let active: Vec<_> =
            state.taps.iter().filter(|(role, tap)| is_active(role, tap)).map(|(_, tap)| &tap.hold).collect();
        if state.roll.is_none() && state.fetches > 0 && self.session.options().declare {
            state.roll = Feed::joining(&self.session, home.roll(), &self.dock).await.ok();
        }
        if let (Some(roll), [_, _, ..]) = (&state.roll, &active[..]) {
            // Without a count the lanes stay where they are, which is only slower.
            match roll.depth().await {
                Ok(Depth { consumers, .. }) if consumers > 0 => {
                    let share = u32::from(home.lanes).div_ceil(consumers).try_into().unwrap_or(usize::MAX);
                    active.iter().skip(share).for_each(|hold| hold.recall());
                }
                _ => state.roll = None,
            }
        }
        self.hand_over_recalled(state).await
    }

    pub(super) async fn hand_over_recalled(&self, state: &mut State) -> Called<()> {
        let recalled: Vec<_> = state.taps.extract_if(.., |_, tap| tap.can_move()).collect();
        if !recalled.is_empty() {
            self.hand_back(recalled, Vec::new()).await?;
            self.dock.ring();
        }
        Ok(())
    }

    /// Closes taps so that their messages keep their places and count no crash.
    async fn hand_back(&self, mut taps: Vec<(Role, Tap)>, mut notes: Vec<Note>) -> Called<()> {
        let cancellable = self.home.as_ref().is_some_and(adjustable);
        try_join_all(taps.iter_mut().map(|(role, tap)| async move {
            match role {
                Role::Private => return Ok(()),
                Role::Main if cancellable => tap.feed.quiesce(true).await?,
                _ => tap.feed.quiesce(false).await?,
            }
            tap.gather()
        }))
        .await?;
        if let Some(home) = &self.home {
            self.consult_notes(home, taps.iter_mut().map(|(_, tap)| tap).collect()).await;
        }
        notes.extend(taps.iter().flat_map(|(_, tap)| tap.kept()).map(|m| Note::given_back(m, m.content.fingerprint())));
        self.append_notes(&notes).await;
        join_all(taps.iter().map(|(_, tap)| tap.feed.close())).await;
        Ok(())
    }

    pub(super) async fn leave(&self) -> Result<(), Fault> {
        // What is released goes back with the rest, and needs no copy.
        let mut verdicts = self.verdicts.take();
        verdicts
            .iter_mut()
            .filter(|verdict| verdict.outcome == Outcome::Release)
            .for_each(|v| v.outcome = Outcome::Keep);
        let settled = self.apply(verdicts).await;
        let Ok(mut state) = self.live().await else { return settled };
        let mut notes = mem::take(&mut state.unwritten);
        notes.extend(state.lent.values().map(|(_, m)| Note::given_back(m, m.content.fingerprint())));
        let taps = mem::take(&mut state.taps).into_iter().collect();
        let handed = self.hand_back(taps, notes).await;
        state.finish(Fault::permanent(ErrorKind::Stopped, format!("the consumer of {} is closed", self.spec.queue)));
        self.dock.ring();
        settled.and(handed.map_err(|error| error.fault(format_args!("close {}", self.spec.queue))))
    }
}
