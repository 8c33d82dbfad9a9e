//! Both ways with Python's `cloudevents` and `confluent-kafka`.

use std::env;
use std::io;
use std::process::Command;

use anyhow::{Context, Result};
use messaging_core::Envelope;
use serde_json::{Value, json};
use test_servers::{Need, output_of};
use tokio::task::block_in_place;

use crate::rig::{Rig, event, take};

const VARIABLE: &str = "MESSAGING_TEST_PYTHON";

pub(crate) fn need() -> Need {
    Need::found(env::var(VARIABLE).map_err(|_| io::Error::other(format!("{VARIABLE} is not set"))))
}

fn peer(rig: &Rig, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(env::var(VARIABLE)?);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/peer.py"));
    Ok(block_in_place(|| output_of(command.args([&rig.outsider.brokers, rig.topic.as_str()]).args(arguments)))?)
}

fn sample() -> Value {
    json!({
        "specversion": "1.0", "id": "1", "source": "/shop", "type": "com.example.order", "subject": "Zoë's order",
        "time": "2025-01-31T12:00:00.25Z", "datacontenttype": "application/json", "partitionkey": "anna",
        "region": "north", "data": { "cents": 7 },
    })
}

fn sample_envelope() -> Result<Envelope> {
    let mut event = event("1", Some("anna"));
    event.set_subject("Zoë's order")?;
    event.set_time("2025-01-31T12:00:00.25Z".parse()?)?;
    event.set_extension("region", "north")?;
    Ok(event)
}

pub(crate) async fn reads_ours(mode: &str) -> Result<()> {
    let rig = Rig::start(&format!("partitions=1&content_mode={mode}")).await?;
    rig.publish([sample_envelope()?]).await?;
    let mut read: Value = serde_json::from_str(&peer(&rig, &["read", mode])?)?;
    let time = read["event"]["time"].as_str().context("no time")?.parse::<messaging_core::Timestamp>()?;
    read["event"]["time"] = time.to_string().into();
    assert_eq!(read, json!({ "key": "anna", "event": sample() }));
    Ok(())
}

pub(crate) async fn writes_for_us(mode: &str) -> Result<()> {
    let rig = Rig::start("partitions=1").await?;
    let consumer = rig.open().await?;
    peer(&rig, &["write", mode, &sample().to_string()])?;
    let [delivery] = take(&*consumer).await?;
    let (read, expected) = (delivery.body.envelope().context("unreadable")?, sample_envelope()?);
    let texts = [Envelope::id, Envelope::source, Envelope::ty];
    assert_eq!(texts.map(|text| text(read)), texts.map(|text| text(&expected)));
    assert_eq!(
        (read.subject(), read.time(), read.content_type()),
        (expected.subject(), expected.time(), expected.content_type())
    );
    assert!(read.extensions().eq(expected.extensions()), "{read:?}");
    assert_eq!(serde_json::from_slice::<Value>(read.data().context("no data")?)?, sample()["data"]);
    Ok(())
}
