//! Publishing, sending and replying.

use std::time::Instant;

use messaging_core::{Destination, ErrorKind};
use messaging_ports::{Fault, Outgoing, Receipt};

use crate::cluster::{Cluster, Purpose};
use crate::faults::{invalid, mendable, permanent};
use crate::producer::Drafter;
use crate::record::Draft;
use crate::{names, wire};

impl Cluster {
    pub(crate) async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        if batch.is_empty() {
            return Vec::new();
        }
        let (topic, partitions) = match self.route(to).await {
            Ok(Some(route)) => route,
            Ok(None) => return vec![Ok(()); batch.len()],
            Err(fault) => return vec![Err(fault); batch.len()],
        };
        let spread = self.traffic.spread(&topic, batch.len(), partitions, Instant::now());
        let draft = |index: usize| {
            let mut draft = self.draft(&batch[index], to)?;
            if let Destination::Reply(instance) = to {
                draft.add_header(wire::REPLY_FOR, Some(instance.as_str().as_bytes()));
                draft.partition = Some(names::reply_partition(instance, partitions));
            } else if draft.key.is_none() {
                draft.partition = spread.as_ref().map(|spread| spread.partition(index));
            }
            Ok(draft)
        };
        let mut receipts = self.producer.send(&topic, batch.len(), &draft).await;
        if receipts.iter().any(|receipt| receipt.as_ref().is_err_and(|fault| !fault.is_permanent())) {
            // The topic may have been deleted since we saw it.
            self.forget(&topic);
            if matches!(to, Destination::Queue(..))
                && let Some(gone) = self.route(to).await.err().filter(Fault::is_permanent)
            {
                receipts.iter_mut().filter(|receipt| receipt.is_err()).for_each(|receipt| *receipt = Err(gone.clone()));
            }
        }
        receipts
    }

    /// Writes records of the transport's own.
    pub(crate) async fn store_all<'a>(&self, topic: &str, count: usize, draft: &Drafter<'a>) -> Receipt {
        if count == 0 {
            return Ok(());
        }
        self.check()?;
        self.producer.send(topic, count, draft).await.into_iter().collect()
    }

    /// The Kafka topic and its number of partitions, or `None` if nobody can be listening.
    async fn route(&self, to: &Destination) -> Result<Option<(String, i32)>, Fault> {
        self.check()?;
        let options = &self.clients.options;
        match to {
            Destination::Topic(topic) => {
                self.check_not_dead(topic.as_str())?;
                let partitions = self.ensure(topic.as_str(), Purpose::Events).await.map_err(mendable)?;
                Ok(Some((topic.to_string(), partitions)))
            }
            Destination::Queue(topic, subscriber) => {
                let name = names::direct(topic, subscriber);
                let partitions = self.partitions(&name).await.map_err(mendable)?.ok_or_else(|| {
                    let text = format!("topic {topic} has no subscriber {subscriber}; start it once, or create it");
                    Fault::permanent(ErrorKind::NoSuchQueue, text)
                })?;
                Ok(Some((name, partitions)))
            }
            Destination::Reply(_) => {
                let partitions = self.partitions(&options.reply_topic).await.map_err(mendable)?;
                Ok(partitions.map(|count| (options.reply_topic.clone(), count)))
            }
            Destination::Dead(..) => {
                Err(Fault::permanent(ErrorKind::Unsupported, format!("nothing can be sent to {to}")))
            }
        }
    }

    pub(crate) fn check_not_dead(&self, topic: &str) -> Result<(), Fault> {
        if topic.ends_with(&self.clients.options.dead_letter_suffix) {
            return Err(permanent(invalid(format!(
                "topic {topic} ends with `dead_letter_suffix`; rename one of them"
            ))));
        }
        Ok(())
    }

    fn draft<'a>(&self, message: &'a Outgoing, to: &Destination) -> Result<Draft<'a>, Fault> {
        if message.due.is_some() {
            let text = format!("Kafka cannot delay a message for {to}; schedule it through an outbox");
            return Err(Fault::permanent(ErrorKind::Unsupported, text));
        }
        let options = &self.clients.options;
        message.envelope.check_limits(wire::largest_message(options)).map_err(permanent)?;
        let draft = self.wire.encode(&message.envelope).map_err(permanent)?;
        let (size, limit) = (draft.size(), options.max_message_bytes);
        if size > limit {
            let text = format!("a message for {to} takes {size} bytes on Kafka, and `max_message_bytes` is {limit}");
            return Err(Fault::permanent(ErrorKind::TooLarge, text));
        }
        Ok(draft)
    }
}
