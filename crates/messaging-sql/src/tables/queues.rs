//! Creating and removing queues.
//!
//! A *keeper* is a queue without a subscriber, which collects a topic's messages until the first subscriber takes it
//! over. A broadcast or reply queue has an `instance`. A removed queue loses its `topic` at once, and its rows later.

use messaging_ports::{Queue, QueueSpec, Start};

use super::append::reply_topic;
use crate::store::Value::{Int, Ints, Text};
use crate::store::{Mode, Result, Session, Store};

const SWEEP_ROWS: i64 = 2000;

/// A queue's unique key.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) struct QueueName {
    pub(crate) topic: String,
    pub(crate) subscriber: String,
    pub(crate) instance: String,
}

impl QueueName {
    pub(crate) fn of(spec: &QueueSpec) -> Self {
        let instance = spec.instance.to_string();
        match &spec.queue {
            Queue::Shared(topic, subscriber) => Self::shared(topic.as_str(), subscriber.as_str()),
            Queue::Broadcast(topic, subscriber) => {
                Self { instance, ..Self::shared(topic.as_str(), subscriber.as_str()) }
            }
            Queue::Replies => Self { topic: reply_topic(&spec.instance), subscriber: String::new(), instance },
        }
    }

    pub(crate) fn shared(topic: &str, subscriber: &str) -> Self {
        Self { topic: topic.to_owned(), subscriber: subscriber.to_owned(), instance: String::new() }
    }

    /// Whether it lives and dies with its one consumer.
    pub(crate) fn is_temporary(&self) -> bool {
        !self.instance.is_empty()
    }

    pub(crate) async fn find(&self, session: &mut Session<'_>) -> Result<Option<i64>> {
        let find = "SELECT id FROM {p}queues WHERE topic = $1 AND subscriber = $2 AND instance = $3";
        session.int(find, &[Text(&self.topic), Text(&self.subscriber), Text(&self.instance)]).await
    }

    /// Needs the topic's exclusive lock.
    pub(crate) async fn create(&self, session: &mut Session<'_>, start: Start) -> Result<i64> {
        if self.is_temporary() {
            return self.insert(session).await;
        }
        register_topic(session, &self.topic).await?;
        if let Some(keeper) = Self::shared(&self.topic, "").find(session).await? {
            if start == Start::Default {
                let adopt = "UPDATE {p}queues SET subscriber = $1 WHERE id = $2";
                session.query(adopt, &[Text(&self.subscriber), Int(keeper)]).await?;
                return Ok(keeper);
            }
            retire(session, keeper).await?;
        }
        let queue = self.insert(session).await?;
        let since = match start {
            Start::Oldest => i64::MIN,
            Start::At(time) => time.as_microsecond(),
            _ => return Ok(queue),
        };
        let backfill = "INSERT INTO {p}deliveries (segment, queue, messages, lane, weight, largest, stored) \
                        SELECT id, $1, messages, lane, weight, largest, stored FROM {p}segments \
                        WHERE topic = $2 AND stored >= $3";
        session.be_patient();
        session.query(backfill, &[Int(queue), Text(&self.topic), Int(since)]).await?;
        Ok(queue)
    }

    async fn insert(&self, session: &mut Session<'_>) -> Result<i64> {
        let insert = "INSERT INTO {p}queues (topic, subscriber, instance) VALUES ($1, $2, $3) RETURNING id";
        let id = session.int(insert, &[Text(&self.topic), Text(&self.subscriber), Text(&self.instance)]).await?;
        Ok(id.unwrap_or_default())
    }
}

pub(crate) async fn create_keeper(session: &mut Session<'_>, topic: &str) -> Result<()> {
    register_topic(session, topic).await?;
    let insert = "INSERT INTO {p}queues (topic, subscriber, instance) VALUES ($1, '', '') ON CONFLICT DO NOTHING";
    session.query(insert, &[Text(topic)]).await.map(drop)
}

async fn register_topic(session: &mut Session<'_>, topic: &str) -> Result<()> {
    session.query("INSERT INTO {p}topics (name) VALUES ($1) ON CONFLICT DO NOTHING", &[Text(topic)]).await.map(drop)
}

/// Takes a queue out of use, with its consumers. Needs the topic's exclusive lock.
pub(crate) async fn retire(session: &mut Session<'_>, queue: i64) -> Result<()> {
    session.query("DELETE FROM {p}consumers WHERE queue = $1", &[Int(queue)]).await?;
    session.query("UPDATE {p}queues SET topic = NULL WHERE id = $1", &[Int(queue)]).await.map(drop)
}

/// Deletes the rows of retired queues, a batch at a time.
pub(crate) async fn sweep_retired(store: &dyn Store) -> Result<()> {
    let retired = store.session(Mode::Read).await?.ints("SELECT id FROM {p}queues WHERE topic IS NULL", &[]).await?;
    for queue in retired {
        loop {
            let mut session = store.session(Mode::Lax).await?;
            let finished = sweep_batch(&mut session, queue).await?;
            session.commit().await?;
            if finished {
                break;
            }
        }
    }
    Ok(())
}

async fn sweep_batch(session: &mut Session<'_>, queue: i64) -> Result<bool> {
    session.lock_exclusive("*retired").await?;
    let batch = [Int(queue), Int(SWEEP_ROWS)];
    for find in [
        "SELECT segment FROM {p}deliveries WHERE queue = $1 AND holder = 0 ORDER BY lane, due LIMIT $2",
        "SELECT segment FROM {p}deliveries WHERE queue = $1 AND holder <> 0 ORDER BY lane, holder LIMIT $2",
    ] {
        let segments = session.ints(find, &batch).await?;
        if !segments.is_empty() {
            let delete = "DELETE FROM {p}deliveries WHERE segment = ANY($1) AND queue = $2";
            return session.query(delete, &[Ints(&segments), Int(queue)]).await.map(|_| false);
        }
    }
    let letters = session.ints("SELECT id FROM {p}dead_letters WHERE queue = $1 LIMIT $2", &batch).await?;
    if !letters.is_empty() {
        return session.query("DELETE FROM {p}dead_letters WHERE id = ANY($1)", &[Ints(&letters)]).await.map(|_| false);
    }
    // A redrive may have turned a dead letter into a delivery row between the looks above.
    let delete = "DELETE FROM {p}queues WHERE id = $1 AND (SELECT 1 FROM {p}deliveries \
                  WHERE queue = $1 AND holder = 0 ORDER BY lane, due LIMIT 1) IS NULL";
    session.query(delete, &[Int(queue)]).await.map(|_| true)
}
