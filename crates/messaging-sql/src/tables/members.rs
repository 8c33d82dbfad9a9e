//! Consumers' rows. A consumer holds its messages for as long as its row exists, and whoever finds the row past its
//! lease removes it.

use std::time::Duration;

use messaging_core::ErrorKind;
use messaging_ports::{Fault, QueueSpec};
use tokio::time::Instant;

use super::queues::{self, QueueName};
use crate::hub::Hub;
use crate::store::Value::{Int, Ints};
use crate::store::{Member, Mode, Result, Session, Store, micros};

/// Adds a consumer. A missing shared queue is made only if `create` is set.
pub(crate) async fn join(hub: &Hub, spec: &QueueSpec, create: bool) -> Result<Member> {
    let name = QueueName::of(spec);
    let mut session = hub.store.session(Mode::Durable).await?;
    session.lock_exclusive(&name.topic).await?;
    let queue = match name.find(&mut session).await? {
        Some(queue) if !name.is_temporary() => queue,
        Some(queue) => {
            // A row of this transport's own was left by a consumer that is no more, or by a join that was cut off.
            let rival = "SELECT 1 FROM {p}consumers WHERE queue = $1 AND process <> $2 AND seen + lease > {now}";
            if !session.query(rival, &[Int(queue), Int(hub.process)]).await?.is_empty() {
                session.commit().await?;
                return Err(duplicate(spec));
            }
            queues::retire(&mut session, queue).await?;
            name.create(&mut session, spec.start).await?
        }
        None if create || name.is_temporary() => name.create(&mut session, spec.start).await?,
        None => {
            session.commit().await?;
            return Err(Fault::permanent(ErrorKind::NoSuchQueue, format!("{} was removed", spec.queue)));
        }
    };
    let insert = "INSERT INTO {p}consumers (queue, process, lease, seen) VALUES ($1, $2, $3, {now}) RETURNING id";
    let id = session.int(insert, &[Int(queue), Int(hub.process), Int(micros(spec.lease))]).await?;
    session.commit().await?;
    Ok(Member { id: id.unwrap_or_default(), queue })
}

pub(crate) fn duplicate(spec: &QueueSpec) -> Fault {
    let text = format!(
        "instance {} already has {} open; give each instance its own id, or wait for a dead one's lease to end",
        spec.instance, spec.queue
    );
    Fault::permanent(ErrorKind::DuplicateRegistration, text)
}

/// Starts these consumers' leases anew, and returns those that still exist.
pub(crate) async fn renew(store: &dyn Store, consumers: &[i64]) -> Result<Vec<i64>> {
    let renew = "UPDATE {p}consumers SET seen = {now} WHERE id = ANY($1) RETURNING id";
    store.session(Mode::Direct).await?.ints(renew, &[Ints(consumers)]).await
}

/// Leaves a consumer's lanes to the others until its next claim, unless it has made one since `token`.
pub(crate) async fn withdraw(store: &dyn Store, consumer: i64, token: i64) -> Result<()> {
    let withdraw = "UPDATE {p}consumers SET active = 0 WHERE id = $1 AND token = $2";
    store.session(Mode::Direct).await?.query(withdraw, &[Int(consumer), Int(token)]).await.map(drop)
}

/// Frees the rows that a consumer holds without knowing it, as after a claim that was cut off, and shuts out claims
/// older than `token`. `false` means that the consumer is gone.
pub(crate) async fn reconcile(hub: &Hub, topic: &str, member: Member, token: i64, known: &[i64]) -> Result<bool> {
    let mut session = hub.store.session(Mode::Durable).await?;
    let fence =
        "UPDATE {p}consumers SET token = CASE WHEN token < $2 THEN $2 ELSE token END WHERE id = $1 RETURNING id";
    let exists = session.int(fence, &[Int(member.id), Int(token)]).await?.is_some();
    let free = "UPDATE {p}deliveries SET holder = 0, token = 0 \
                WHERE queue = $1 AND holder <> 0 AND holder = $2 AND NOT (token = ANY($3)) RETURNING segment";
    let freed = session.query(free, &[Int(member.queue), Int(member.id), Ints(known)]).await?;
    session.commit().await?;
    if !freed.is_empty() {
        hub.announce(&mut session, topic).await;
    }
    Ok(exists)
}

/// Removes a consumer that is closing.
pub(crate) async fn leave(hub: &Hub, name: &QueueName, member: Member) -> Result<()> {
    remove(hub, &name.topic, name.is_temporary(), member, None).await
}

/// Removes the consumers whose leases have ended, and counts a crash against what they held. It fails instead if
/// the database makes it wait for longer than `patience`.
pub(crate) async fn reap(hub: &Hub, patience: Duration) -> Result<()> {
    let find = "SELECT c.id, c.queue, q.topic, q.instance FROM {p}consumers c JOIN {p}queues q ON q.id = c.queue \
                WHERE c.seen + c.lease <= {now}";
    let expired = hub.store.session(Mode::Read).await?.query(find, &[]).await?;
    for row in expired {
        let member = Member { id: row.int(0)?, queue: row.int(1)? };
        remove(hub, row.text(2)?, !row.text(3)?.is_empty(), member, Some(patience)).await?;
    }
    Ok(())
}

/// `reaping` is the patience of a [`reap`].
async fn remove(hub: &Hub, topic: &str, temporary: bool, member: Member, reaping: Option<Duration>) -> Result<()> {
    let (began, crashed) = (Instant::now(), reaping.is_some());
    let mut session = hub.store.session(Mode::Durable).await?;
    if temporary {
        session.lock_exclusive(topic).await?;
    }
    let delete = "DELETE FROM {p}consumers WHERE id = $1 AND ($2 = 0 OR seen + lease <= {now}) RETURNING seen";
    let Some(seen) = session.int(delete, &[Int(member.id), Int(crashed.into())]).await? else {
        return session.commit().await;
    };
    if reaping.is_some_and(|patience| began.elapsed() > patience) {
        return Err(Fault::transient("the database was slow to write, so the consumer may be waiting to renew"));
    }
    if temporary {
        queues::retire(&mut session, member.queue).await?;
    } else {
        free_all(&mut session, member, crashed, seen).await?;
    }
    session.commit().await?;
    hub.announce(&mut session, topic).await;
    Ok(())
}

async fn free_all(session: &mut Session<'_>, member: Member, crashed: bool, seen: i64) -> Result<()> {
    let free = "UPDATE {p}deliveries SET holder = 0, token = 0, crashes = crashes + $3 \
                WHERE queue = $1 AND holder <> 0 AND holder = $2";
    session.query(free, &[Int(member.queue), Int(member.id), Int(crashed.into())]).await?;
    let note = "UPDATE {p}queues SET seen = $2 WHERE id = $1 AND (seen IS NULL OR seen < $2)";
    session.query(note, &[Int(member.queue), Int(seen)]).await.map(drop)
}
