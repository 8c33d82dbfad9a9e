//! Messages that wait for a due time, one to a row, and belong to no queue until then.

use std::collections::BTreeMap;

use messaging_core::{Bytes, Destination, Envelope};
use messaging_ports::{Due, ScheduleToken, Upcoming};

use super::append::{Route, append};
use crate::hub::Hub;
use crate::pack::{Packed, pack_one, runs, unpack_one};
use crate::store::Value::{Blob, Int, Ints, Text};
use crate::store::{Mode, Result, Session, Store, micros, timestamp};

const RELEASE_ROWS: usize = 2000;
const RELEASE_BYTES: usize = 8 << 20;

pub(crate) async fn insert(session: &mut Session<'_>, to: &Destination, messages: &[(&Envelope, Due)]) -> Result<()> {
    if messages.is_empty() {
        return Ok(());
    }
    // One reading of the clock, so that equal delays keep their order.
    let now = session.int("SELECT {now}", &[]).await?.unwrap_or_default();
    let destination = to.to_string();
    let bodies: Vec<_> = messages.iter().map(|(envelope, _)| pack_one(envelope)).collect();
    let rows: Vec<_> = (messages.iter().zip(&bodies))
        .map(|((envelope, due), body)| {
            let due = match *due {
                Due::After(delay) => now + micros(delay),
                Due::At(time) => now.max(time.as_microsecond() + 1),
            };
            [Int(due), Text(&destination), Text(envelope.source()), Text(envelope.id()), Blob(body)]
        })
        .collect();
    session
        .insert("INSERT INTO {p}scheduled (due, destination, source, message_id, body) {rows}", &rows)
        .await
        .map(drop)
}

pub(crate) async fn cancel(store: &dyn Store, token: &ScheduleToken) -> Result<bool> {
    // PostgreSQL refuses a NUL in text, and no stored name has one.
    if token.id().contains('\0') || token.source().contains('\0') {
        return Ok(false);
    }
    let mut session = store.session(Mode::Durable).await?;
    let delete = "DELETE FROM {p}scheduled WHERE message_id = $1 AND source = $2 RETURNING id";
    let deleted = session.query(delete, &[Text(token.id()), Text(token.source())]).await?;
    session.commit().await?;
    Ok(!deleted.is_empty())
}

/// Moves a batch of due messages to their queues, and says whether there may be more.
pub(crate) async fn release_due(hub: &Hub) -> Result<bool> {
    let mut session = hub.store.session(Mode::Durable).await?;
    session.lock_exclusive("*scheduled").await?;
    let (ids, more) = soonest(&mut session, "WHERE due <= (SELECT {now})", RELEASE_ROWS).await?;

    let take = "DELETE FROM {p}scheduled WHERE id = ANY($1) RETURNING due, id, destination, body";
    let mut taken = BTreeMap::<String, BTreeMap<(i64, i64), Bytes>>::new();
    for row in session.query(take, &[Ints(&ids)]).await? {
        taken.entry(row.text(2)?.to_owned()).or_default().insert((row.int(0)?, row.int(1)?), row.blob(3)?);
    }
    let mut topics = Vec::new();
    for (destination, bodies) in taken {
        let route = Route::to(&super::stored_name(&destination)?)?;
        let mut packed = Packed::default();
        packed.add_stored(bodies.into_values());
        let queues = route.queues(&mut session).await?;
        append(&mut session, route.history(), &queues, &packed).await?;
        topics.push(route.topic);
    }
    session.commit().await?;
    for topic in topics {
        hub.announce(&mut session, &topic).await;
    }
    Ok(more)
}

pub(crate) async fn upcoming(store: &dyn Store, limit: usize) -> Result<Vec<Upcoming>> {
    let mut session = store.session(Mode::Lookup).await?;
    let (ids, _) = soonest(&mut session, "", limit.min(RELEASE_ROWS)).await?;
    let read = "SELECT destination, due, body FROM {p}scheduled WHERE id = ANY($1) ORDER BY due, id";
    let rows = session.query(read, &[Ints(&ids)]).await?;
    session.commit().await?;
    rows.iter()
        .map(|row| {
            let (due, body) = (timestamp(row.int(1)?), unpack_one(row.blob(2)?));
            Ok(Upcoming { to: super::stored_name(row.text(0)?)?, due, body })
        })
        .collect()
}

/// The ids of a batch of the first messages that meet `condition`, and whether there may be more.
async fn soonest(session: &mut Session<'_>, condition: &str, limit: usize) -> Result<(Vec<i64>, bool)> {
    let find =
        format!("SELECT id, CAST(length(body) AS BIGINT) FROM {{p}}scheduled {condition} ORDER BY due, id LIMIT $1");
    let found = session.query(&find, &[Int(limit as i64)]).await?;
    let found = found.iter().map(|row| Ok((row.int(0)?, row.count(1)?))).collect::<Result<Vec<_>>>()?;
    let batch = runs(&found, RELEASE_ROWS, RELEASE_BYTES, |(_, size)| *size).next().unwrap_or_default();
    Ok((batch.iter().map(|(id, _)| *id).collect(), batch.len() == limit || batch.len() < found.len()))
}
