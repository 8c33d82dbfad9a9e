//! `Outbound::send`.

use std::collections::HashMap;

use lapin::types::ShortString;
use messaging_core::{Destination, Envelope, ErrorKind};
use messaging_ports::{Fault, FaultKind, Outgoing, Receipt};

use crate::layout::{in_lane, lane_of, short, topic_key};
use crate::publish::Answer;
use crate::session::Session;

/// An exchange, and how routing keys are made for it.
struct Route {
    exchange: String,
    keys: Keys,
}

enum Keys {
    Topic,
    /// By the subscriber's name.
    Lanes(String),
    Queue(String),
}

/// A message and its place in the batch.
type Placed<'a> = (usize, &'a Outgoing);

impl Session {
    pub(crate) async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        let route = match self.route(to).await {
            Ok(route) => route,
            Err(fault) => return vec![Err(mendable(fault)); batch.len()],
        };
        let mut receipts = vec![Ok(()); batch.len()];
        let mut halted: HashMap<&str, Fault> = HashMap::new();
        for mut wave in waves(batch) {
            wave.retain(|(place, message)| {
                let fault = message.envelope.key().and_then(|key| halted.get(key));
                fault.inspect(|&fault| receipts[*place] = Err(fault.clone())).is_none()
            });
            let mut unroutable = self.send_wave(&route, &wave, &mut receipts).await;
            if let (Destination::Topic(topic), false, true) = (to, unroutable.is_empty(), self.options().declare) {
                // Its last subscriber has gone, or somebody deleted a part of the topic.
                let restored = async { self.declare_topic(topic).await.and(self.declare_held(topic).await) };
                if restored.await.is_ok() {
                    unroutable = self.send_wave(&route, &unroutable, &mut receipts).await;
                }
            }
            for (place, _) in unroutable {
                receipts[place] = unrouted(to);
            }
            for (place, message) in wave {
                let (Some(key), Err(fault)) = (message.envelope.key(), &receipts[place]) else { continue };
                // A queue that is made between two waves must not get only the later messages of a key.
                if fault.error().kind() == ErrorKind::NoSuchQueue {
                    halted.insert(key, fault.clone());
                } else if !fault.is_permanent() {
                    halted.insert(key, Fault::transient(format!("an earlier message of its key to {to} has failed")));
                }
            }
        }
        receipts
    }

    async fn route(&self, to: &Destination) -> Result<Route, Fault> {
        match to {
            Destination::Topic(topic) => Ok(Route { exchange: self.ready_topic(topic).await?, keys: Keys::Topic }),
            Destination::Queue(topic, subscriber) => {
                let keys = Keys::Lanes(self.layout.subscriber(topic, subscriber));
                Ok(Route { exchange: self.ready_send_exchange().await?, keys })
            }
            Destination::Reply(instance) => {
                Ok(Route { exchange: String::new(), keys: Keys::Queue(self.layout.replies(instance)) })
            }
            Destination::Dead(..) => {
                Err(Fault::permanent(ErrorKind::Unsupported, format!("nothing can be sent to {to}")))
            }
        }
    }

    /// Fills in the receipts of those that fail, except for the unroutable ones, which it returns.
    async fn send_wave<'a>(&self, route: &Route, wave: &[Placed<'a>], receipts: &mut [Receipt]) -> Vec<Placed<'a>> {
        let (mut sent, mut parcels) = (Vec::with_capacity(wave.len()), Vec::with_capacity(wave.len()));
        for &(place, message) in wave {
            match message.due.map_or_else(|| self.encode(&message.envelope), |_| Err(no_schedule())) {
                Ok(raw) => {
                    sent.push((place, message));
                    parcels.push((self.routing_key(route, &message.envelope), raw));
                }
                Err(fault) => receipts[place] = Err(fault),
            }
        }
        if sent.is_empty() {
            return sent;
        }
        let mut unroutable = Vec::new();
        match self.publish(&route.exchange, parcels).await {
            Ok(answers) => {
                for (placed, answer) in sent.into_iter().zip(answers) {
                    match answer {
                        Answer::Stored => {}
                        Answer::Unroutable => unroutable.push(placed),
                        Answer::Unsure => receipts[placed.0] = Err(Answer::unsure(&route.exchange)),
                    }
                }
            }
            Err(fault) => sent.into_iter().for_each(|(place, _)| receipts[place] = Err(mendable(fault.clone()))),
        }
        unroutable
    }

    fn routing_key(&self, route: &Route, envelope: &Envelope) -> ShortString {
        let lane = envelope.key().and_then(|key| lane_of(key, self.layout.lanes));
        match &route.keys {
            Keys::Topic => short(&topic_key(lane)),
            Keys::Lanes(subscriber) => short(&in_lane(subscriber, lane)),
            Keys::Queue(name) => short(name),
        }
    }
}

/// Splits a batch so that each part has one message of a key at most. The broker can refuse one message and take the
/// next, as a queue at its length limit does, so a key's next message waits for the confirm of the one before.
fn waves(batch: &[Outgoing]) -> Vec<Vec<Placed<'_>>> {
    let mut waves = vec![Vec::with_capacity(batch.len())];
    let mut seen = HashMap::new();
    for (place, message) in batch.iter().enumerate() {
        let wave = message.envelope.key().map_or(0, |key| *seen.entry(key).and_modify(|wave| *wave += 1).or_insert(0));
        if wave == waves.len() {
            waves.push(Vec::new());
        }
        waves[wave].push((place, message));
    }
    waves
}

/// A missing permission or exchange is no fault of the message, which can be sent once an operator has mended it.
fn mendable(fault: Fault) -> Fault {
    match fault.error().kind() {
        ErrorKind::Refused | ErrorKind::InvalidConfiguration => Fault::new(FaultKind::Transient, fault.into()),
        _ => fault,
    }
}

fn unrouted(to: &Destination) -> Receipt {
    match to {
        Destination::Reply(_) => Ok(()),
        Destination::Queue(topic, subscriber) => Err(Fault::permanent(
            ErrorKind::NoSuchQueue,
            format!("subscriber {subscriber} of topic {topic} has no queue; start it, or create the subscriber"),
        )),
        _ => Err(Fault::transient(format!("RabbitMQ has no queue that takes messages for {to}"))),
    }
}

fn no_schedule() -> Fault {
    Fault::permanent(
        ErrorKind::Unsupported,
        "RabbitMQ cannot keep a message until it is due; schedule it in the outbox",
    )
}
