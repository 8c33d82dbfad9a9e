//! The state of one consumer that its calls and the transport's poll share.

use std::time::Duration;

use messaging_ports::{Body, Budget, Delivery, Fault, Hold, HoldState, Verdicts};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::ledger::Ledger;
use crate::lanes::{LANES, Standing};
use crate::pack::unpack;
use crate::store::{Claim, Claimed, Member, ROWS_PER_CLAIM, Result};
use crate::tables::queues::QueueName;
use crate::tables::settle::Settlement;

/// The table and the ledger differ whenever a call is under way, so only a lasting difference counts.
const LASTING_DIFFERENCE: Duration = Duration::from_secs(1);

/// One message that is out keeps its whole segment in memory, which the runtime cannot count. So claims pause while
/// such segments exceed this many bytes, or this many of the largest budget if that is more.
const PINNED_BYTES: usize = 32 << 20;
const PINNED_BUDGETS: usize = 4;

/// What a poll learned about a consumer.
#[derive(Debug)]
pub(crate) struct Pulse {
    /// Of its last claim.
    pub(crate) token: i64,
    pub(crate) standing: Standing,
    /// A bit for each lane with work.
    pub(crate) ready: i64,
    /// The sum of its rows' tokens.
    pub(crate) held: i64,
}

pub(crate) struct Seat {
    pub(crate) name: QueueName,
    pub(super) verdicts: Verdicts,
    lease: Duration,
    has_work: watch::Sender<bool>,
    state: Mutex<State>,
}

struct State {
    member: Option<Member>,
    closed: Option<Fault>,
    ledger: Ledger,
    holds: [Hold; LANES],
    /// The token of the last claim or reconciliation.
    token: i64,
    /// Whether the table may have rows in its name that the ledger lacks.
    in_doubt: bool,
    differs_since: Option<Instant>,
    /// Whether it counts when lanes are dealt out, and since when it has left work lying.
    active: bool,
    ignoring_since: Option<Instant>,
    renewed: Instant,
    owed_renewal: bool,
    most_pinned: usize,
    /// Whether its last claim took nothing because of `most_pinned`.
    full: bool,
}

impl Seat {
    pub(super) fn new(name: QueueName, lease: Duration) -> Self {
        let verdicts = Verdicts::default();
        let state = State {
            member: None,
            closed: None,
            ledger: Ledger::default(),
            holds: std::array::from_fn(|_| verdicts.hold()),
            token: 0,
            in_doubt: false,
            differs_since: None,
            active: false,
            ignoring_since: None,
            renewed: Instant::now(),
            owed_renewal: false,
            most_pinned: PINNED_BYTES,
            full: false,
        };
        Self { name, verdicts, lease, has_work: watch::Sender::new(true), state: Mutex::new(state) }
    }

    pub(crate) fn wake(&self) {
        self.has_work.send_if_modified(|has_work| !std::mem::replace(has_work, true));
    }

    pub(super) async fn woken(&self) {
        _ = self.has_work.subscribe().wait_for(|has_work| *has_work).await;
    }

    pub(crate) fn member(&self) -> Option<Member> {
        self.state.lock().member
    }

    pub(super) fn joined(&self, member: Member) {
        let mut state = self.state.lock();
        (state.member, state.renewed, state.in_doubt) = (Some(member), Instant::now(), false);
    }

    /// Its row is gone, and with it everything that it held.
    pub(crate) fn lose(&self, member: Member) {
        let mut state = self.state.lock();
        if state.member == Some(member) {
            state.lose();
            self.wake();
        }
    }

    /// Ends it; later calls fail with `fault`.
    pub(crate) fn shut(&self, fault: Fault) {
        let mut state = self.state.lock();
        state.lose();
        state.closed.get_or_insert(fault);
        self.wake();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.check_open().is_err()
    }

    pub(super) fn check_open(&self) -> Result<()> {
        self.state.lock().closed.clone().map_or(Ok(()), Err)
    }

    pub(super) fn doubt(&self) {
        self.state.lock().in_doubt = true;
        self.wake();
    }

    /// If it is in doubt: a new token, and those of the rows that it knows. It then counts as sure again.
    pub(super) fn begin_reconciling(&self) -> Option<(i64, Vec<i64>)> {
        let mut state = self.state.lock();
        std::mem::take(&mut state.in_doubt).then(|| {
            state.token = state.ledger.take_tokens(1);
            (state.token, state.ledger.tokens().collect())
        })
    }

    /// It is in doubt until [`end_claim`](Self::end_claim). Also says whether it is new to the dealing of lanes.
    pub(super) fn begin_claim(&self, member: Member, budget: Budget) -> (Claim, bool) {
        let state = &mut *self.state.lock();
        self.has_work.send_replace(state.closed.is_some());
        let mut loads = state.ledger.loads();
        for (load, hold) in loads.iter_mut().zip(&mut state.holds) {
            match hold.state() {
                HoldState::Held => {}
                _ if *load == 0 => *hold = self.verdicts.hold(),
                // What is being given back must be in the table again before anything behind it is taken.
                _ => *load = -1,
            }
        }
        state.most_pinned = state.most_pinned.max(budget.bytes.saturating_mul(PINNED_BUDGETS));
        state.full = state.ledger.pins_more_than(state.most_pinned);
        if state.full {
            loads = [-1; LANES];
        }
        (state.token, state.in_doubt) = (state.ledger.take_tokens(1 + ROWS_PER_CLAIM), true);
        state.ignoring_since = None;
        (Claim { member, token: state.token, loads, budget }, !state.active)
    }

