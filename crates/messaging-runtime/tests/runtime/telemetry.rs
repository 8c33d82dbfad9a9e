use std::io;

use messaging_runtime::{Envelope, Failure};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::support::*;

impl io::Write for Seen<String> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(String::from_utf8_lossy(bytes).into_owned());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn fail_on_zero(job: Job) -> Handled {
    if job.0 == 0 { Err(Failure::retry_after(secs(1), "zero").into()) } else { Ok(()) }
}

#[tokio::test(start_paused = true)]
async fn spans_follow_the_conventions_and_no_log_holds_a_payload() {
    let lines = Seen::<String>::new();
    let writer = lines.clone();
    let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_span_events(FmtSpan::CLOSE);
    // With a single subscriber, `tracing` caches what the first thread to reach a span makes of it, for all threads.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _logging =
        tracing::subscriber::set_default(logger.with_ansi(false).with_writer(move || writer.clone()).finish());

    let kit = kit(|host| host.subscribe("jobs", fail_on_zero)).await;
    let mut secret = Envelope::new(kit.bus().source(), kit.bus().registry().get::<Job>().unwrap().identity());
    secret.set_data("application/json", r#""hunter2""#.into()).unwrap();
    kit.bus().publish_raw(&topic("jobs"), secret).id("the-id").await.unwrap();
    kit.idle().await.unwrap();

    let log = lines.all().concat();
    for expected in [
        r#"messaging.system="memory""#,
        r#"messaging.operation.name="send""#,
        r#"messaging.operation.type="process""#,
        r#"messaging.destination.name="jobs""#,
        r#"messaging.consumer.group.name="shop.jobs""#,
        r#"messaging.message.id="the-id""#,
        "becomes a dead letter",
    ] {
        assert!(log.contains(expected), "{expected} is not in {log}");
    }
    assert!(!log.contains("hunter2") && !format!("{:?}", kit.dead_lettered()).contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn metrics_count_what_happened() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let kit = kit(|host| host.subscribe("jobs", fail_on_zero)).await;
    kit.bus().publish_many(&[Job(0), Job(1)]).await;
    kit.idle().await.unwrap();

    let mut totals = std::collections::BTreeMap::<_, usize>::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        *totals.entry(key.key().name().to_owned()).or_default() += match value {
            DebugValue::Counter(count) => count as usize,
            DebugValue::Histogram(samples) => samples.len(),
            DebugValue::Gauge(_) => 0,
        };
    }
    let expected = [
        ("messaging.client.consumed.messages", 4),
        ("messaging.client.operation.duration", 1),
        ("messaging.client.sent.messages", 2),
        ("messaging.process.dead.messages", 1),
        ("messaging.process.duration", 4),
        ("messaging.process.retried.messages", 2),
    ];
    assert_eq!(totals, expected.map(|(name, total)| (name.to_owned(), total)).into());
}
