//! Small shared records, kept in a queue: each message holds some as lines of JSON. Anybody appends, and a reader
//! merges them now and then.

use lapin::BasicProperties;
use messaging_ports::Fault;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::layout::Blueprint;
use crate::session::Session;
use crate::shelf::Shelf;
use crate::wire::{PERSISTENT, Raw};

const MERGE_ABOVE_MESSAGES: usize = 64;
/// Each reading adds to the queue's log, which cannot be cut while an old message stays.
const MERGE_ABOVE_READINGS: u32 = 1000;

impl Session {
    pub(crate) async fn append<T: Serialize>(&self, journal: &Blueprint, records: &[T]) -> Result<(), Fault> {
        let lines: String = records.iter().flat_map(serde_json::to_string).map(|line| line + "\n").collect();
        let properties =
            BasicProperties::default().with_delivery_mode(PERSISTENT).with_content_type("application/jsonl".into());
        self.store(journal, vec![Raw { properties, body: lines.into() }]).await
    }

    /// Reads all records and passes them through `merge`. With `rewrite`, its result is sure to replace them.
    pub(crate) async fn read_journal<T: Serialize + DeserializeOwned>(
        &self,
        journal: &Blueprint,
        rewrite: bool,
        merge: impl FnOnce(Vec<T>) -> Vec<T>,
    ) -> Result<Vec<T>, Fault> {
        let Some(mut shelf) = Shelf::open(self, &journal.name).await? else { return Ok(Vec::new()) };
        let (mut records, mut tags, mut readings) = (Vec::new(), Vec::new(), 0);
        while let Some(messages) = shelf.next().await? {
            for message in messages {
                let read: Result<Vec<T>, _> =
                    serde_json::Deserializer::from_slice(&message.raw.body).into_iter().collect();
                // What a later release wrote is left as it is.
                if let Ok(mut read) = read {
                    records.append(&mut read);
                    tags.push(message.tag);
                    readings = readings.max(message.readings);
                }
            }
        }
        let records = merge(records);
        let mut rewritten = Ok(());
        if rewrite || tags.len() > MERGE_ABOVE_MESSAGES || readings > MERGE_ABOVE_READINGS {
            rewritten = self.append(journal, &records).await;
            if rewritten.is_ok() {
                rewritten = shelf.remove(tags).await;
            }
        }
        shelf.close().await;
        if rewrite { rewritten.map(|()| records) } else { Ok(records) }
    }

    /// Whether a writer should read the journal, so that it stays short even if nobody else does.
    pub(crate) async fn is_due_for_merging(&self, journal: &Blueprint) -> bool {
        let long = |ready| usize::try_from(ready).is_ok_and(|ready| ready > MERGE_ABOVE_MESSAGES);
        matches!(self.depth(&journal.name).await, Ok(Some(depth)) if long(depth.ready))
    }
}
