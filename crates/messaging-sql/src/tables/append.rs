//! Adding segments, and delivery rows for them.

use messaging_core::{Destination, ErrorKind, InstanceId};
use messaging_ports::Fault;

use super::queues;
use crate::pack::Packed;
use crate::store::Value::{Blob, Ints, Table, Text};
use crate::store::{Mode, Result, Session};

/// The `topic` of segments that are no topic's history. They go once no queue needs them.
pub(crate) const NO_HISTORY: &str = "";

/// The queues that a destination means.
#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) topic: String,
    /// Empty for all of the topic's queues.
    pub(crate) subscriber: String,
    published: bool,
    /// A reply does not wait for the disk: replies are best effort, and a caller that gets none times out.
    pub(crate) mode: Mode,
}

impl Route {
    pub(crate) fn to(destination: &Destination) -> Result<Self> {
        let (topic, subscriber) = match destination {
            Destination::Topic(topic) => (topic.to_string(), String::new()),
            Destination::Queue(topic, subscriber) => (topic.to_string(), subscriber.to_string()),
            Destination::Reply(instance) => (reply_topic(instance), String::new()),
            Destination::Dead(..) => {
                let text = format!("nothing can be sent to {destination}; only a consumer makes dead letters");
                return Err(Fault::permanent(ErrorKind::Unsupported, text));
            }
        };
        let mode = if matches!(destination, Destination::Reply(_)) { Mode::Lax } else { Mode::Durable };
        Ok(Self { topic, subscriber, published: matches!(destination, Destination::Topic(_)), mode })
    }

    /// The `topic` of its segments.
    pub(crate) fn history(&self) -> &str {
        if self.published { &self.topic } else { NO_HISTORY }
    }

    /// The queues, which stay as they are until the transaction ends. A topic without a shared queue gets a keeper.
    pub(crate) async fn queues(&self, session: &mut Session<'_>) -> Result<Vec<i64>> {
        const FIND: &str = "SELECT id, instance FROM {p}queues \
                            WHERE topic = $1 AND ($2 = '' OR (subscriber = $2 AND instance = ''))";
        session.lock_shared(&self.topic).await?;
        let names = [Text(&self.topic), Text(&self.subscriber)];
        let mut found = session.query(FIND, &names).await?;
        if self.published && !found.iter().any(|row| row.text(1).is_ok_and(str::is_empty)) {
            queues::create_keeper(session, &self.topic).await?;
            found = session.query(FIND, &names).await?;
        }
        found.iter().map(|row| row.int(0)).collect()
    }
}

/// No real topic has a `/`.
pub(crate) fn reply_topic(instance: &InstanceId) -> String {
    format!("reply/{instance}")
}

/// Puts messages at the tail of `queues`.
pub(crate) async fn append(session: &mut Session<'_>, history: &str, queues: &[i64], packed: &Packed) -> Result<()> {
    if queues.is_empty() || packed.segments.is_empty() {
        return Ok(());
    }
    let segments = insert_segments(session, history, packed).await?;
    let deliver = "INSERT INTO {p}deliveries (segment, queue, messages, lane, weight, largest, stored) \
                   SELECT s.id, q.id, s.messages, s.lane, s.weight, s.largest, s.stored \
                   FROM {p}segments s, {p}queues q WHERE s.id = ANY($1) AND q.id = ANY($2)";
    session.query(deliver, &[Ints(&segments), Ints(queues)]).await.map(drop)
}

/// Returns their ids, in their order.
pub(crate) async fn insert_segments(session: &mut Session<'_>, history: &str, packed: &Packed) -> Result<Vec<i64>> {
    if packed.segments.is_empty() {
        return Ok(Vec::new());
    }
    let (insert, layout) = (segments_statement(session) + " RETURNING id", packed.layout());
    let mut ids = session.ints(&insert, &[Text(history), Table(layout.as_flattened(), 6), Blob(&packed.bytes)]).await?;
    ids.sort_unstable();
    Ok(ids)
}

/// Inserts segments, given their `topic`, their [layout](Packed::layout) and their bytes.
pub(crate) fn segments_statement(session: &Session<'_>) -> String {
    // SQLite may give NULL for a part of an empty blob.
    format!(
        "INSERT INTO {{p}}segments (stored, lane, messages, weight, largest, topic, body) \
         SELECT {{now}}, column1, column2, column3, column4, $1, \
             coalesce(substr($3, CAST(column5 AS INT), CAST(column6 AS INT)), $3) FROM ({}) v",
        session.table(2, 6)
    )
}
