//! What a topic kept for its first subscriber. One instance reads that queue before its own, and then deletes it.
//!
//! The others stay off the lanes until it is gone, because they cannot tell which of its messages are still out.

use std::time::Duration;

use tokio::time::Instant;

use super::Consumer;
use super::state::State;
use super::tap::{Role, Tap};
use crate::call::{CallError, Called};
use crate::feed::Feed;
use crate::layout::Blueprint;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A message that was routed just before the subscriber's queues were bound has this long to land.
const STRAGGLERS: Duration = Duration::from_secs(1);

pub(super) struct Inheritance {
    queue: String,
    since: Instant,
    next_look: Instant,
    turn: Turn,
}

enum Turn {
    Unknown,
    Theirs,
    Ours {
        _lock: Box<Feed>,
        /// Everything has been lent out, so newer messages may follow.
        caught_up: bool,
    },
}

impl Inheritance {
    pub(super) fn new(queue: Blueprint) -> Self {
        Self { queue: queue.name, since: Instant::now(), next_look: Instant::now(), turn: Turn::Unknown }
    }

    pub(super) fn next_look(&self) -> Instant {
        self.next_look
    }

    pub(super) fn lets_through(&self, role: Role) -> bool {
        match self.turn {
            Turn::Unknown => false,
            Turn::Theirs => role == Role::Main,
            Turn::Ours { caught_up, .. } => caught_up,
        }
    }

    pub(super) fn let_go(&mut self) {
        self.turn = Turn::Unknown;
    }
}

impl Consumer {
    pub(super) async fn look_after_held(&self, state: &mut State) -> Called<()> {
        let Some(held) = state.inheritance.as_mut().filter(|held| held.next_look <= Instant::now()) else {
            return Ok(());
        };
        held.next_look = Instant::now() + LOOK_EVERY;
        let (Turn::Ours { caught_up, .. }, Some(tap)) = (&mut held.turn, state.taps.get_mut(&Role::Held)) else {
            return self.try_for_turn(state).await;
        };
        if !tap.ready.is_empty() {
            held.next_look = Instant::now();
            return Ok(());
        }
        let depth = tap.feed.depth().await?;
        tap.gather()?;
        *caught_up |= depth.ready == 0 && depth.consumers > 0 && tap.ready.is_empty();
        if !*caught_up || depth.ready > 0 || tap.feed.unacknowledged() > 0 {
            return Ok(());
        }
        held.next_look = held.since + STRAGGLERS;
        if let Some(done) = state.inheritance.take_if(|held| held.next_look <= Instant::now()) {
            let (session, tap) = (self.session.clone(), state.taps.remove(&Role::Held));
            // Deleting takes a while on a busy broker. If it fails, the next instance to get the lock tries again.
            tokio::spawn(async move {
                if let Err(fault) = session.delete_queue(&done.queue).await {
                    tracing::warn!(%fault, "an empty queue of held messages is left");
                }
                drop((tap, done));
            });
        }
        Ok(())
    }

    async fn try_for_turn(&self, state: &mut State) -> Called<()> {
        let Some(held) = &mut state.inheritance else { return Ok(()) };
        let lock = Feed::lock(&self.session, &held.queue, &self.dock).await?;
        let Some(depth) = self.session.depth(&held.queue).await.map_err(CallError::new)? else {
            state.inheritance = None;
            return Ok(());
        };
        // A consumer without the lock is an earlier holder, whose messages are about to come back.
        if let Some(lock) = lock.filter(|_| depth.consumers == 0) {
            let mut feed = Feed::open(&self.session, held.queue.clone(), &self.dock).await?;
            feed.subscribe(self.session.options().lane_prefetch).await?;
            state.taps.insert(Role::Held, Tap::new(feed, self.verdicts.hold()));
            (held.turn, held.next_look) = (Turn::Ours { _lock: Box::new(lock), caught_up: false }, Instant::now());
        } else {
            // Each refusal is a line in the broker's log.
            (held.turn, held.next_look) = (Turn::Theirs, Instant::now() + STRAGGLERS);
        }
        Ok(())
    }
}
