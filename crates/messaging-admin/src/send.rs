use std::pin::pin;
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use messaging_core::{Destination, Envelope, Error, Result, Subscriber, Timestamp, Topic};
use messaging_ports::Outgoing;
use tokio::time::sleep;

use crate::{Operator, display};

const BATCH_MESSAGES: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
/// The waits before each further try. Somebody is watching, so a longer outage is reported rather than sat out.
const PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3)];

impl Operator {
    /// Stores envelopes as they are, a batch at a time, and returns how many. `progress` hears the running total.
    ///
    /// It stops at the first that cannot be stored, and the error says how many were.
    pub async fn send(
        &self,
        to: &Destination,
        envelopes: impl Stream<Item = Result<Envelope>>,
        mut progress: impl FnMut(u64),
    ) -> Result<u64> {
        let (mut envelopes, mut stored) = (pin!(envelopes), 0);
        let sending = async {
            loop {
                let (mut batch, mut bytes) = (Vec::new(), 0);
                let mut is_last = true;
                while let Some(envelope) = envelopes.try_next().await? {
                    bytes += envelope.size();
                    batch.push(Outgoing::from(envelope));
                    if batch.len() == BATCH_MESSAGES || bytes >= BATCH_BYTES {
                        is_last = false;
                        break;
                    }
                }
                self.store(to, batch, &mut stored).await?;
                progress(stored);
                if is_last {
                    return Ok::<_, Error>(());
                }
            }
        };
        let sent = sending.await;
        let so_far = || format!("sending to {to} stopped after {}", display::counted(stored, "message"));
        sent.map(|()| stored).map_err(|error| error.context(so_far()))
    }

    /// Delivers a topic's history again to one subscriber, and returns how many messages that was. They keep their
    /// ids, so an inbox skips those that it has already handled.
    pub async fn replay_to(
        &self,
        topic: &Topic,
        since: Timestamp,
        subscriber: &Subscriber,
        progress: impl FnMut(u64),
    ) -> Result<u64> {
        let history = self.replay(topic, since).await?;
        self.queue(topic, subscriber).await?;
        self.send(&Destination::Queue(topic.clone(), subscriber.clone()), history.err_into(), progress).await
    }

    async fn store(&self, to: &Destination, mut batch: Vec<Outgoing>, stored: &mut u64) -> Result<()> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let receipts = self.transport().send(to, &batch).await;
            *stored += receipts.iter().filter(|receipt| receipt.is_ok()).count() as u64;
            let failed = batch.into_iter().zip(receipts).filter_map(|(one, receipt)| Some((one, receipt.err()?)));
            let faults: Vec<_>;
            (batch, faults) = failed.unzip();
            let Some(worst) = faults.into_iter().min_by_key(|fault| !fault.is_permanent()) else { return Ok(()) };
            match pauses.next() {
                Some(pause) if !worst.is_permanent() => sleep(pause).await,
                _ => return Err(worst.into()),
            }
        }
    }
}
