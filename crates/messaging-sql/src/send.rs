use std::time::Duration;

use messaging_core::{Destination, Envelope, ErrorKind, Timestamp, limits};
use messaging_ports::{Due, Fault, FaultKind, Outbound, Outgoing, Receipt, async_trait};

use crate::SqlTransport;
use crate::hub::Hub;
use crate::pack::{Packed, runs};
use crate::store::{Mode, Result, mendable};
use crate::tables::append::{Route, append};
use crate::tables::schedule;

/// A larger batch is stored in several transactions.
const TRANSACTION_BYTES: usize = 16 << 20;

#[async_trait]
impl Outbound for SqlTransport {
    async fn send(&self, to: &Destination, batch: &[Outgoing]) -> Vec<Receipt> {
        if batch.is_empty() {
            return Vec::new();
        }
        let (running, route) = match self.running().and_then(|running| Ok((running, Route::to(to)?))) {
            Ok(ready) => ready,
            Err(fault) => return vec![Err(fault); batch.len()],
        };
        running.start_upkeep();
        let mut receipts = Vec::with_capacity(batch.len());
        let mut outcome = Ok(());
        for part in runs(batch, usize::MAX, TRANSACTION_BYTES, |message| message.envelope.size()) {
            outcome = match outcome {
                Ok(()) => store(&running.hub, to, &route, part).await.map_err(mendable),
                // Nothing may be stored ahead of a message that will be sent again.
                Err(fault) if fault.kind() == FaultKind::InDoubt => {
                    Err(Fault::transient(format!("not sent, because an earlier message to {to} is in doubt")))
                }
                failed => failed,
            };
            receipts.extend(part.iter().map(|message| match fits(&message.envelope) {
                true => outcome.clone(),
                false => Err(too_large(to, &message.envelope)),
            }));
        }
        receipts
    }
}

fn fits(envelope: &Envelope) -> bool {
    envelope.size() <= limits::MAX_MESSAGE_BYTES
}

fn too_large(to: &Destination, envelope: &Envelope) -> Fault {
    let (size, limit) = (envelope.size(), limits::MAX_MESSAGE_BYTES);
    Fault::permanent(ErrorKind::TooLarge, format!("a message to {to} has {size} bytes, and the limit is {limit}"))
}

async fn store(hub: &Hub, to: &Destination, route: &Route, batch: &[Outgoing]) -> Result<()> {
    let accepted = || batch.iter().filter(|message| fits(&message.envelope));
    let later: Vec<_> = accepted().filter_map(|message| Some((&message.envelope, message.due?))).collect();
    let mut packed = Packed::default();
    packed.add(accepted().filter(|message| message.due.is_none()).map(|message| &message.envelope));

    if later.is_empty() && packed.segments.is_empty() {
        return Ok(());
    }
    if later.is_empty() && hub.store.append_at_once(route, &packed, &hub.hint(&route.topic)).await? {
        hub.wake(&route.topic);
        return Ok(());
    }
    let mut session = hub.store.session(Mode::Durable).await?;
    let queues = route.queues(&mut session).await?;
    if let (Destination::Queue(topic, subscriber), []) = (to, &*queues) {
        session.commit().await?;
        let text = format!("topic {topic} has no subscriber {subscriber}; start its service once, or create the queue");
        return Err(Fault::permanent(ErrorKind::NoSuchQueue, text));
    }
    append(&mut session, route.history(), &queues, &packed).await?;
    schedule::insert(&mut session, to, &later).await?;
    session.commit().await?;
    if !packed.segments.is_empty() {
        hub.announce(&mut session, &route.topic).await;
    }
    if let Some(delay) = later.iter().map(|(_, due)| delay(*due)).min() {
        hub.poll_within(delay);
    }
    Ok(())
}

/// By this machine's clock, which only decides when to ask the database.
fn delay(due: Due) -> Duration {
    match due {
        Due::After(delay) => delay,
        Due::At(time) => time.duration_since(Timestamp::now()).try_into().unwrap_or_default(),
    }
}
