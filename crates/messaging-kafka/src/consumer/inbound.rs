//! The calls of the runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use messaging_core::{ErrorKind, Timestamp};
use messaging_ports::{Budget, Delivery, Fault, Inbound, QueueSpec, async_trait};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::desk::Applied;
use super::lane::Round;
use super::member::Member;
use super::plan::{Kind, Plan};
use super::shared::{Scope, Shared};
use super::upkeep;
use crate::SCHEME;
use crate::background::blocking;
use crate::cluster::Cluster;
use crate::faults::permanent;
use crate::wire::Decoder;

/// A fetch decodes on the caller's thread. This many take about 2 ms, and are handled while the next are decoded.
const LARGEST_FETCH: usize = 1024;
/// A message is kept until its verdict is applied, so those that are handled while a settlement waits pile up.
const LENT_WHILE_SETTLING: usize = 32 << 20;

pub(crate) struct KafkaInbound {
    shared: Arc<Shared>,
    decoder: Decoder,
    /// Whether the last fetch left messages behind.
    backlog: AtomicBool,
    left: Mutex<Option<oneshot::Receiver<Result<(), Fault>>>>,
}

impl KafkaInbound {
    pub(crate) async fn open(cluster: Arc<Cluster>, spec: &QueueSpec) -> Result<Self, Fault> {
        let (plan, newcomer) = Plan::prepare(&cluster, spec).await?;
        let decoder = cluster.wire.decoder(&plan.source.name, spec.plain_type.as_ref()).map_err(permanent)?;
        let shared = Arc::new(Shared::new(cluster, plan));
        let inbound = Self { shared: shared.clone(), decoder, backlog: AtomicBool::new(false), left: Mutex::default() };
        let left = blocking(move || Member::start(newcomer, shared)).await?;
        *inbound.left.lock() = Some(left);
        inbound.shared.work.notify_one();
        tokio::spawn(upkeep::run(inbound.shared.clone()));
        Ok(inbound)
    }

    fn check_open(&self) -> Result<(), Fault> {
        if self.shared.cluster.clients.stopped.is_cancelled() {
            Err(Fault::stopped(SCHEME))
        } else if self.shared.leaving.is_cancelled() {
            Err(Fault::permanent(ErrorKind::Stopped, "this Kafka consumer is closed; open another"))
        } else {
            Ok(())
        }
    }

    /// Why there is nothing to fetch, if something is wrong.
    fn check_lanes(&self) -> Result<(), Fault> {
        self.shared.cluster.check()?;
        let desk = self.shared.desk.lock();
        let Some((place, lane, error)) =
            desk.lanes.iter().find_map(|(place, lane)| Some((place, lane, lane.damage.as_ref()?)))
        else {
            return Ok(());
        };
        let (topic, partition, offset) = (self.shared.plan.topic(*place), place.partition, lane.cursor.next());
        Err(Fault::transient(format!(
            "Kafka topic {topic} cannot be read past offset {offset} of partition {partition}: {error}; \
             if it is compressed with zstd, build with the `zstd` feature"
        )))
    }

    /// If this fails, the commit follows in the background.
    async fn try_to_commit(&self) {
        if self.shared.plan.shared_queue().is_some() {
            let _ = timeout(self.shared.plan.lease / 3, self.shared.commit(Scope::Changed)).await;
        }
    }
}

#[async_trait]
impl Inbound for KafkaInbound {
    async fn wait(&self) {
        let until = |due: Timestamp| Duration::try_from(due.duration_since(Timestamp::now())).unwrap_or_default();
        let due = self.shared.desk.lock().next_due().map_or(Duration::MAX, until);
        let _ = timeout(due.min(self.shared.plan.lease / 3), self.shared.work.notified()).await;
    }

    async fn fetch(&self, budget: Budget) -> Result<Vec<Delivery>, Fault> {
        self.check_open()?;
        let Shared { plan, desk, verdicts, work, heard, trouble, .. } = &*self.shared;
        if heard.lock().replace(Instant::now()).is_none() {
            self.shared.bell.ring();
        }
        let passing = trouble.lock().take_if(|fault| !fault.is_permanent());
        if let Some(fault) = passing.or_else(|| trouble.lock().clone()) {
            work.notify_one();
            return Err(fault);
        }
        let replies_for = match &plan.kind {
            Kind::Private { replies_for, .. } => replies_for.as_ref(),
            Kind::Shared(_) => None,
        };
        if self.backlog.load(Ordering::Relaxed) {
            // The handlers that the last fetch woke are queued behind this task, and would not start while it fetches.
            yield_now().await;
        }
        let budget = Budget { messages: budget.messages.min(LARGEST_FETCH), ..budget };
        let lent = desk.lock().lend(budget, &self.decoder, Round { now: Timestamp::now(), replies_for, verdicts });
        self.backlog.store(lent.left_some, Ordering::Relaxed);
        lent.errors.iter().for_each(|error| self.shared.consider(error));
        if lent.left_some {
            work.notify_one();
        }
        if lent.deliveries.is_empty() {
            self.check_lanes()?;
        } else if lent.commit_first {
            self.try_to_commit().await;
        }
        Ok(lent.deliveries)
    }

    async fn settle(&self) -> Result<(), Fault> {
        let verdicts = self.shared.verdicts.take();
        if verdicts.is_empty() {
            return Ok(());
        }
        if self.shared.cluster.clients.stopped.is_cancelled() {
            return Err(Fault::stopped(SCHEME));
        }
        let queue = self.shared.plan.shared_queue();
        let Applied { retries, deaths, came_back, commit_now } =
            self.shared.desk.lock().apply(verdicts, queue.is_some(), Timestamp::now());
        if came_back {
            self.shared.work.notify_one();
        }
        let mut outcome = Ok(());
        if let Some(queue) = queue.filter(|_| commit_now) {
            self.shared.desk.lock().allowance = Some(LENT_WHILE_SETTLING);
            outcome = self.shared.copy(queue, retries, deaths).await;
            self.try_to_commit().await;
            self.shared.desk.lock().allowance = None;
            self.shared.work.notify_one();
        }
        self.shared.progress.notify_one();
        outcome
    }

    async fn renew(&self) -> Result<(), Fault> {
        self.check_open()?;
        if let Some(heard) = &mut *self.shared.heard.lock() {
            *heard = Instant::now();
        }
        self.shared.progress.notify_one();
        Ok(())
    }

    async fn close(&self) -> Result<(), Fault> {
        let settled = self.settle().await;
        self.shared.desk.lock().take_back_all();
        self.shared.leave();
        let Some(left) = self.left.lock().take() else { return settled };
        let clients = &self.shared.cluster.clients;
        clients.health.check()?;
        let committed = timeout(clients.options.timeout, left).await.ok().and_then(Result::ok).unwrap_or_else(|| {
            Err(Fault::in_doubt(format!(
                "Kafka did not confirm in time that group {} was left",
                self.shared.plan.group
            )))
        });
        settled.and(committed)
    }
}

impl Drop for KafkaInbound {
    fn drop(&mut self) {
        self.shared.leave();
    }
}
