//! One consumer of one queue.

mod ledger;
mod seat;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use messaging_core::ErrorKind;
use messaging_ports::{Budget, Delivery, Fault, Inbound, Outcome, QueueSpec, async_trait};
use tokio::sync::Mutex;
use tokio::time::Instant;

pub(crate) use self::seat::{Pulse, Seat};
use crate::hub::Hub;
use crate::lanes::RETRY;
use crate::store::{Member, Mode, Result, mendable};
use crate::tables::members;
use crate::tables::queues::QueueName;
use crate::tables::settle::{Settled, Settlement};
use crate::transport::Running;

pub(crate) struct Consumer {
    running: Arc<Running>,
    spec: QueueSpec,
    seat: Arc<Seat>,
    /// A settlement that is not known to be written, and is repeated as it is until it is. The lock also keeps claims
    /// and settlements apart, so that each sees what the last one did.
    unwritten: Mutex<Option<Settlement>>,
    has_left: AtomicBool,
}

impl Consumer {
    pub(crate) async fn open(running: Arc<Running>, spec: &QueueSpec) -> Result<Self> {
        let seat = Arc::new(Seat::new(QueueName::of(spec), spec.lease));
        if !running.hub.seat(&seat) {
            return Err(members::duplicate(spec));
        }
        // From here on, dropping it gives the seat up.
        let consumer = Self { running, spec: spec.clone(), seat, unwritten: Mutex::default(), has_left: false.into() };
        consumer.seat.joined(members::join(consumer.hub(), spec, true).await?);
        consumer.running.start_upkeep();
        consumer.hub().poll_within(spec.lease / 2);
        Ok(consumer)
    }

    fn hub(&self) -> &Hub {
        &self.running.hub
    }

    async fn claim(&self, budget: Budget) -> Result<Vec<Delivery>> {
        let mut unwritten = self.unwritten.lock().await;
        self.write(&mut unwritten).await?;
        if self.has_given_back() {
            self.flush(&mut unwritten).await?;
        }
        let member = self.sure_member().await?;
        let began = Instant::now();
        let (claim, newcomer) = self.seat.begin_claim(member, Budget { messages: budget.messages.max(1), ..budget });
        let Some(claimed) = self.hub().store.claim(&claim).await? else {
            self.seat.lose(member);
            return Ok(Vec::new());
        };
        let has_company = claimed.standing.members > 1;
        if claimed.rows.iter().any(|(span, _)| span.lane == RETRY) {
            // To learn when the next retry is due.
            self.hub().poll_within(Duration::ZERO);
        }
        let deliveries = self.seat.end_claim(member, began, claimed);
        // The others learn which lanes to give up when they next claim.
        if newcomer
            && has_company
            && let Ok(mut session) = self.hub().store.session(Mode::Read).await
        {
            self.hub().announce(&mut session, &self.seat.name.topic).await;
        }
        Ok(deliveries)
    }

    /// Whether a verdict gives a message back, which a claim must not overtake.
    fn has_given_back(&self) -> bool {
        let verdicts = self.seat.verdicts.take();
        let any = verdicts.iter().any(|verdict| verdict.outcome == Outcome::Release);
        self.seat.verdicts.put_back(verdicts);
        any
    }

    /// Its row, made anew if it was lost, with nothing in its name that it does not know of.
    async fn sure_member(&self) -> Result<Member> {
        self.seat.check_open()?;
        if let Some(member) = self.seat.member() {
            let Some((token, known)) = self.seat.begin_reconciling() else { return Ok(member) };
            let reconciled = members::reconcile(self.hub(), &self.seat.name.topic, member, token, &known).await;
            if reconciled.inspect_err(|_| self.seat.doubt())? {
                return Ok(member);
            }
            self.seat.lose(member);
        }
        let member = members::join(self.hub(), &self.spec, false).await?;
        self.seat.joined(member);
        Ok(member)
    }

    async fn flush(&self, unwritten: &mut Option<Settlement>) -> Result<()> {
        self.write(unwritten).await?;
        *unwritten = self.seat.settlement();
        self.write(unwritten).await
    }

    async fn write(&self, unwritten: &mut Option<Settlement>) -> Result<()> {
        let Some(settlement) = unwritten else { return Ok(()) };
        match settlement.write(self.hub(), &self.seat.name.topic).await? {
            Settled::ConsumerGone => self.seat.lose(settlement.member),
            Settled::Found(found) if found < settlement.tokens.len() => self.seat.doubt(),
            Settled::Found(_) => {}
        }
        match settlement.retries.iter().map(|retry| retry.delay).min() {
            Some(Duration::ZERO) => self.seat.wake(),
            Some(delay) => self.hub().poll_within(delay),
            None => {}
        }
        *unwritten = None;
        Ok(())
    }

    fn closed(&self) -> Fault {
        Fault::permanent(ErrorKind::Stopped, format!("this consumer of {} is closed", self.spec.queue))
    }
}

#[async_trait]
impl Inbound for Consumer {
    async fn wait(&self) {
        self.seat.woken().await;
    }

    async fn fetch(&self, budget: Budget) -> Result<Vec<Delivery>> {
        self.claim(budget).await.map_err(mendable).inspect_err(|_| self.seat.wake())
    }

    async fn settle(&self) -> Result<()> {
        let mut unwritten = self.unwritten.lock().await;
        self.seat.check_open()?;
        self.flush(&mut unwritten).await.map_err(mendable)
    }

    async fn renew(&self) -> Result<()> {
        self.seat.check_open()?;
        let Some(member) = self.seat.member() else { return Ok(()) };
        if self.hub().options.poll_interval <= self.spec.lease / 4 && self.seat.defer_renewal() {
            return Ok(());
        }
        let began = Instant::now();
        let renewed = members::renew(&*self.hub().store, &[member.id]).await;
        if renewed.map_err(mendable).inspect_err(|_| self.seat.failed_to_renew())?.is_empty() {
            self.seat.lose(member);
        } else {
            self.seat.renewed(began);
            // A consumer that is too busy to claim must still learn which lanes to give up.
            self.hub().poll_within(self.spec.lease / 4);
        }
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        let mut unwritten = self.unwritten.lock().await;
        if self.has_left.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.seat.check_open()?;
        self.flush(&mut unwritten).await.map_err(mendable)?;
        if let Some(member) = self.seat.member() {
            members::leave(self.hub(), &self.seat.name, member).await.map_err(mendable)?;
        }
        self.has_left.store(true, Ordering::Relaxed);
        self.seat.shut(self.closed());
        Ok(())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.seat.shut(self.closed());
    }
}
