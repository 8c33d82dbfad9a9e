use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use messaging_core::ErrorKind;
use messaging_ports::{Budget, Delivery, Fault, Inbound, Queue, QueueSpec, Verdicts, async_trait};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::broker::Seat;
use crate::queue::{Parting, Prospect};
use crate::transport::Connection;

pub(crate) struct Consumer {
    connection: Arc<Connection>,
    name: Queue,
    seat: Seat,
    verdicts: Verdicts,
    changed: Arc<Notify>,
    has_waited: AtomicBool,
}

impl Consumer {
    pub(crate) fn open(connection: &Arc<Connection>, spec: &QueueSpec) -> Result<Self, Fault> {
        let verdicts = Verdicts::default();
        let mut state = connection.lock()?;
        let seat = state.join(spec, connection.id, &verdicts)?;
        let changed = state.queues[seat.queue].changed.clone();
        let (connection, name) = (connection.clone(), spec.queue.clone());
        Ok(Self { connection, name, seat, verdicts, changed, has_waited: AtomicBool::new(false) })
    }

    fn prospect(&self) -> Prospect {
        let mut state = self.connection.broker.lock();
        let next_due = state.agenda.next_due();
        match state.seated(self.seat).map(|queue| queue.prospect(self.seat.holder, Instant::now())) {
            Some(Prospect::Sleep(until)) => Prospect::Sleep(until.into_iter().chain(next_due).min()),
            // Without a seat, the fetch has a fault to report.
            Some(Prospect::Fetch) | None => Prospect::Fetch,
        }
    }

    fn leave(&self, parting: Parting) {
        self.connection.broker.lock().leave(self.seat, parting);
        self.connection.broker.room.notify_waiters();
    }

    fn finished(&self) -> Fault {
        let problem = format!("this consumer of {} is closed, or its queue was removed; open it again", self.name);
        Fault::permanent(ErrorKind::NoSuchQueue, problem)
    }
}

#[async_trait]
impl Inbound for Consumer {
    async fn wait(&self) {
        if !self.has_waited.swap(true, Ordering::Relaxed) {
            return;
        }
        loop {
            let changed = self.changed.notified();
            match self.prospect() {
                Prospect::Fetch => return,
                Prospect::Sleep(Some(until)) => drop(timeout_at(until, changed).await),
                Prospect::Sleep(None) => changed.await,
            }
        }
    }

    async fn fetch(&self, budget: Budget) -> Result<Vec<Delivery>, Fault> {
        let broker = &self.connection.broker;
        let now = Instant::now();
        let mut state = self.connection.lock()?;
        let queue = state.seated(self.seat).ok_or_else(|| self.finished())?;
        let was_full = queue.is_full(broker.options.queue_bound());
        let deliveries = queue.fetch(self.seat.holder, budget, now);
        drop(state);
        if was_full {
            broker.room.notify_waiters();
        }
        Ok(deliveries)
    }

    async fn settle(&self) -> Result<(), Fault> {
        self.connection.check()?;
        let verdicts = self.verdicts.take();
        if verdicts.is_empty() {
            return Ok(());
        }
        let mut spent = Vec::with_capacity(verdicts.len());
        let state = &mut *self.connection.lock()?;
        if let Some(queue) = state.queues.get_mut(self.seat.queue) {
            queue.settle(self.seat.holder, verdicts, &mut state.serial, &mut spent);
        }
        Ok(())
    }

    async fn renew(&self) -> Result<(), Fault> {
        let mut state = self.connection.lock()?;
        state.seated(self.seat).ok_or_else(|| self.finished())?.renew(self.seat.holder, Instant::now());
        Ok(())
    }

    async fn close(&self) -> Result<(), Fault> {
        self.settle().await?;
        self.leave(Parting::Orderly);
        Ok(())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.leave(Parting::Crash);
    }
}
