use messaging_core::ErrorKind;
use messaging_ports::{FaultKind, Outgoing};

use super::order::each_key_in_order;
use crate::case::{Need, cases};
use crate::finding::{Checked, Stop, ensure, same};
use crate::lab::{Lab, numbered};

cases! {
    full_queue_pushes_back [Backpressure]: "A full queue refuses more for now, loses nothing, and accepts again once drained.",
}

const MESSAGE_BYTES: usize = 128 << 10;
/// 256 MiB in all. A factory for a transport with a larger bound lowers it.
const MOST_MESSAGES: usize = 2048;

async fn full_queue_pushes_back(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    let ids = numbered(MOST_MESSAGES);
    let accepted = fill(lab, &ids).await?;
    let received = consumer.finish(&ids[..accepted]).await?;
    if lab.has(Need::KeyOrder) {
        each_key_in_order(&received)?;
    }
    consumer.expect_empty(lab).await
}

/// Sends until there is no room, and returns how many were accepted.
async fn fill(lab: &Lab, ids: &[String]) -> Checked<usize> {
    let mut template = lab.sized("template", MESSAGE_BYTES.min(lab.largest() / 2))?;
    template.set_key("k")?;
    let mut accepted = 0;
    for chunk in ids.chunks(50) {
        let mut batch = vec![Outgoing::from(template.clone()); chunk.len()];
        batch.iter_mut().zip(chunk).try_for_each(|(message, id)| message.envelope.set_id(id))?;
        let receipts = lab.receipts(&lab.everyone(), &batch).await?;
        let stored = receipts.iter().take_while(|receipt| receipt.is_ok()).count();
        accepted += stored;
        if let Some(Err(fault)) = receipts.get(stored) {
            same("the fault", (fault.kind(), fault.error().kind()), (FaultKind::Transient, ErrorKind::QueueFull))?;
            let none_overtook = receipts[stored..].iter().all(Result::is_err);
            ensure(none_overtook, "no message is stored ahead of a refused one of its key", &receipts[stored..])?;
            return Ok(accepted);
        }
    }
    Err(Stop::broken("a queue that nobody reads fills up", format!("it accepted {accepted} large messages")))
}
