use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use messaging_core::Envelope;
use messaging_ports::{Hold, Verdicts};
use tokio::time::Instant;

use crate::holder::HolderId;

const LANES: usize = 64;
/// How long a recalled lane waits for the consumer that asked for it, which may have paused since.
const RESERVATION: Duration = Duration::from_millis(250);

/// A lane's number; `None` for messages without a key, which anyone may take.
pub(crate) type LaneId = Option<u8>;

pub(crate) fn lane_of(envelope: &Envelope) -> LaneId {
    envelope.key().map(|key| (BuildHasherDefault::<DefaultHasher>::new().hash_one(key) % LANES as u64) as u8)
}

#[derive(Debug, Default)]
enum Lane {
    #[default]
    Free,
    /// It has messages out. With an heir it is recalled, and lends no more.
    Held {
        holder: HolderId,
        hold: Hold,
        out: usize,
        heir: Option<HolderId>,
    },
    Reserved {
        heir: HolderId,
        until: Instant,
    },
}

impl Lane {
    /// Who has it, or is to have it next.
    fn owner(&self) -> Option<HolderId> {
        match self {
            Self::Free => None,
            Self::Held { holder, heir, .. } => Some(heir.unwrap_or(*holder)),
            Self::Reserved { heir, .. } => Some(*heir),
        }
    }
}

/// Who holds each lane of a queue. A lane is held only while it has messages out.
#[derive(Debug)]
pub(crate) struct Lanes([Lane; LANES]);

impl Lanes {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| Lane::Free))
    }

    pub(crate) fn is_open_to(&self, lane: LaneId, asker: HolderId) -> bool {
        lane.is_none_or(|lane| match &self.0[usize::from(lane)] {
            Lane::Free => true,
            Lane::Held { holder, heir, .. } => *holder == asker && heir.is_none(),
            Lane::Reserved { heir, .. } => *heir == asker,
        })
    }

    /// Counts one more message out of a lane that is open to `holder`, and returns the hold to lend it under.
    pub(crate) fn lend(&mut self, lane: u8, holder: HolderId, verdicts: &Verdicts) -> Hold {
        match &mut self.0[usize::from(lane)] {
            Lane::Held { hold, out, .. } => {
                *out += 1;
                hold.clone()
            }
            vacant => {
                let hold = verdicts.hold();
                *vacant = Lane::Held { holder, hold: hold.clone(), out: 1, heir: None };
                hold
            }
        }
    }

    /// Counts one message less out, and lets the lane go after its last.
    pub(crate) fn give_back(&mut self, lane: u8, now: Instant) {
        let lane = &mut self.0[usize::from(lane)];
        match lane {
            Lane::Held { out: 1, heir, .. } => {
                *lane = heir.map_or(Lane::Free, |heir| Lane::Reserved { heir, until: now + RESERVATION });
            }
            Lane::Held { out, .. } => *out -= 1,
            Lane::Free | Lane::Reserved { .. } => {}
        }
    }

    /// Takes away every lane that `gone` holds or has reserved.
    pub(crate) fn evict(&mut self, gone: HolderId) {
        for lane in &mut self.0 {
            match lane {
                Lane::Held { holder, hold, .. } if *holder == gone => {
                    hold.lose();
                    *lane = Lane::Free;
                }
                Lane::Reserved { heir, .. } if *heir == gone => *lane = Lane::Free,
                _ => {}
            }
        }
    }

    /// Ends the reservations that have run out, and returns when the next one will.
    pub(crate) fn lapse(&mut self, now: Instant) -> Option<Instant> {
        let lapse = |lane: &mut Lane| match *lane {
            Lane::Reserved { until, .. } if until > now => Some(until),
            Lane::Reserved { .. } => {
                *lane = Lane::Free;
                None
            }
            _ => None,
        };
        self.0.iter_mut().filter_map(lapse).min()
    }

    /// Recalls lanes for an idle consumer until it has its share. A lane with a single message is not worth moving.
    pub(crate) fn share_with(&mut self, idle: HolderId, has_waiting: impl Fn(LaneId) -> bool) {
        let mut shares = HashMap::<_, usize>::new();
        for owner in self.0.iter().filter_map(Lane::owner) {
            *shares.entry(owner).or_default() += 1;
        }
        let mut own = shares.remove(&idle).unwrap_or(0);
        for (number, lane) in (0..).zip(&mut self.0) {
            if let Lane::Held { holder, hold, out, heir: heir @ None } = lane
                && (*out > 1 || has_waiting(Some(number)))
                && let Some(theirs) = shares.get_mut(holder).filter(|theirs| **theirs > own + 1)
            {
                *theirs -= 1;
                own += 1;
                *heir = Some(idle);
                hold.recall();
            }
        }
    }
}
