use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use messaging_core::Envelope;
use messaging_ports::{Body, Budget, Delivery, Fault, Inbound, QueueSpec, Transport};
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::finding::{Checked, Stop, same, shown};
use crate::lab::{Lab, Settings};

/// How long to watch for something that must not come.
const QUIET: Duration = Duration::from_millis(300);

/// An [`Inbound`] that is driven as the runtime would: it waits before it fetches, and renews in the background.
pub(crate) struct Consumer {
    pub(crate) inbound: Arc<dyn Inbound>,
    settings: Settings,
    renewer: Option<(DropGuard, JoinHandle<()>)>,
}

impl Consumer {
    pub(crate) async fn open(transport: &dyn Transport, spec: &QueueSpec, settings: Settings) -> Result<Self, Fault> {
        let inbound: Arc<dyn Inbound> = settings.persist(async || transport.open(spec).await).await?.into();
        let silenced = CancellationToken::new();
        let renewing = tokio::spawn(renew(inbound.clone(), settings.lease / 4, silenced.clone()));
        Ok(Self { inbound, settings, renewer: Some((silenced.drop_guard(), renewing)) })
    }

    /// Stops renewing, as a paused process would.
    pub(crate) async fn fall_silent(&mut self) {
        if let Some((guard, renewing)) = self.renewer.take() {
            drop(guard);
            let _ = renewing.await;
        }
    }

    /// Vanishes without a verdict on `held`.
    pub(crate) async fn crash(mut self, held: impl Sized) {
        self.fall_silent().await;
        drop(self);
        // Otherwise a transport that settles in the background could see these leases being released.
        std::mem::forget(held);
    }

    pub(crate) async fn close(mut self) -> Checked {
        self.fall_silent().await;
        Ok(self.inbound.close().await?)
    }

    pub(crate) async fn settle(&self) -> Checked {
        Ok(self.settings.persist(async || self.inbound.settle().await).await?)
    }

    pub(crate) async fn fetch(&self, budget: Budget) -> Checked<Vec<Delivery>> {
        Ok(self.settings.persist(async || self.inbound.fetch(budget).await).await?)
    }

    /// The next fetch that finds something.
    pub(crate) async fn next(&self, budget: Budget, awaited: &str) -> Checked<Vec<Delivery>> {
        Ok(next_of(&[self], budget, awaited).await?.1)
    }

    /// Takes the next message, which must be `id`, and holds it.
    pub(crate) async fn hold(&self, id: &str) -> Checked<Delivery> {
        let mut held = self.hold_all(&[id]).await?;
        held.pop().ok_or_else(|| Stop::broken(format!("{id} is delivered"), "it was not"))
    }

    /// Takes exactly these messages, in any order, and holds them.
    pub(crate) async fn hold_all(&self, ids: &[impl AsRef<str>]) -> Checked<Vec<Delivery>> {
        let mut held = Vec::new();
        while held.len() < ids.len() {
            let awaited = still_missing(ids, &ids_of(&held));
            held.extend(self.next(up_to(ids.len() - held.len()), &awaited).await?);
        }
        same_set(ids_of(&held), ids)?;
        Ok(held)
    }

    /// Acknowledges exactly these messages as they come, in any order, and returns them.
    pub(crate) async fn finish(&self, ids: &[impl AsRef<str>]) -> Checked<Vec<Envelope>> {
        finish_among(&[self], ids).await
    }

    pub(crate) async fn finish_in_order(&self, ids: &[&str]) -> Checked {
        same("the order", self.finish(ids).await?.iter().map(Envelope::id).collect::<Vec<_>>(), ids)
    }

    pub(crate) async fn expect_nothing(&self) -> Checked {
        self.expect_nothing_for(QUIET).await
    }

    pub(crate) async fn expect_nothing_for(&self, span: Duration) -> Checked {
        let deadline = Instant::now() + span;
        while Instant::now() < deadline {
            let _ = timeout_at(deadline, self.inbound.wait()).await;
            same("the messages delivered", ids_of(&self.fetch(up_to(100)).await?), [""; 0])?;
            sleep(QUIET / 10).await;
        }
        Ok(())
    }

    /// Shows that the queue is empty. A marker goes through first, so that a slow start cannot pass for that.
    pub(crate) async fn expect_empty(&self, lab: &Lab) -> Checked {
        lab.publish(&["marker"]).await?;
        self.finish(&["marker"]).await?;
        self.expect_nothing().await
    }
}

async fn renew(inbound: Arc<dyn Inbound>, every: Duration, silenced: CancellationToken) {
    while silenced.run_until_cancelled(sleep(every)).await.is_some() {
        // A fault that matters shows in the next fetch.
        let _ = inbound.renew().await;
    }
}

/// The next fetch of any of `consumers` that finds something, and whose it was.
pub(crate) async fn next_of(consumers: &[&Consumer], budget: Budget, awaited: &str) -> Checked<(usize, Vec<Delivery>)> {
    let patience = consumers[0].settings.patience;
    let deadline = Instant::now() + patience;
    let mut turns: Vec<_> = (0..consumers.len()).collect();
    while Instant::now() < deadline {
        let waits = select_all(turns.iter().map(|turn| consumers[*turn].inbound.wait()));
        let Ok(woken) = timeout_at(deadline, waits).await.map(|((), woken, _)| turns[woken]) else { break };
        let deliveries = consumers[woken].fetch(budget).await?;
        if !deliveries.is_empty() {
            return Ok((woken, deliveries));
        }
        turns.rotate_left(1);
        yield_now().await;
    }
    Err(Stop::broken(format!("a wait and a fetch deliver {awaited}"), format!("nothing came for {patience:?}")))
}

/// Has `consumers` acknowledge exactly these messages between them, and returns them in the order they came.
pub(crate) async fn finish_among(consumers: &[&Consumer], ids: &[impl AsRef<str>]) -> Checked<Vec<Envelope>> {
    let (mut envelopes, mut seen, mut consumers) = (Vec::new(), Vec::new(), consumers.to_vec());
    while seen.len() < ids.len() {
        let budget = up_to((ids.len() - seen.len()).min(64));
        let (taker, deliveries) = next_of(&consumers, budget, &still_missing(ids, &seen)).await?;
        seen.extend(ids_of(&deliveries));
        for Delivery { body, lease } in deliveries {
            envelopes.extend(body.envelope().cloned());
            lease.ack();
        }
        consumers[taker].settle().await?;
        consumers.rotate_left(1);
    }
    same_set(seen, ids)?;
    Ok(envelopes)
}

pub(crate) fn up_to(messages: usize) -> Budget {
    Budget { messages, bytes: 32 << 20 }
}

pub(crate) fn id_of(body: &Body) -> String {
    body.envelope().map_or_else(|| format!("{body:?}"), |envelope| envelope.id().to_owned())
}

pub(crate) fn ids_of(deliveries: &[Delivery]) -> Vec<String> {
    deliveries.iter().map(|delivery| id_of(&delivery.body)).collect()
}

pub(crate) fn same_set(mut actual: Vec<String>, expected: &[impl AsRef<str>]) -> Checked {
    let mut expected: Vec<_> = expected.iter().map(AsRef::as_ref).collect();
    actual.sort();
    expected.sort_unstable();
    same("these messages, once each", actual, expected)
}

fn still_missing(ids: &[impl AsRef<str>], seen: &[String]) -> String {
    let missing = ids.iter().map(AsRef::as_ref).filter(|id| !seen.iter().any(|other| other == id));
    shown(missing.take(10).collect::<Vec<_>>())
}
