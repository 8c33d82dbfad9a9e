use std::collections::{BTreeMap, HashMap};

use messaging_core::{Destination, Envelope};
use messaging_ports::ScheduleToken;
use tokio::time::Instant;

use crate::stored::Load;

/// The due time, and a number that keeps messages with the same one in order.
type Slot = (Instant, u64);

/// The messages that are not yet due.
#[derive(Debug, Default)]
pub(crate) struct Agenda {
    slots: BTreeMap<Slot, (Destination, Envelope)>,
    tokens: HashMap<ScheduleToken, Vec<Slot>>,
    added: u64,
    pub(crate) load: Load,
}

impl Agenda {
    pub(crate) fn add(&mut self, due: Instant, to: &Destination, envelope: &Envelope) {
        self.added += 1;
        self.load.add(envelope.size());
        self.tokens.entry(ScheduleToken::of(envelope)).or_default().push((due, self.added));
        self.slots.insert((due, self.added), (to.clone(), envelope.clone()));
    }

    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.slots.first_key_value().map(|((due, _), _)| *due)
    }

    pub(crate) fn pop_due(&mut self) -> Option<(Destination, Envelope)> {
        let first = self.slots.first_entry().filter(|first| first.key().0 <= Instant::now())?;
        let (slot, (to, envelope)) = first.remove_entry();
        self.load.remove(envelope.size());
        let token = ScheduleToken::of(&envelope);
        let mut copies = self.tokens.remove(&token).unwrap_or_default();
        copies.retain(|copy| *copy != slot);
        if !copies.is_empty() {
            self.tokens.insert(token, copies);
        }
        Some((to, envelope))
    }

    pub(crate) fn cancel(&mut self, token: &ScheduleToken) -> bool {
        let Some(copies) = self.tokens.remove(token) else { return false };
        for (_, envelope) in copies.iter().filter_map(|slot| self.slots.remove(slot)) {
            self.load.remove(envelope.size());
        }
        true
    }

    /// Cancels everything that is addressed to `gone`.
    pub(crate) fn forget(&mut self, gone: &Destination) {
        for (_, (_, envelope)) in self.slots.extract_if(.., |_, (to, _)| to == gone) {
            self.load.remove(envelope.size());
        }
        self.tokens.retain(|_, copies| {
            copies.retain(|slot| self.slots.contains_key(slot));
            !copies.is_empty()
        });
    }

    pub(crate) fn counts(&self) -> HashMap<&Destination, u64> {
        let mut counts = HashMap::new();
        for (to, _) in self.slots.values() {
            *counts.entry(to).or_default() += 1;
        }
        counts
    }
}
