//! Writes records, and never stores one ahead of an earlier one of its partition that may be sent again.
//!
//! librdkafka's own timeout fails messages one by one, and lets later ones through. So it is off: when time runs out,
//! everything unconfirmed is purged at once and the client is replaced. A refused batch ends the client in the same
//! way. A refusal hits every record of the batch, so these are then sent one to a request, to find the guilty one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use messaging_core::ErrorKind;
use messaging_ports::{Fault, Receipt};
use parking_lot::{Mutex, RwLock};
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::SCHEME;
use crate::background::{Background, blocking};
use crate::clients::{Clients, Packing};
use crate::faults::{code_of, failed, is_denied, is_missing, mendable};
use crate::health::Health;
use crate::record::Draft;

const PURGE_WITHIN: Duration = Duration::from_secs(1);

/// Makes the record with this index. It may be asked more than once.
pub(crate) type Drafter<'a> = dyn Fn(usize) -> Result<Draft<'a>, Fault> + Sync + 'a;

pub(crate) struct Producer {
    clients: Arc<Clients>,
    shared: tokio::sync::Mutex<Option<Arc<Session>>>,
    /// Topics that refused their last write. The next gets a client of its own, which it may well end too.
    refusing: Mutex<HashSet<String>>,
}

impl Producer {
    pub(crate) fn new(clients: Arc<Clients>) -> Self {
        Self { clients, shared: tokio::sync::Mutex::default(), refusing: Mutex::default() }
    }

    /// The client that sends share.
    pub(crate) async fn session(&self) -> Result<Arc<Session>, Fault> {
        let mut shared = self.shared.lock().await;
        if self.clients.stopped.is_cancelled() {
            return Err(Fault::stopped(SCHEME));
        }
        match &*shared {
            Some(session) if !*session.retired.read() => Ok(session.clone()),
            _ => Ok(shared.insert(Session::open(&self.clients, Packing::Batches).await?).clone()),
        }
    }

    /// Sends that are under way keep the client until they end.
    pub(crate) async fn close(&self) {
        self.shared.lock().await.take();
    }

    pub(crate) async fn send<'a>(&self, topic: &str, count: usize, draft: &Drafter<'a>) -> Vec<Receipt> {
        let apart = self.refusing.lock().contains(topic);
        let session = if apart { Session::open(&self.clients, Packing::Batches).await } else { self.session().await };
        let session = match session {
            Ok(session) => session,
            Err(fault) => return vec![Err(mendable(fault)); count],
        };
        let mut fates = session.attempt(topic, (0..count).map(draft), self.clients.options.timeout).await;
        if fates.iter().any(|fate| matches!(fate, Fate::Failed(_))) && session.client().fatal_error().is_some() {
            session.retire().await;
            if fates.iter().any(Fate::is_refusal) {
                self.refusing.lock().insert(topic.to_owned());
                self.find_the_refused(topic, &mut fates, draft).await;
            }
        } else if apart && fates.iter().any(|fate| matches!(fate, Fate::Stored)) {
            self.refusing.lock().remove(topic);
        }
        fates.into_iter().map(|fate| fate.receipt(topic)).collect()
    }

    /// Sends the failed records of a refused batch again. This client leaves gaps, so it gets one of a key at a time.
    async fn find_the_refused<'a>(&self, topic: &str, fates: &mut [Fate], draft: &Drafter<'a>) {
        let (mut waves, mut next_wave) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (index, fate) in fates.iter_mut().enumerate() {
            if matches!(fate, Fate::Failed(_)) && !fate.concerns_the_topic() {
                *fate = Fate::Unanswered;
                let key = draft(index).ok().and_then(|draft| draft.key);
                let wave = key.map_or(0, |key| *next_wave.entry(key).and_modify(|wave| *wave += 1).or_insert(0));
                waves.resize_with(waves.len().max(wave + 1), Vec::new);
                waves[wave].push(index);
            }
        }
        if fates.iter().any(Fate::concerns_the_topic) {
            return;
        }
        let Ok(session) = Session::open(&self.clients, Packing::Singly).await else { return };
        for wave in waves {
            let found = session.attempt(topic, wave.iter().copied().map(draft), self.clients.options.timeout).await;
            let settled = found.iter().all(|fate| fate.clone().receipt(topic).err().is_none_or(|f| f.is_permanent()));
            wave.into_iter().zip(found).for_each(|(index, fate)| fates[index] = fate);
            if !settled {
                return;
            }
        }
    }
}

#[derive(Clone)]
enum Fate {
    Unanswered,
    Stored,
    Failed(Code),
    Unsent(Box<Fault>),
}

impl Fate {
    /// Whether the broker turned down this record's batch, and not another that shared its client.
    fn is_refusal(&self) -> bool {
        matches!(self, Self::Failed(code) if !matches!(code, Code::PurgeQueue | Code::PurgeInflight | Code::Fatal))
    }

    fn concerns_the_topic(&self) -> bool {
        matches!(self, Self::Failed(code) if is_denied(*code) || is_missing(*code))
    }

    fn receipt(self, topic: &str) -> Receipt {
        let refused = |kind, code| Fault::permanent(kind, format!("Kafka topic {topic} refused a message: {code}"));
        Err(match self {
            Self::Stored => return Ok(()),
            Self::Unsent(fault) => *fault,
            Self::Failed(code @ (Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)) => {
                refused(ErrorKind::TooLarge, code)
            }
            Self::Failed(code @ (Code::InvalidRecord | Code::InvalidTimestamp)) => refused(ErrorKind::Refused, code),
            Self::Failed(code) if is_denied(code) || is_missing(code) => {
                failed(&format!("write to Kafka topic {topic}"), code)
            }
            Self::Unanswered | Self::Failed(Code::PurgeQueue | Code::PurgeInflight) => {
                Fault::in_doubt(format!("Kafka did not confirm a message for topic {topic}"))
            }
            Self::Failed(code) => Fault::in_doubt(format!("Kafka did not confirm a message for topic {topic}: {code}")),
        })
    }
}

/// One librdkafka producer.
pub(crate) struct Session {
    producer: Background<ThreadedProducer<Confirms>>,
    /// Read-locked while a batch is queued, so that a purge takes all of the batch or none.
    retired: RwLock<bool>,
}

impl Session {
    async fn open(clients: &Arc<Clients>, packing: Packing) -> Result<Arc<Self>, Fault> {
        let clients = clients.clone();
        blocking(move || {
            let producer = clients.create(&clients.producer_config(packing), Confirms(clients.health.clone()))?;
            Ok(Arc::new(Self { producer, retired: RwLock::new(false) }))
        })
        .await
    }

    pub(crate) fn client(&self) -> &Client<Confirms> {
        self.producer.client()
    }

    async fn attempt<'a>(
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

    async fn retire(self: &Arc<Self>) {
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
