//! One librdkafka producer, and the answers to what it was given.

use std::sync::Arc;
use std::time::Duration;

use messaging_ports::Fault;
use parking_lot::{Mutex, RwLock};
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Fate;
use crate::background::{Background, blocking};
use crate::clients::{Clients, Packing};
use crate::faults::code_of;
use crate::health::Health;
use crate::record::Draft;

const PURGE_WITHIN: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    producer: Background<ThreadedProducer<Confirms>>,
    /// Read-locked while a batch is queued, so that a purge takes all of the batch or none.
    retired: RwLock<bool>,
}

impl Session {
    pub(super) async fn open(clients: &Arc<Clients>, packing: Packing) -> Result<Arc<Self>, Fault> {
        let clients = clients.clone();
        blocking(move || {
            let producer = clients.create(&clients.producer_config(packing), Confirms(clients.health.clone()))?;
            Ok(Arc::new(Self { producer, retired: RwLock::new(false) }))
        })
        .await
    }

    pub(super) fn is_retired(&self) -> bool {
        *self.retired.read()
    }

    pub(crate) fn client(&self) -> &Client<Confirms> {
        self.producer.client()
    }

    pub(super) async fn attempt<'a>(
        self: &Arc<Self>,
        topic: &str,
        drafts: impl ExactSizeIterator<Item = Result<Draft<'a>, Fault>>,
        limit: Duration,
    ) -> Vec<Fate> {
        let batch = Arc::new(Batch::new(drafts.len()));
        self.enqueue(topic, drafts, &batch);
        if !batch.answered_unless_silent_for(limit).await {
            self.client().context().0.suspect();
            self.retire().await;
            let _ = timeout(PURGE_WITHIN, batch.answered()).await;
        }
        std::mem::take(&mut batch.answers.lock().fates)
    }

    fn enqueue<'a>(&self, topic: &str, drafts: impl Iterator<Item = Result<Draft<'a>, Fault>>, batch: &Arc<Batch>) {
        let retired = self.retired.read();
        let mut halt = retired.then_some(Fate::Failed(Code::PurgeQueue));
        for (index, draft) in drafts.enumerate() {
            let fate = match (draft, &halt) {
                (Err(fault), _) => Fate::Unsent(Box::new(fault)),
                (Ok(_), Some(halt)) => halt.clone(),
                (Ok(draft), None) => match self.enqueue_one(topic, draft, Box::new((batch.clone(), index))) {
                    Ok(()) => continue,
                    Err(code @ Code::MessageSizeTooLarge) => Fate::Failed(code),
                    Err(Code::QueueFull) => {
                        let fault = Fault::full(format!("too many messages for Kafka topic {topic} are unconfirmed"));
                        halt.insert(Fate::Unsent(Box::new(fault))).clone()
                    }
                    Err(code) => halt.insert(Fate::Failed(code)).clone(),
                },
            };
            batch.answer(index, fate);
        }
    }

    fn enqueue_one(&self, topic: &str, draft: Draft<'_>, delivery_opaque: Ticket) -> Result<(), Code> {
        let Draft { partition, key, value, headers, .. } = draft;
        let payload = value.as_deref();
        let record = BaseRecord { topic, partition, key, payload, headers, timestamp: None, delivery_opaque };
        self.producer.send(record).map_err(|(error, _)| code_of(&error))
    }

    pub(super) async fn retire(self: &Arc<Self>) {
        let session = self.clone();
        let purge = blocking(move || {
            *session.retired.write() = true;
            session.producer.purge(PurgeConfig::default().queue().inflight());
            Ok(())
        });
        let _ = timeout(PURGE_WITHIN, purge).await;
    }
}

type Ticket = Box<(Arc<Batch>, usize)>;

pub(crate) struct Batch {
    answers: Mutex<Answers>,
    complete: Notify,
}

struct Answers {
    fates: Vec<Fate>,
    missing: usize,
}

impl Batch {
    fn new(count: usize) -> Self {
        let answers = Answers { fates: vec![Fate::Unanswered; count], missing: count };
        Self { answers: Mutex::new(answers), complete: Notify::new() }
    }

    fn answer(&self, index: usize, fate: Fate) {
        let mut answers = self.answers.lock();
        let Some(slot) = answers.fates.get_mut(index) else { return };
        *slot = fate;
        answers.missing -= 1;
        if answers.missing == 0 {
            drop(answers);
            self.complete.notify_one();
        }
    }

    /// A large batch on a slow link may take longer, or it would never get through.
    async fn answered_unless_silent_for(&self, limit: Duration) -> bool {
        loop {
            let missing = self.answers.lock().missing;
            if timeout(limit, self.answered()).await.is_ok() {
                return true;
            } else if self.answers.lock().missing == missing {
                return false;
            }
        }
    }

    async fn answered(&self) {
        while self.answers.lock().missing > 0 {
            self.complete.notified().await;
        }
    }
}

pub(crate) struct Confirms(Health);

impl ClientContext for Confirms {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.0.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Confirms {
    type DeliveryOpaque = Ticket;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Ticket) {
        let (batch, index) = *ticket;
        batch.answer(index, result.as_ref().map_or_else(|(error, _)| Fate::Failed(code_of(error)), |_| Fate::Stored));
    }
}
