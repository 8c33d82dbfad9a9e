use std::collections::VecDeque;
use std::time::Duration;

use messaging_core::Timestamp;
use messaging_ports::{Body, Delivery, Hold, Verdicts};
use tokio::time::Instant;

use crate::backlog::Taker;
use crate::lanes::{LaneId, Lanes};
use crate::stored::{Stored, later};

/// Unique within a broker.
pub(crate) type HolderId = u64;

/// What a queue knows of one consumer.
#[derive(Debug)]
pub(crate) struct Holder {
    pub(crate) id: HolderId,
    pub(crate) connection: u64,
    pub(crate) expires: Instant,
    lease: Duration,
    verdicts: Verdicts,
    unkeyed: Hold,
    /// Sorted by tag. A settled loan leaves a gap until [`Self::tidy`].
    loans: VecDeque<Loan>,
    out: usize,
    tags: u64,
}

#[derive(Debug)]
struct Loan {
    tag: u64,
    lane: LaneId,
    message: Option<Stored>,
}

impl Holder {
    pub(crate) fn new(id: HolderId, connection: u64, lease: Duration, verdicts: Verdicts) -> Self {
        let expires = later(Instant::now(), lease);
        Self {
            id,
            connection,
            expires,
            lease,
            unkeyed: verdicts.hold(),
            verdicts,
            loans: VecDeque::new(),
            out: 0,
            tags: 0,
        }
    }

    pub(crate) fn renew(&mut self, now: Instant) {
        self.expires = later(now, self.lease);
    }

    pub(crate) fn out(&self) -> usize {
        self.out
    }

    pub(crate) fn messages(&self) -> impl Iterator<Item = &Stored> {
        self.loans.iter().filter_map(|loan| loan.message.as_ref())
    }

    pub(crate) fn oldest(&self) -> Option<Timestamp> {
        self.messages().map(|message| message.at).min()
    }

    pub(crate) fn on_loan(&mut self, tag: u64) -> Option<&mut Stored> {
        self.loan(tag)?.message.as_mut()
    }

    /// Ends a loan, unless it has ended already.
    pub(crate) fn end_loan(&mut self, tag: u64) -> Option<(LaneId, Stored)> {
        let loan = self.loan(tag)?;
        let ended = (loan.lane, loan.message.take()?);
        self.out -= 1;
        Some(ended)
    }

    pub(crate) fn tidy(&mut self) {
        while self.loans.front().is_some_and(|loan| loan.message.is_none()) {
            self.loans.pop_front();
        }
        if self.loans.len() > 4 * self.out {
            self.loans.retain(|loan| loan.message.is_some());
        }
    }

    /// Ends every loan. Their tags are never used again, which fences late verdicts.
    pub(crate) fn forfeit(&mut self) -> impl Iterator<Item = (LaneId, Stored)> {
        std::mem::replace(&mut self.unkeyed, self.verdicts.hold()).lose();
        self.out = 0;
        self.loans.drain(..).filter_map(|loan| Some((loan.lane, loan.message?)))
    }

    fn loan(&mut self, tag: u64) -> Option<&mut Loan> {
        // The latest loans are one run of tags, so counting back from the end usually finds it.
        let from_end = usize::try_from(self.tags.checked_sub(tag)?).ok()?;
        let guess =
            self.loans.len().checked_sub(from_end).filter(|at| self.loans.get(*at).is_some_and(|loan| loan.tag == tag));
        let at = guess.or_else(|| self.loans.binary_search_by_key(&tag, |loan| loan.tag).ok())?;
        self.loans.get_mut(at)
    }
}

/// One fetch under way.
pub(crate) struct Lending<'a> {
    pub(crate) holder: &'a mut Holder,
    pub(crate) lanes: &'a mut Lanes,
    pub(crate) deliveries: Vec<Delivery>,
}

impl Taker for Lending<'_> {
    fn may_take(&self, lane: LaneId) -> bool {
        self.lanes.is_open_to(lane, self.holder.id)
    }

    fn take(&mut self, lane: LaneId, message: Stored) {
        let holder = &mut *self.holder;
        let tag = holder.tags;
        let lease = match lane {
            Some(lane) => self.lanes.lend(lane, holder.id, &holder.verdicts).lease(tag, message.history),
            None => holder.unkeyed.lease(tag, message.history),
        };
        self.deliveries.push(Delivery { body: Body::Envelope(message.envelope.clone()), lease });
        holder.loans.push_back(Loan { tag, lane, message: Some(message) });
        holder.tags += 1;
        holder.out += 1;
    }
}
