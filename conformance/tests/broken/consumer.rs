use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use messaging_ports::{
    Budget, Delivery, Fault, Hold, HoldState, Inbound, Lease, Outcome, Verdict, Verdicts, async_trait,
};
use parking_lot::Mutex;

use crate::Flaw::{self, *};

static TAGS: AtomicU64 = AtomicU64::new(0);

/// The good transport's leases by the wrapper's tags, each with the hold that stands in for it.
pub(crate) type Loans = Arc<Mutex<BTreeMap<u64, (Lease, Hold)>>>;

/// Lends each message out again under a lease of its own, so that it can tamper with the verdict.
pub(crate) struct FlawedConsumer {
    flaw: Option<Flaw>,
    inner: Box<dyn Inbound>,
    verdicts: Verdicts,
    loans: Loans,
}

impl FlawedConsumer {
    pub(crate) fn new(flaw: Option<Flaw>, inner: Box<dyn Inbound>, loans: Loans) -> Self {
        Self { flaw, inner, verdicts: Verdicts::default(), loans }
    }

    fn lend(&self, Delivery { body, lease: real }: Delivery) -> Delivery {
        // A tag that names the row and not the delivery is how a stale verdict finds a live message.
        let tag = if self.flaw == Some(AcceptsAStaleLease) { 0 } else { TAGS.fetch_add(1, Ordering::Relaxed) };
        let hold = self.verdicts.hold();
        let lease = hold.lease(tag, real.history());
        if self.flaw == Some(AcksOnReceipt) {
            real.ack();
        } else {
            self.loans.lock().insert(tag, (real, hold));
        }
        Delivery { body, lease }
    }

    fn pass_verdicts_on(&self) {
        for Verdict { tag, outcome, history, .. } in self.verdicts.take() {
            let Some((mut real, hold)) = self.loans.lock().remove(&tag) else { continue };
            if (self.flaw, &outcome) == (Some(AcksAllBeforeIt), &Outcome::Ack) {
                self.loans.lock().extract_if(..tag, |_, _| true).for_each(|(_, (earlier, _))| earlier.ack());
            }
            match (self.flaw, outcome) {
                (Some(ForgetsAcks), Outcome::Ack) => real.release(),
                (Some(AcksWhatIsDropped), Outcome::Release) | (Some(DiscardsDeadLetters), Outcome::Dead(_)) => {
                    real.ack()
                }
                (Some(ReleaseSpendsAnAttempt), Outcome::Release) | (Some(RetriesAtOnce), Outcome::Retry(_)) => {
                    real.retry(Duration::ZERO);
                }
                (_, Outcome::Ack) => real.ack(),
                (_, Outcome::Release) => real.release(),
                (_, Outcome::Retry(delay)) => real.retry(delay),
                (_, Outcome::Dead(reason)) => real.dead_letter(*reason),
                (_, Outcome::Keep) => {
                    real.record(if self.flaw == Some(ForgetsRecordedHistory) { real.history() } else { history });
                    self.loans.lock().insert(tag, (real, hold));
                }
            }
        }
    }

    fn pass_losses_on(&self) {
        let loans = self.loans.lock();
        let lost = loans.values().filter(|(real, _)| real.state() == HoldState::Lost);
        lost.filter(|_| self.flaw != Some(HidesALostHold)).for_each(|(_, hold)| hold.lose());
    }
}

#[async_trait]
impl Inbound for FlawedConsumer {
    async fn wait(&self) {
        if self.flaw != Some(SpinsWhenIdle) {
            self.inner.wait().await;
        }
    }

    async fn fetch(&self, mut budget: Budget) -> Result<Vec<Delivery>, Fault> {
        match self.flaw {
            Some(OverfillsTheCount) => budget.messages += 1,
            Some(OverfillsTheBytes) => budget.bytes = usize::MAX,
            _ => {}
        }
        let deliveries = self.inner.fetch(budget).await?.into_iter().map(|delivery| self.lend(delivery)).collect();
        self.inner.settle().await?;
        Ok(deliveries)
    }

    async fn settle(&self) -> Result<(), Fault> {
        self.pass_verdicts_on();
        self.inner.settle().await
    }

    async fn renew(&self) -> Result<(), Fault> {
        self.pass_losses_on();
        if self.flaw == Some(NeverRenews) { Ok(()) } else { self.inner.renew().await }
    }

    async fn close(&self) -> Result<(), Fault> {
        self.settle().await?;
        if self.flaw == Some(ClosesByCrashing) {
            self.loans.lock().values().for_each(|(_, hold)| hold.lose());
            return Ok(());
        }
        self.inner.close().await?;
        self.pass_losses_on();
        Ok(())
    }
}
