use std::time::Duration;

use messaging_core::{ErrorKind, Timestamp};
use messaging_ports::{Due, Outgoing, ScheduleToken, Transport};
use tokio::time::Instant;

use super::fidelity::{ornate, same_envelope};
use crate::case::{Need, cases};
use crate::finding::{Checked, Stop, ensure, refused, same};
use crate::lab::{HOUR, Lab};

cases! {
    delay_is_honoured [NativeSchedule]: "A delayed message reaches each subscriber once, unchanged and not early.",
    due_time_is_honoured [NativeSchedule]: "A message is not delivered before its time, and at once if that has passed.",
    scheduled_message_joins_the_tail [NativeSchedule]: "A message that is not yet due holds up nothing, not even its key.",
    scheduled_send_outlives_its_sender [NativeSchedule]: "A scheduled send needs neither its sender nor a waiting consumer.",
    cancelled_message_never_arrives [NativeSchedule]: "A token cancels its own message, once, from any connection.",
    cancel_after_delivery_is_false [NativeSchedule]: "Cancelling a delivered or unknown message reports false.",
    due_time_is_never_ignored: "A due time is honoured, or without NativeSchedule refused.",
}

const DELAY: Duration = Duration::from_millis(800);

pub(super) fn not_before(asked: Instant, delay: Duration) -> Checked {
    // A store may round to milliseconds, and its clock is not this one.
    let (waited, slack) = (asked.elapsed(), Duration::from_millis(20));
    ensure(waited + slack >= delay, &format!("the message comes after {delay:?} or more"), waited)
}

async fn cancel(lab: &Lab, transport: &dyn Transport, id: &str) -> Checked<bool> {
    let schedule = transport.schedule().ok_or_else(|| Stop::broken("the Schedule port is offered", "it is not"))?;
    Ok(schedule.cancel(&ScheduleToken::of(&lab.message(id)?)).await?)
}

async fn delay_is_honoured(lab: &Lab) -> Checked {
    let (consumers, sent) = ([lab.subscribe("a").await?, lab.subscribe("b").await?], ornate(lab, "m")?);
    let asked = Instant::now();
    lab.send_one(&lab.everyone(), sent.clone(), Some(Due::After(DELAY))).await?;
    for consumer in &consumers {
        same_envelope(consumer.finish(&["m"]).await?.first(), &sent)?;
        not_before(asked, DELAY)?;
        consumer.expect_nothing().await?;
    }
    Ok(())
}

async fn due_time_is_honoured(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.send_one(&lab.everyone(), lab.message("overdue")?, Some(Due::At(Timestamp::now() - HOUR))).await?;
    consumer.finish(&["overdue"]).await?;
    let asked = Instant::now();
    lab.send_one(&lab.everyone(), lab.message("m")?, Some(Due::At(Timestamp::now() + DELAY))).await?;
    consumer.finish(&["m"]).await?;
    not_before(asked, DELAY)
}

async fn scheduled_message_joins_the_tail(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    let after = |id, delay| Ok(Outgoing::new(lab.keyed(id, "k")?, Some(Due::After(delay))));
    let batch: Checked<_> =
        [after("distant", HOUR), after("soon", DELAY), Ok(lab.keyed("now", "k")?.into())].into_iter().collect();
    lab.send(&lab.everyone(), batch?).await?;
    consumer.finish_in_order(&["now", "soon"]).await
}

async fn scheduled_send_outlives_its_sender(lab: &Lab) -> Checked {
    lab.declare("chosen").await?;
    lab.declare("other").await?;
    let asked = Instant::now();
    lab.send_one(&lab.only("chosen")?, lab.message("m")?, Some(Due::After(DELAY))).await?;
    lab.transport.stop().await;
    lab.open_apart(&lab.shared("chosen")?).await?.finish(&["m"]).await?;
    not_before(asked, DELAY)?;
    lab.open_apart(&lab.shared("other")?).await?.expect_nothing().await
}

async fn cancelled_message_never_arrives(lab: &Lab) -> Checked {
    let (consumer, other) = (lab.subscribe("a").await?, lab.connect().await?);
    let due = Some(Due::After(lab.settings.lease));
    let batch = vec![Outgoing::new(lab.message("cancelled")?, due), Outgoing::new(lab.message("kept")?, due)];
    lab.send(&lab.everyone(), batch).await?;
    same("the first cancellation", cancel(lab, &*other, "cancelled").await?, true)?;
    same("the second cancellation", cancel(lab, &*other, "cancelled").await?, false)?;
    consumer.finish(&["kept"]).await?;
    consumer.expect_nothing().await
}

async fn cancel_after_delivery_is_false(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    lab.send_one(&lab.everyone(), lab.message("m")?, Some(Due::After(DELAY / 8))).await?;
    let _held = consumer.hold("m").await?;
    same("cancelling a delivered message", cancel(lab, &*lab.transport, "m").await?, false)?;
    same("cancelling an unknown message", cancel(lab, &*lab.transport, "unknown").await?, false)
}

async fn due_time_is_never_ignored(lab: &Lab) -> Checked {
    let consumer = lab.subscribe("a").await?;
    let receipt = lab.receipt(&lab.everyone(), Outgoing::new(lab.message("m")?, Some(Due::After(HOUR)))).await;
    if lab.has(Need::NativeSchedule) {
        receipt?;
    } else {
        refused("a send with a due time", receipt, ErrorKind::Unsupported)?;
    }
    consumer.expect_empty(lab).await
}
