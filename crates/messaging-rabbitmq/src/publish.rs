//! Publishing with confirms.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::try_join_all;
use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use lapin::{Channel, Confirmation};
use messaging_ports::Fault;

use crate::call::{ACCESS_REFUSED, CallError, Called, NOT_FOUND, within};
use crate::layout::{Blueprint, short};
use crate::link::Link;
use crate::session::Session;
use crate::topology::missing;
use crate::wire::Raw;

/// How long a publish that meets an alarm waits for it to clear.
const ALARM_PATIENCE: Duration = Duration::from_secs(2);

/// The broker reads only a few hundred unconfirmed messages from a connection at a time, so batches this large would
/// wait for each other on one.
const BULK: usize = 100;

/// A message and its routing key.
pub(crate) type Parcel = (ShortString, Raw);

/// What the broker said of one message.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Answer {
    Stored,
    /// No queue took it.
    Unroutable,
    /// A queue refused it, or it cannot be told from one that came back. Other queues may have it.
    Unsure,
}

impl Answer {
    pub(crate) fn unsure(target: &str) -> Fault {
        Fault::in_doubt(format!("RabbitMQ did not confirm a message for `{target}`; a queue may be full or electing"))
    }
}

impl Session {
    /// Publishes all at once, and waits for every confirm.
    pub(crate) async fn publish(&self, exchange: &str, parcels: Vec<Parcel>) -> Result<Vec<Answer>, Fault> {
        self.no_alarm()?;
        let turn = (parcels.len() >= BULK).then(|| self.bulk_turn.try_lock());
        let (link, channel) = tokio::select! {
            biased;
            borrowed = self.borrow_to_publish(matches!(turn, Some(Err(_)))) => borrowed,
            error = self.lasting_alarm() => Err(error),
        }
        .map_err(|error| error.fault(format_args!("publish to `{exchange}`")))?;
        let answers = tokio::select! {
            biased;
            answers = within(self.options().timeout, confirmed(&channel, short(exchange), parcels)) => answers,
            error = self.lasting_alarm() => Err(error),
        };
        let answers = answers.map_err(|error| self.learn_from(exchange, &error))?;
        link.give_back(channel);
        Ok(answers)
    }

    /// A broker that allows no further connection is only slower.
    async fn borrow_to_publish(&self, crowded: bool) -> Called<(&Link, Channel)> {
        if crowded && let Ok(channel) = self.overflow.borrow().await {
            return Ok((&self.overflow, channel));
        }
        Ok((&self.publishing, self.publishing.borrow().await?))
    }

    async fn lasting_alarm(&self) -> CallError {
        loop {
            tokio::time::sleep(ALARM_PATIENCE).await;
            if self.no_alarm().is_err() {
                return CallError::new("the broker has a memory or disk alarm");
            }
        }
    }

    /// Readies the next try to go better.
    fn learn_from(&self, exchange: &str, error: &CallError) -> Fault {
        if error.is(ACCESS_REFUSED) {
            return error.fault(format_args!("publish to `{exchange}`"));
        }
        if error.is(NOT_FOUND) {
            self.declared.lock().clear();
        }
        if let Some(bytes) = error.text.split_once("max size ").and_then(|(_, bytes)| bytes.parse().ok()) {
            self.lower_largest_body(bytes);
        }
        Fault::in_doubt(format!("RabbitMQ did not confirm what was published to `{exchange}`: {}", error.text))
    }

    /// Puts messages in one queue, which is created if it is missing. On success the broker has confirmed them all.
    pub(crate) async fn store(&self, queue: &Blueprint, messages: Vec<Raw>) -> Result<(), Fault> {
        if !self.provide_once(queue).await? {
            return Err(missing("queue", &queue.name));
        }
        self.store_in_existing(&queue.name, messages).await
    }

    pub(crate) async fn store_in_existing(&self, queue: &str, messages: Vec<Raw>) -> Result<(), Fault> {
        let key = short(queue);
        let answers = self.publish("", messages.into_iter().map(|raw| (key.clone(), raw)).collect()).await?;
        let Some(answer) = answers.into_iter().find(|answer| *answer != Answer::Stored) else { return Ok(()) };
        self.declared.lock().remove(queue);
        Err(match answer {
            Answer::Unroutable => Fault::transient(format!("RabbitMQ queue `{queue}` has been deleted")),
            _ => Answer::unsure(queue),
        })
    }
}

async fn confirmed(channel: &Channel, exchange: ShortString, parcels: Vec<Parcel>) -> Called<Vec<Answer>> {
    let mandatory = BasicPublishOptions { mandatory: true, ..BasicPublishOptions::default() };
    let keys: Vec<_> = parcels.iter().map(|(key, _)| key.clone()).collect();
    // Each call waits for its socket write, so they run together.
    let confirms = try_join_all(parcels.into_iter().map(|(key, Raw { properties, body })| {
        let exchange = exchange.clone();
        async move { channel.basic_publish(exchange, key, mandatory, &body, properties).await }
    }));
    let mut answers = Vec::with_capacity(keys.len());
    let mut returned = HashMap::new();
    for confirm in confirms.await? {
        let confirmation: Confirmation = confirm.await?;
        answers.push(if confirmation.is_ack() { Answer::Stored } else { Answer::Unsure });
        if let Some(message) = confirmation.take_message() {
            *returned.entry(message.delivery.routing_key).or_insert(0) += 1;
        }
    }
    // The client hands a returned message to whichever confirm comes next, so only its routing key identifies it.
    for (key, count) in returned {
        let all = keys.iter().filter(|sent| **sent == key).count() == count;
        for (answer, _) in answers.iter_mut().zip(&keys).filter(|(_, sent)| **sent == key) {
            *answer = if all { Answer::Unroutable } else { Answer::Unsure };
        }
    }
    Ok(answers)
}
