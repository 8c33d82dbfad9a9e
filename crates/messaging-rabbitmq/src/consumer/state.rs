use std::collections::BTreeMap;

use foldhash::HashMap;
use messaging_ports::Fault;
use tokio::time::Instant;

use super::held::Inheritance;
use super::notes::Note;
use super::tap::{Lent, Role, Tap};
use super::window::Window;
use crate::call::Called;
use crate::feed::Feed;

/// All that a consumer holds.
pub(super) struct State {
    pub(super) taps: BTreeMap<Role, Tap>,
    /// By the tags of their leases.
    pub(super) lent: HashMap<u64, (Role, Lent)>,
    pub(super) last_lease: u64,
    pub(super) fetches: usize,
    pub(super) window: Window,
    pub(super) inheritance: Option<Inheritance>,
    /// This instance's place among those that share the lanes.
    pub(super) roll: Option<Feed>,
    pub(super) unwritten: Vec<Note>,
    /// The main queue's newest delivery at the last renewal.
    pub(super) renewed_through: u64,
    pub(super) last_alive: Instant,
    pub(super) finished: Option<Fault>,
}

impl State {
    pub(super) fn new() -> Self {
        Self {
            taps: BTreeMap::new(),
            lent: HashMap::default(),
            last_lease: 0,
            fetches: 0,
            window: Window::default(),
            inheritance: None,
            roll: None,
            unwritten: Vec::new(),
            renewed_through: 0,
            last_alive: Instant::now(),
            finished: None,
        }
    }

    pub(super) fn touch(&mut self) {
        self.last_alive = Instant::now();
    }

    pub(super) fn gather(&mut self) -> Called<()> {
        self.taps.values_mut().try_for_each(Tap::gather)
    }

    pub(super) fn lend(&mut self, role: Role, message: Lent) -> u64 {
        self.last_lease += 1;
        self.lent.insert(self.last_lease, (role, message));
        self.last_lease
    }

    /// When a fetch is needed even if nothing arrives.
    pub(super) fn next_timer(&self) -> Option<Instant> {
        let retries = self.taps.values().flat_map(|tap| &tap.resting).map(|(due, _)| *due);
        retries.chain(self.inheritance.as_ref().map(Inheritance::next_look)).min()
    }

    /// Lets the broker take everything back, as after a crash. The next fetch subscribes again.
    pub(super) fn let_go(&mut self) {
        self.taps.clear();
        self.lent.clear();
        (self.roll, self.renewed_through) = (None, 0);
        if let Some(inheritance) = &mut self.inheritance {
            inheritance.let_go();
        }
    }

    pub(super) fn finish(&mut self, why: Fault) -> Fault {
        self.let_go();
        self.finished.insert(why).clone()
    }
}
