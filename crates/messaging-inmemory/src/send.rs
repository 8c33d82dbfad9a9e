use std::slice;
use std::time::Duration;

use messaging_core::{Destination, Envelope, ErrorKind, Timestamp, Topic, limits};
use messaging_ports::{Due, Fault, Outbound, Outgoing, Receipt, async_trait};
use slab::Slab;
use tokio::time::{Instant, timeout_at};

use crate::agenda::Agenda;
use crate::broker::{State, TopicState};
use crate::log::Log;
use crate::queue::QueueState;
use crate::stored::{Load, later};
use crate::{InMemoryOptions, InMemoryTransport};

#[async_trait]
impl Outbound for InMemoryTransport {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        let mut receipts = Vec::with_capacity(batch.len());
        let ended = match self.store_what_fits(to, batch, &mut receipts) {
            // Boxed, so that the future of the common case stays small.
            Ok(Some(_)) => Box::pin(self.store_as_room_comes(to, batch, &mut receipts)).await,
            stored => stored.map(drop),
        };
        if let Err(fault) = ended {
            receipts.resize(batch.len(), Err(fault));
        }
        receipts
    }
}

impl InMemoryTransport {
    /// Stores the messages that have no receipt yet. If some are left over, it returns the fault that says why.
    fn store_what_fits(
        &self,
        to: &Destination,
        batch: &[Outgoing],
        receipts: &mut Vec<Receipt>,
    ) -> Result<Option<Fault>, Fault> {
        let rest = batch.get(receipts.len()..).unwrap_or_default();
        if rest.is_empty() {
            return Ok(None);
        }
        let now = Timestamp::now();
        let mut state = self.connection.lock()?;
        let mut route = state.route(to, &self.connection.broker.options)?;
        let full = route.store(rest, now, receipts).err();
        route.wake();
        Ok(full)
    }

    async fn store_as_room_comes(
        &self,
        to: &Destination,
        batch: &[Outgoing],
        receipts: &mut Vec<Receipt>,
    ) -> Result<(), Fault> {
        let broker = &self.connection.broker;
        let patience = || later(Instant::now(), broker.options.send_timeout);
        let mut deadline = patience();
        loop {
            let room = broker.room.notified();
            broker.lock().remove_abandoned();
            let before = receipts.len();
            let Some(full) = self.store_what_fits(to, batch, receipts)? else { return Ok(()) };
            if receipts.len() > before {
                deadline = patience();
            } else if Instant::now() >= deadline {
                return Err(full);
            }
            // Nobody else may be there to notice that a scheduled message has made room by falling due.
            let next_due = broker.lock().agenda.next_due();
            let _ = timeout_at(next_due.map_or(deadline, |due| due.min(deadline)), room).await;
        }
    }
}

/// Everything that a message for one destination goes into.
pub(crate) struct Route<'a> {
    to: &'a Destination,
    targets: &'a [usize],
    record: Record<'a>,
    queues: &'a mut Slab<QueueState>,
    agenda: &'a mut Agenda,
    bound: Load,
}

