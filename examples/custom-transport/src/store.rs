use std::collections::HashMap;

use messaging_core::{Destination, Envelope, ErrorKind, Topic};
use messaging_ports::{Fault, Queue, QueueSpec, Receipt, Start};

use crate::queue::Rows;
use crate::unsupported;

/// Every queue, by the address that reaches it alone.
#[derive(Debug, Default)]
pub(crate) struct Store {
    pub(crate) queues: HashMap<Destination, Rows>,
    kept_for_first_subscriber: HashMap<Topic, Vec<Envelope>>,
}

impl Store {
    pub(crate) fn put(&mut self, to: &Destination, envelope: &Envelope) -> Receipt {
        match (to, self.queues.get_mut(to)) {
            (_, Some(queue)) => queue.push(envelope.clone()),
            (Destination::Topic(topic), _) => self.publish(topic, envelope),
            (Destination::Reply(_), None) => {}
            (Destination::Queue(..), None) => return Err(missing(to)),
            (Destination::Dead(..), _) => return Err(unsupported("send to dead letters")),
        }
        Ok(())
    }

    fn publish(&mut self, topic: &Topic, envelope: &Envelope) {
        let mut queues = self.queues.iter_mut().filter(|(address, _)| address.topic() == Some(topic)).peekable();
        if queues.peek().is_none() {
            self.kept_for_first_subscriber.entry(topic.clone()).or_default().push(envelope.clone());
        }
        queues.for_each(|(_, queue)| queue.push(envelope.clone()));
    }

    /// Creates a queue if it is missing. What cannot be honoured is refused, never ignored.
    pub(crate) fn create(&mut self, spec: &QueueSpec) -> Result<Destination, Fault> {
        let address = match (&spec.queue, spec.start, &spec.attach) {
            (.., Some(_)) => return Err(unsupported("attach to a broker's own names")),
            (Queue::Broadcast(..), ..) => return Err(unsupported("broadcast")),
            (Queue::Shared(topic, name), Start::Default | Start::Now, _) => {
                Destination::Queue(topic.clone(), name.clone())
            }
            (Queue::Shared(..), ..) => return Err(unsupported("start in the past")),
            (Queue::Replies, ..) => Destination::Reply(spec.instance.clone()),
        };
        let kept = address.topic().and_then(|topic| self.kept_for_first_subscriber.remove(topic));
        let queue = self.queues.entry(address.clone()).or_default();
        kept.filter(|_| spec.start == Start::Default).into_iter().flatten().for_each(|envelope| queue.push(envelope));
        Ok(address)
    }

    pub(crate) fn queue(&mut self, address: &Destination) -> Result<&mut Rows, Fault> {
        self.queues.get_mut(address).ok_or_else(|| missing(address))
    }
}

fn missing(address: &Destination) -> Fault {
    Fault::permanent(ErrorKind::NoSuchQueue, format!("there is no {address}; start its subscriber first"))
}