    pub(super) fn end_claim(&self, member: Member, began: Instant, mut claimed: Claimed) -> Vec<Delivery> {
        claimed.rows.sort_unstable_by_key(|(span, _)| (span.segment, span.place));
        let mut deliveries = Vec::with_capacity(claimed.rows.iter().map(|(span, _)| span.messages.min(1024)).sum());
        let mut state = self.state.lock();
        if state.member != Some(member) {
            return deliveries;
        }
        (state.in_doubt, state.active, state.renewed, state.owed_renewal) = (false, true, began, false);
        state.keep_to(claimed.standing);
        for (span, body) in claimed.rows {
            let read = unpack(&body, span.place..span.place.saturating_add(span.messages));
            let first = state.ledger.lend(span, body, read.as_ref().map_or(1, Vec::len));
            let lend = |(body, tag)| Delivery { body, lease: state.holds[span.lane].lease(tag, span.history) };
            match read {
                Ok(envelopes) => deliveries.extend(envelopes.into_iter().map(Body::Envelope).zip(first..).map(lend)),
                Err(unreadable) => deliveries.push(lend((Body::Unreadable(unreadable), first))),
            }
        }
        if claimed.more {
            self.wake();
        }
        deliveries
    }

    /// Takes the verdicts given so far.
    pub(super) fn settlement(&self) -> Option<Settlement> {
        let verdicts = self.verdicts.take();
        let state = &mut *self.state.lock();
        let mut settlement = Settlement::new(state.member?);
        let before = state.ledger.loads();
        state.ledger.settle(verdicts, &mut settlement);
        if state.full && !state.ledger.pins_more_than(state.most_pinned) {
            state.full = false;
            self.wake();
        }
        let after = state.ledger.loads();
        let handed_over =
            |lane: usize| before[lane] > 0 && after[lane] == 0 && state.holds[lane].state() != HoldState::Held;
        settlement.frees |= (0..LANES).any(handed_over);
        if self.name.is_temporary() {
            settlement.dead.clear();
        }
        Some(settlement).filter(|settlement| !settlement.tokens.is_empty())
    }

    /// With nothing out, a renewal can wait for the poll, which makes one for all. Says whether this one can.
    pub(super) fn defer_renewal(&self) -> bool {
        let mut state = self.state.lock();
        state.owed_renewal = state.ledger.is_empty();
        state.owed_renewal
    }

    /// If a renewal was deferred, whether it can wait no longer.
    pub(crate) fn owed_renewal(&self) -> Option<bool> {
        let state = self.state.lock();
        state.owed_renewal.then(|| state.renewed.elapsed() >= self.lease / 2)
    }

    pub(crate) fn renewed(&self, began: Instant) {
        let mut state = self.state.lock();
        (state.renewed, state.owed_renewal) = (state.renewed.max(began), false);
    }

    /// Past its lease others may have its messages, so no more are started. Its verdicts may yet count.
    pub(super) fn failed_to_renew(&self) {
        let state = self.state.lock();
        if state.renewed.elapsed() >= self.lease {
            state.holds.iter().for_each(Hold::recall);
        }
    }

    /// Acts on a poll, and says whether there is work.
    pub(crate) fn feel(&self, pulse: &Pulse) -> bool {
        let mut state = self.state.lock();
        // A standing from before the last claim is out of date.
        if pulse.token == state.token {
            state.keep_to(pulse.standing);
        }
        if pulse.held == state.ledger.tokens().fold(0, i64::wrapping_add) {
            state.differs_since = None;
        } else if state.differs_since.get_or_insert_with(Instant::now).elapsed() >= LASTING_DIFFERENCE {
            (state.in_doubt, state.differs_since) = (true, None);
            self.wake();
        }
        let loads = state.ledger.loads();
        let is_open = |lane: usize| !state.full && (loads[lane] == 0 || state.holds[lane].state() == HoldState::Held);
        let has_work = (0..LANES).any(|lane| pulse.ready >> lane & 1 == 1 && pulse.standing.has(lane) && is_open(lane));
        if has_work {
            self.wake();
        }
        let ignoring = has_work && state.ledger.is_empty();
        state.ignoring_since = ignoring.then(|| state.ignoring_since.unwrap_or_else(Instant::now));
        has_work
    }

    /// Whether it has stopped fetching, as a paused subscription does, and so should leave its lanes to others.
    pub(crate) fn should_withdraw(&self) -> bool {
        let state = self.state.lock();
        state.active && state.ignoring_since.is_some_and(|since| since.elapsed() >= self.lease / 3)
    }

    pub(crate) fn withdrawn(&self) {
        self.state.lock().active = false;
    }
}

impl State {
    fn lose(&mut self) {
        (self.member, self.active) = (None, false);
        self.holds.iter().for_each(Hold::lose);
        self.ledger.forget_all();
    }

    fn keep_to(&self, standing: Standing) {
        self.holds.iter().enumerate().filter(|(lane, _)| !standing.has(*lane)).for_each(|(_, hold)| hold.recall());
    }
}