enum Record<'a> {
    Nowhere,
    History(&'a mut Log, Load),
    ForFirstSubscriber { log: &'a mut Log, topic: &'a Topic, warned: &'a mut bool },
}

impl State {
    pub(crate) fn route<'a>(&'a mut self, to: &'a Destination, options: &InMemoryOptions) -> Result<Route<'a>, Fault> {
        let (targets, record) = match to {
            Destination::Topic(topic) => {
                if !self.topics.contains_key(topic) {
                    self.topics.insert(topic.clone(), TopicState::default());
                }
                self.topics.get_mut(topic).map_or((&[][..], Record::Nowhere), |state| {
                    let record = if state.subscribers.is_empty() {
                        Record::ForFirstSubscriber { log: &mut state.log, topic, warned: &mut state.warned_of_overflow }
                    } else {
                        Record::History(&mut state.log, options.history_bound())
                    };
                    (state.queues.as_slice(), record)
                })
            }
            Destination::Queue(topic, subscriber) => {
                let queue =
                    self.topics.get(topic).and_then(|topic| topic.subscribers.get(subscriber)).ok_or_else(|| {
                        let problem =
                            format!("{subscriber} has no queue on topic {topic}; start that subscriber first");
                        Fault::permanent(ErrorKind::NoSuchQueue, problem)
                    })?;
                (slice::from_ref(queue), Record::Nowhere)
            }
            Destination::Reply(instance) => {
                (self.replies.get(instance).map_or(&[][..], slice::from_ref), Record::Nowhere)
            }
            Destination::Dead(..) => {
                let problem = format!("cannot send to {to}: only a subscriber's verdict makes a dead letter");
                return Err(Fault::permanent(ErrorKind::Unsupported, problem));
            }
        };
        Ok(Route {
            to,
            targets,
            record,
            queues: &mut self.queues,
            agenda: &mut self.agenda,
            bound: options.queue_bound(),
        })
    }

    fn remove_abandoned(&mut self) {
        let now = Instant::now();
        let abandoned = self.queues.iter().filter(|(_, queue)| queue.is_abandoned(now)).map(|(number, _)| number);
        abandoned.collect::<Vec<_>>().into_iter().for_each(|number| self.remove(number));
    }
}

impl Route<'_> {
    pub(crate) fn deliver(&mut self, envelope: &Envelope, now: Timestamp) {
        for target in self.targets {
            self.queues[*target].push(envelope.clone(), now);
        }
        match &mut self.record {
            Record::Nowhere => {}
            Record::History(log, bound) => log.remember(envelope, now, *bound),
            Record::ForFirstSubscriber { log, topic, warned } => {
                if log.keep(envelope, now, self.bound) && self.targets.is_empty() && !std::mem::replace(*warned, true) {
                    tracing::warn!(%topic, "the topic has no subscriber and is at capacity; its oldest messages are dropped");
                }
            }
        }
    }

    pub(crate) fn wake(&mut self) {
        self.targets.iter().for_each(|target| self.queues[*target].wake());
    }

    /// Adds a receipt for each message, until there is no room.
    fn store(&mut self, batch: &[Outgoing], now: Timestamp, receipts: &mut Vec<Receipt>) -> Result<(), Fault> {
        // Read once, so that messages with the same due time stay in order.
        let mut clock = None;
        for Outgoing { envelope, due, .. } in batch {
            if envelope.size() > limits::MAX_MESSAGE_BYTES {
                receipts.push(Err(self.too_large(envelope)));
                continue;
            }
            self.check_room(envelope)?;
            match due.and_then(|due| delay(due, now)) {
                Some(delay) => self.schedule(envelope, later(*clock.get_or_insert_with(Instant::now), delay))?,
                None => self.deliver(envelope, now),
            }
            receipts.push(Ok(()));
        }
        Ok(())
    }

    fn check_room(&self, envelope: &Envelope) -> Result<(), Fault> {
        // A handler that had to wait for room in the queue that it drains would wait for ever.
        let bound = if envelope.causation_id().is_some() { self.bound.doubled() } else { self.bound };
        let full = self.targets.iter().map(|target| &self.queues[*target]).find(|queue| queue.is_full(bound));
        full.map_or(Ok(()), |queue| {
            let remedy =
                if queue.is_full_of_dead(bound) { "redrive or purge its dead letters" } else { "consume faster" };
            Err(Fault::full(format!("{} is full; {remedy}, or raise `capacity` and `capacity_bytes`", queue.name)))
        })
    }

    fn schedule(&mut self, envelope: &Envelope, due: Instant) -> Result<(), Fault> {
        if self.agenda.load.reaches(self.bound) {
            let to = self.to;
            return Err(Fault::full(format!("no room to schedule for {to}; raise `capacity` and `capacity_bytes`")));
        }
        if self.agenda.next_due().is_none_or(|next| due < next) {
            self.queues.iter_mut().for_each(|(_, queue)| queue.wake());
        }
        self.agenda.add(due, self.to, envelope);
        Ok(())
    }

    fn too_large(&self, envelope: &Envelope) -> Fault {
        let (size, limit) = (envelope.size(), limits::MAX_MESSAGE_BYTES);
        Fault::permanent(
            ErrorKind::TooLarge,
            format!("a message for {} has {size} bytes; the limit is {limit}", self.to),
        )
    }
}

/// How long until a message is due, unless it is already.
fn delay(due: Due, now: Timestamp) -> Option<Duration> {
    let delay = match due {
        Due::After(delay) => delay,
        Due::At(time) => time.duration_since(now).try_into().ok()?,
    };
    (!delay.is_zero()).then_some(delay)
}
