//! One query asks on behalf of all of a transport's consumers, and one statement renews the idle ones.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::consumer::Pulse;
use crate::hub::Hub;
use crate::lanes::Standing;
use crate::store::{Result, Row, mendable};
use crate::tables::members;

/// Polls take at most a tenth of the time, unless they are this far apart.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// After an outage every lease may have ended. Others get this long to renew theirs before they count as crashed.
pub(crate) const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(3);

pub(crate) async fn run(hub: &Hub) {
    let interval = hub.options.poll_interval;
    let (mut pause, mut failed_at) = (interval, None::<Instant>);
    loop {
        let may_reap = failed_at.is_none_or(|at| at.elapsed() > GRACE_AFTER_OUTAGE);
        let began = Instant::now();
        let polled = poll(hub, may_reap).await.map_err(mendable);
        pause = match polled {
            // Without hints, work that was just found is the best sign of more.
            Ok(true) if !hub.listening.load(Ordering::Relaxed) => SHORTEST_PAUSE,
            Ok(_) => (pause * 2).min(interval),
            Err(_) => {
                failed_at = Some(Instant::now());
                hub.poll_within(Duration::from_millis(500));
                interval
            }
        };
        let before = std::mem::replace(&mut *hub.trouble.lock(), polled.clone().err());
        match (before, polled) {
            (None, Err(fault)) => tracing::warn!(%fault, "the SQL transport cannot poll its database"),
            (Some(_), Ok(_)) => tracing::info!("the SQL transport has its database back"),
            _ => {}
        }
        hub.poll_within(pause);
        sleep(SHORTEST_PAUSE.min(began.elapsed() * 9)).await;
        hub.poll_is_due().await;
    }
}

/// Says whether a consumer has work.
async fn poll(hub: &Hub, may_reap: bool) -> Result<bool> {
    let mut seated = Vec::new();
    let (mut alive, mut must_renew) = (Vec::new(), false);
    for seat in hub.seats() {
        let Some(member) = seat.member() else { continue };
        if let Some(urgent) = seat.owed_renewal() {
            alive.push(member.id);
            must_renew |= urgent;
        }
        seated.push((member, seat));
    }
    let began = Instant::now();
    let renewed = if must_renew { members::renew(&*hub.store, &alive).await? } else { Vec::new() };

    let ids: Vec<_> = seated.iter().map(|(member, _)| member.id).collect();
    let rows = hub.store.poll(&ids).await?;
    let mut pulses = HashMap::new();
    for row in &rows {
        if let Some(id) = row.maybe_int(2)? {
            pulses.insert(id, pulse(hub, row)?);
        }
    }
    let mut found_work = false;
    for (member, seat) in seated {
        if renewed.contains(&member.id) {
            seat.renewed(began);
        }
        let Some(pulse) = pulses.get(&member.id) else {
            seat.lose(member);
            continue;
        };
        found_work |= seat.feel(pulse);
        if seat.should_withdraw() {
            members::withdraw(&*hub.store, member.id, pulse.token).await?;
            seat.withdrawn();
        }
    }
    if let Some(row) = rows.first() {
        if has_come(hub, row.maybe_int(0)?) {
            if may_reap { hub.leases_ended.notify_one() } else { hub.poll_within(Duration::from_secs(1)) }
        }
        if has_come(hub, row.maybe_int(1)?) {
            hub.messages_due.notify_one();
        }
    }
    Ok(found_work)
}

fn pulse(hub: &Hub, row: &Row) -> Result<Pulse> {
    Ok(Pulse {
        token: row.int(3)?,
        standing: Standing { turn: row.int(4)?, members: row.int(5)? },
        ready: row.int(6)? | i64::from(has_come(hub, row.maybe_int(8)?)) << crate::lanes::RETRY,
        held: row.int(7)?,
    })
}

/// Whether a time that is so many microseconds away has come. If not, there will be a poll by then.
fn has_come(hub: &Hub, away: Option<i64>) -> bool {
    match away {
        Some(away @ 1..) => {
            hub.poll_within(Duration::from_micros(away.unsigned_abs()));
            false
        }
        other => other.is_some(),
    }
}
