use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use messaging_core::{Destination, ErrorKind};
use messaging_ports::{Budget, Delivery, Fault, Hold, Inbound, Verdicts, async_trait};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::ShelfTransport;
use crate::queue::{Holder, Rows};

/// How often to look for retries that are due and leases that have ended.
const POLL: Duration = Duration::from_millis(100);

pub(crate) struct Consumer {
    transport: ShelfTransport,
    address: Destination,
    id: u64,
    lease: Duration,
    verdicts: Verdicts,
    wake: Arc<Notify>,
    closed: AtomicBool,
}

impl Consumer {
    pub(crate) fn join(transport: ShelfTransport, address: Destination, lease: Duration) -> Result<Self, Fault> {
        let id = transport.store()?.queue(&address)?.next_serial();
        let (verdicts, wake, closed) = <(Verdicts, Arc<Notify>, AtomicBool)>::default();
        wake.notify_one();
        Ok(Self { transport, address, id, lease, verdicts, wake, closed })
    }

    /// Extends this consumer's term, or begins a new one if it was evicted.
    fn extend(&self, queue: &mut Rows) -> Result<Hold, Fault> {
        if self.closed.load(Ordering::Acquire) {
            return Err(Fault::permanent(ErrorKind::Stopped, format!("this consumer of {} is closed", self.address)));
        }
        let expires = Instant::now() + self.lease;
        let new_term = || Holder { hold: self.verdicts.hold(), expires, wake: self.wake.clone() };
        let holder = queue.holders.entry(self.id).or_insert_with(new_term);
        holder.expires = expires;
        Ok(holder.hold.clone())
    }
}

#[async_trait]
impl Inbound for Consumer {
    async fn wait(&self) {
        // `notify_one` leaves a permit, so nothing is missed between two waits.
        let _ = timeout(POLL, self.wake.notified()).await;
    }

    async fn fetch(&self, budget: Budget) -> Result<Vec<Delivery>, Fault> {
        let mut store = self.transport.store()?;
        let queue = store.queue(&self.address)?;
        let hold = self.extend(queue)?;
        let deliveries = queue.lend(self.id, &hold, budget);
        if !deliveries.is_empty() {
            // There may be more.
            self.wake.notify_one();
        }
        Ok(deliveries)
    }

    async fn settle(&self) -> Result<(), Fault> {
        let mut store = self.transport.store()?;
        let queue = store.queue(&self.address)?;
        self.verdicts.take().into_iter().for_each(|verdict| queue.apply(verdict));
        queue.wake_all();
        Ok(())
    }

    async fn renew(&self) -> Result<(), Fault> {
        self.extend(self.transport.store()?.queue(&self.address)?).map(drop)
    }

    async fn close(&self) -> Result<(), Fault> {
        self.settle().await?;
        self.closed.store(true, Ordering::Release);
        let mut store = self.transport.store()?;
        store.queue(&self.address)?.evict(self.id, 0);
        if matches!(self.address, Destination::Reply(_)) {
            store.queues.remove(&self.address);
        }
        Ok(())
    }
}
