use std::collections::VecDeque;

use messaging_core::{Envelope, Timestamp};
use messaging_ports::Start;

use crate::stored::Load;

/// A topic's latest messages: its history, and what it keeps for its first subscriber.
#[derive(Debug, Default)]
pub(crate) struct Log {
    entries: VecDeque<(Timestamp, Envelope)>,
    load: Load,
    /// How many at the end were published while the topic had no subscriber.
    kept: usize,
}

impl Log {
    pub(crate) fn remember(&mut self, envelope: &Envelope, at: Timestamp, bound: Load) {
        while self.load.reaches(bound) {
            let Some((_, oldest)) = self.entries.pop_front() else { return };
            self.load.remove(oldest.size());
        }
        self.load.add(envelope.size());
        self.entries.push_back((at, envelope.clone()));
    }

    /// Remembers a message for the first subscriber, and says whether an older one had to go.
    pub(crate) fn keep(&mut self, envelope: &Envelope, at: Timestamp, bound: Load) -> bool {
        self.remember(envelope, at, bound);
        let wanted = self.kept + 1;
        self.kept = wanted.min(self.entries.len());
        self.kept < wanted
    }

    pub(crate) fn kept(&self) -> impl ExactSizeIterator<Item = &(Timestamp, Envelope)> {
        self.entries.range(self.entries.len() - self.kept..)
    }

    pub(crate) fn since(&self, since: Timestamp) -> impl Iterator<Item = &(Timestamp, Envelope)> {
        self.entries.iter().filter(move |(at, _)| *at >= since)
    }

    /// What a new subscriber begins with, if `start` is understood. Nothing is kept for a first subscriber afterwards.
    pub(crate) fn subscribe(&mut self, start: Start) -> Option<Vec<(Timestamp, Envelope)>> {
        let inherited = match start {
            Start::Default => self.kept().cloned().collect(),
            Start::Oldest => self.entries.iter().cloned().collect(),
            Start::At(since) => self.since(since).cloned().collect(),
            Start::Now => Vec::new(),
            _ => return None,
        };
        self.kept = 0;
        Some(inherited)
    }
}
