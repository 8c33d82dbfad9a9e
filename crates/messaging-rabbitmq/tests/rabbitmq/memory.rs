//! What a consumer takes in memory. It reads the whole process's, so no other test may be running.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use messaging_core::{Bytes, Envelope, Identity, Topic};
use messaging_ports::{Budget, History};
use test_servers::eventually;

use crate::broker::Visit;
use crate::service::*;

const MIB: usize = 1 << 20;
/// For the main queue, and as many for a lane.
const LARGE: usize = 120;

fn resident_bytes() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? * 1024)
}

pub(crate) async fn a_jump_in_size_keeps_to_the_bound(visit: &Visit) -> Result<()> {
    let (client, outsider) = (bus(&visit.url()).await?, Outsider::connect(visit).await?);
    let mut spec = spec(&client)?;
    spec.lease = Duration::from_secs(600);
    let inbound = client.transport().open(&spec).await?;

    // Small messages open the main queue's window wide.
    let small: Vec<_> = (0..100).map(|number| Job { number }).collect();
    client.publish_many(&small).await.into_iter().collect::<Result<(), _>>()?;
    let mut lent = Vec::new();
    while lent.len() < small.len() {
        inbound.wait().await;
        lent.extend(inbound.fetch(Budget { messages: 4096, bytes: usize::MAX }).await?);
    }

    let filler = Bytes::from((0..=250).collect::<Vec<u8>>().repeat(MIB / 250));
    let (before, mut peak) = (resident_bytes()?, 0);
    for (number, key) in (0..LARGE).flat_map(|number| [(number, None), (number, Some("k"))]) {
        let mut envelope = Envelope::new(client.source(), &Identity::new("com.example.job")?);
        envelope.set_data("application/octet-stream", filler.slice(number..number + MIB))?;
        key.map(|key| envelope.set_key(key)).transpose()?;
        client.publish_raw(&Topic::new("jobs")?, envelope).await?;
    }
    for end in ["", ":lane-0", ":lane-1"] {
        let queue = visit.name(&format!("jobs:shop.worker{end}"));
        eventually("all are sent ahead", async || matches!(outsider.count(&queue).await, Ok((0, _)))).await?;
    }

    let mut taken = [0, 0];
    while taken != [LARGE, LARGE] {
        let delivery = take(&*inbound).await?;
        peak = peak.max(resident_bytes()?);
        let envelope = delivery.body.envelope().context("it is unreadable")?;
        let number = &mut taken[usize::from(envelope.key().is_some())];
        ensure!(envelope.data() == Some(&filler.slice(*number..*number + MIB)), "message {number} is not next");
        ensure!(delivery.lease.history() == History::default());
        *number += 1;
        delivery.lease.ack();
        inbound.settle().await?;
    }
    let grown = peak.saturating_sub(before) / MIB;
    ensure!(grown < 80, "{} MiB of messages took {grown} MiB of memory", 2 * LARGE);
    Ok(inbound.close().await?)
}
