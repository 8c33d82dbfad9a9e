//! The list of subscribers. AMQP cannot list queues, so whoever creates one writes it down for operators' tools.

use std::collections::HashSet;
use std::mem;

use messaging_core::{Subscriber, Topic};
use messaging_ports::Fault;
use serde::{Deserialize, Serialize};

use crate::layout::Home;
use crate::session::Session;

/// Something that exists, or once did.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    /// A topic's queue for its first subscriber.
    Held(Topic),
    Home(Home),
    /// A subscriber's retry queue, by its step.
    Retries(Topic, Subscriber, u64),
}

/// Every entry once, sorted.
pub(crate) struct Catalog(Vec<Entry>);

impl Catalog {
    pub(crate) fn homes(&self) -> impl Iterator<Item = &Home> {
        self.0.iter().filter_map(|entry| if let Entry::Home(home) = entry { Some(home) } else { None })
    }

    pub(crate) fn held(&self) -> impl Iterator<Item = &Topic> {
        self.0.iter().filter_map(|entry| if let Entry::Held(topic) = entry { Some(topic) } else { None })
    }

    pub(crate) fn retry_steps(&self, home: &Home) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(move |entry| match entry {
            Entry::Retries(topic, subscriber, step) if (topic, subscriber) == (&home.topic, &home.subscriber) => {
                Some(*step)
            }
            _ => None,
        })
    }
}

impl Session {
    /// Writes an entry now, or as soon as possible: an alarm must not keep consumers from starting.
    pub(crate) async fn list(&self, entry: Entry) {
        if let Err(fault) = self.write_entries(std::slice::from_ref(&entry)).await {
            tracing::warn!(%fault, "a queue is not in the catalog yet");
            let mut unlisted = self.unlisted.lock();
            if !fault.is_permanent() && !unlisted.contains(&entry) {
                unlisted.push(entry);
            }
        }
    }

    pub(crate) async fn list_pending(&self) {
        let mut pending = mem::take(&mut *self.unlisted.lock());
        if !pending.is_empty() && self.write_entries(&pending).await.is_err_and(|fault| !fault.is_permanent()) {
            self.unlisted.lock().append(&mut pending);
        }
    }

    async fn write_entries(&self, entries: &[Entry]) -> Result<(), Fault> {
        let catalog = self.layout.catalog();
        if !self.provide_once(&catalog).await? {
            return Ok(());
        }
        self.append(&catalog, entries).await?;
        if self.is_due_for_merging(&catalog).await {
            self.catalog().await?;
        }
        Ok(())
    }

    pub(crate) async fn catalog(&self) -> Result<Catalog, Fault> {
        self.read_journal(&self.layout.catalog(), false, distinct).await.map(Catalog)
    }

    pub(crate) async fn unlist(&self, topic: &Topic, subscriber: &Subscriber) -> Result<(), Fault> {
        let others = |mut entries: Vec<Entry>| {
            entries.retain(|entry| match entry {
                Entry::Held(_) => true,
                Entry::Home(home) => (&home.topic, &home.subscriber) != (topic, subscriber),
                Entry::Retries(of_topic, of_subscriber, _) => (of_topic, of_subscriber) != (topic, subscriber),
            });
            distinct(entries)
        };
        self.read_journal(&self.layout.catalog(), true, others).await.map(drop)
    }
}

/// A subscriber that was attached elsewhere since has its latest home.
fn distinct(mut entries: Vec<Entry>) -> Vec<Entry> {
    let mut named = HashSet::new();
    entries.reverse();
    entries.retain(|entry| if let Entry::Home(home) = entry { named.insert(home.name.clone()) } else { true });
    entries.sort();
    entries.dedup();
    entries
}
