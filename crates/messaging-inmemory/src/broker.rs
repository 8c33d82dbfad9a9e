use std::collections::BTreeMap;

use messaging_core::{Destination, ErrorKind, InstanceId, Subscriber, Timestamp, Topic};
use messaging_ports::{Fault, Queue, QueueSpec, Start, Verdicts};
use parking_lot::{Mutex, MutexGuard};
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::InMemoryOptions;
use crate::agenda::Agenda;
use crate::holder::{Holder, HolderId};
use crate::log::Log;
use crate::queue::{Parting, QueueState};

/// What all connections share.
#[derive(Debug)]
pub(crate) struct Broker {
    pub(crate) options: InMemoryOptions,
    /// Wakes the sends that found no room.
    pub(crate) room: Notify,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) topics: BTreeMap<Topic, TopicState>,
    pub(crate) replies: BTreeMap<InstanceId, usize>,
    pub(crate) queues: Slab<QueueState>,
    pub(crate) agenda: Agenda,
    /// The last number given to a connection, a holder or a dead letter.
    pub(crate) serial: u64,
}

#[derive(Debug, Default)]
pub(crate) struct TopicState {
    /// All of its queues, shared or broadcast.
    pub(crate) queues: Vec<usize>,
    pub(crate) subscribers: BTreeMap<Subscriber, usize>,
    pub(crate) log: Log,
    pub(crate) warned_of_overflow: bool,
}

/// Finds a consumer. A queue's number is reused but a holder's is not, so an old seat finds nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seat {
    pub(crate) queue: usize,
    pub(crate) holder: HolderId,
}

impl Broker {
    pub(crate) fn new(options: InMemoryOptions) -> Self {
        Self { options, room: Notify::new(), state: Mutex::default() }
    }

    /// Locks the state, with the scheduled messages that have fallen due moved to their queues.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        while let Some((to, envelope)) = state.agenda.pop_due() {
            if let Ok(mut route) = state.route(&to, &self.options) {
                route.deliver(&envelope, Timestamp::now());
                route.wake();
            }
            self.room.notify_waiters();
        }
        state
    }
}

impl State {
    pub(crate) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn seated(&mut self, seat: Seat) -> Option<&mut QueueState> {
        self.queues.get_mut(seat.queue).filter(|queue| queue.holders.iter().any(|holder| holder.id == seat.holder))
    }

    pub(crate) fn shared_queue(&self, topic: &Topic, subscriber: &Subscriber) -> Option<usize> {
        self.topics.get(topic)?.subscribers.get(subscriber).copied()
    }

    pub(crate) fn join(&mut self, spec: &QueueSpec, connection: u64, verdicts: &Verdicts) -> Result<Seat, Fault> {
        if spec.attach.is_some() {
            return Err(unsupported(spec, "it has no broker names to attach to"));
        }
        let queue = match &spec.queue {
            Queue::Shared(topic, subscriber) => match self.shared_queue(topic, subscriber) {
                Some(queue) => queue,
                None => self.create_shared(spec, topic, subscriber)?,
            },
            Queue::Broadcast(..) | Queue::Replies => self.create_private(spec)?,
        };
        let holder = self.next_serial();
        self.queues[queue].holders.push(Holder::new(holder, connection, spec.lease, verdicts.clone()));
        self.queues[queue].renew(holder, Instant::now());
        Ok(Seat { queue, holder })
    }

    pub(crate) fn leave(&mut self, seat: Seat, parting: Parting) {
        let Some(queue) = self.seated(seat) else { return };
        queue.leave(seat.holder, parting);
        if queue.shared_name().is_none() {
            self.remove(seat.queue);
        }
    }

    pub(crate) fn disconnect(&mut self, connection: u64) {
        let mut seats = Vec::new();
        for (queue, state) in &self.queues {
            let holders = state.holders.iter().filter(|holder| holder.connection == connection);
            seats.extend(holders.map(|holder| Seat { queue, holder: holder.id }));
        }
        seats.into_iter().for_each(|seat| self.leave(seat, Parting::Orderly));
    }

    pub(crate) fn remove(&mut self, number: usize) {
        let Some(queue) = self.queues.try_remove(number) else { return };
        match &queue.name {
            Queue::Shared(topic, _) | Queue::Broadcast(topic, _) => {
                let topic = self.topics.entry(topic.clone()).or_default();
                topic.queues.retain(|other| *other != number);
                topic.subscribers.retain(|_, other| *other != number);
            }
            Queue::Replies => drop(self.replies.remove(&queue.instance)),
        }
        if let Some((topic, subscriber)) = queue.shared_name() {
            self.agenda.forget(&Destination::Queue(topic.clone(), subscriber.clone()));
        }
        queue.dissolve();
    }

    fn create_shared(&mut self, spec: &QueueSpec, topic: &Topic, subscriber: &Subscriber) -> Result<usize, Fault> {
        let topic = self.topics.entry(topic.clone()).or_default();
        let inherited =
            topic.log.subscribe(spec.start).ok_or_else(|| unsupported(spec, "it does not know that start"))?;
        let mut queue = QueueState::new(spec.queue.clone(), spec.instance.clone());
        inherited.into_iter().for_each(|(at, envelope)| queue.push(envelope, at));
        let number = self.queues.insert(queue);
        topic.queues.push(number);
        topic.subscribers.insert(subscriber.clone(), number);
        Ok(number)
    }

    fn create_private(&mut self, spec: &QueueSpec) -> Result<usize, Fault> {
        if !matches!(spec.start, Start::Default | Start::Now) {
            return Err(unsupported(spec, "only a shared queue can start in the past"));
        }
        let twin = self.queues.iter().find(|(_, queue)| queue.name == spec.queue && queue.instance == spec.instance);
        match twin {
            Some((number, queue)) if queue.is_abandoned(Instant::now()) => self.remove(number),
            Some(_) => {
                let problem =
                    format!("instance {} already has {} open; give each its own id", spec.instance, spec.queue);
                return Err(Fault::permanent(ErrorKind::DuplicateRegistration, problem));
            }
            None => {}
        }
        let number = self.queues.insert(QueueState::new(spec.queue.clone(), spec.instance.clone()));
        match &spec.queue {
            Queue::Broadcast(topic, _) => self.topics.entry(topic.clone()).or_default().queues.push(number),
            _ => drop(self.replies.insert(spec.instance.clone(), number)),
        }
        Ok(number)
    }
}

fn unsupported(spec: &QueueSpec, why: &str) -> Fault {
    Fault::permanent(ErrorKind::Unsupported, format!("the in-memory transport cannot open {}: {why}", spec.queue))
}
