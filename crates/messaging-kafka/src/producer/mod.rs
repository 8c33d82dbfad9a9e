//! Writes records, and never stores one ahead of an earlier one of its partition that may be sent again.
//!
//! librdkafka's own timeout fails messages one by one, and lets later ones through. So it is off: when time runs out,
//! everything unconfirmed is purged at once and the client is replaced. A refused batch ends the client in the same
//! way. A refusal hits every record of the batch, so these are then sent one to a request, to find the guilty one.

mod session;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use messaging_core::ErrorKind;
use messaging_ports::{Fault, Receipt};
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;

use self::session::Session;
use crate::SCHEME;
use crate::clients::{Clients, Packing};
use crate::faults::{failed, is_denied, is_missing, mendable};
use crate::record::Draft;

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
            Some(session) if !session.is_retired() => Ok(session.clone()),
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
