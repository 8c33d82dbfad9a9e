//! Going through dead letters.

use std::collections::{BTreeMap, HashMap};

use messaging_ports::{DeadFilter, DeadLetter, Fault, History};

use crate::layout::{Home, lane_of};
use crate::session::Session;
use crate::shelf::{Item, Shelf};
use crate::wire::Raw;

/// Each look counts as a delivery, and a quorum queue that somebody else made drops a message after 20 by default.
const REWRITE_AFTER_LOOKS: u32 = 10;

/// What to do with the dead letters that a filter chooses.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Action {
    Look,
    Redrive,
    Purge,
}

impl Session {
    /// Shows `each` the chosen letters, and returns how many there were.
    pub(super) async fn visit_dead(
        &self,
        filter: &DeadFilter,
        action: Action,
        mut each: impl FnMut(DeadLetter) + Send,
    ) -> Result<u64, Fault> {
        let mut chosen = 0;
        for home in self.catalog().await?.homes() {
            if filter.topic.as_ref().is_none_or(|topic| *topic == home.topic)
                && filter.subscriber.as_ref().is_none_or(|subscriber| *subscriber == home.subscriber)
                && filter.handle.as_ref().is_none_or(|handle| handle.starts_with(&handle_of(home, "")))
            {
                let mut count = |letter| {
                    chosen += 1;
                    each(letter);
                };
                self.visit_queue(home, filter, action, &mut count).await?;
            }
        }
        Ok(chosen)
    }

    /// Always reads to the end: the broker puts what was read behind what an earlier reader returned.
    async fn visit_queue(
        &self,
        home: &Home,
        filter: &DeadFilter,
        action: Action,
        each: &mut (impl FnMut(DeadLetter) + Send),
    ) -> Result<(), Fault> {
        let dead = home.dead();
        let Some(mut shelf) = Shelf::open(self, &dead.name).await? else { return Ok(()) };
        let mut twins = HashMap::new();
        while let Some(items) = shelf.next().await? {
            let (mut leaving, mut copies) = (Vec::new(), BTreeMap::<String, Vec<Raw>>::new());
            for Item { tag, readings, mut raw } in items {
                let letter = self.letter(home, &mut raw, &mut twins).filter(|letter| filter.matches(letter));
                match &letter {
                    Some(_) if action == Action::Purge => leaving.push(tag),
                    Some(letter) if action == Action::Redrive => {
                        let key = letter.body.envelope().and_then(|envelope| envelope.key());
                        let queue = home.queue_name(key.and_then(|key| lane_of(key, home.lanes)));
                        copies.entry(queue).or_default().push(raw.copy(History::default(), self.largest_frame));
                        leaving.push(tag);
                    }
                    _ if dead.lenient && readings >= REWRITE_AFTER_LOOKS => {
                        copies.entry(dead.name.clone()).or_default().push(raw.rewritten());
                        leaving.push(tag);
                    }
                    _ => {}
                }
                letter.into_iter().for_each(&mut *each);
            }
            for (queue, raws) in copies {
                self.store_in_existing(&queue, raws).await?;
            }
            shelf.remove(leaving).await?;
        }
        shelf.close().await;
        Ok(())
    }

    /// `None` if it is that of another subscriber, with which the queue is shared.
    fn letter(&self, home: &Home, raw: &mut Raw, twins: &mut HashMap<u64, u32>) -> Option<DeadLetter> {
        let epitaph = raw.epitaph();
        if epitaph.owner.is_some_and(|owner| owner != home.name) {
            return None;
        }
        let id = epitaph.id.unwrap_or_else(|| {
            let fingerprint = raw.fingerprint();
            let twin = twins.entry(fingerprint).and_modify(|twin| *twin += 1).or_default();
            // Begins like the UUIDs of the others, so that all sort by time.
            let millis = epitaph.at.as_millisecond();
            format!("{:08x}-{:04x}-{fingerprint:016x}-{twin}", millis >> 16, millis & 0xffff)
        });
        Some(DeadLetter {
            handle: handle_of(home, &id),
            topic: home.topic.clone(),
            subscriber: home.subscriber.clone(),
            body: self.decode(raw, epitaph.plain_type.as_ref().map(|identity| (&home.topic, identity))),
            reason: epitaph.reason,
            history: raw.history(),
            at: epitaph.at,
        })
    }
}

fn handle_of(home: &Home, id: &str) -> String {
    format!("{}/{}/{id}", home.topic, home.subscriber)
}
