//! One trace from a request, through the outbox, to a handler and the handler after it. It has a process to itself,
//! because it installs the global subscriber.

use anyhow::{Context as _, Result};
use messaging_outbox::{Outbox, Tx};
use messaging_runtime::testing::TestKit;
use messaging_runtime::{Context, Message, Runtime, Scope};
use opentelemetry::trace::{SpanKind, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Sqlite, SqlitePool};
use tracing::Instrument;
use tracing_subscriber::layer::SubscriberExt;

#[derive(Deserialize, Message, Serialize)]
#[message(topic = "placed")]
struct Placed;

#[derive(Deserialize, Message, Serialize)]
#[message(topic = "billed")]
struct Billed;

async fn bill(_: Placed, _: &mut Tx<Sqlite>, cx: Context) -> Result<()> {
    cx.publish(&Billed)?;
    Ok(())
}

async fn place(outbox: &Outbox<Sqlite>) -> Result<()> {
    let mut tx = outbox.pool().begin().await?;
    outbox.publish(&mut tx, &Placed).await?;
    Ok(outbox.commit(tx).await?)
}

/// The span of this name, then its parent, and so on.
fn ancestry<'a>(spans: &'a [SpanData], name: &str) -> Vec<&'a SpanData> {
    let parent = |child: &&SpanData| spans.iter().find(|span| span.span_context.span_id() == child.parent_span_id);
    std::iter::successors(spans.iter().find(|span| span.name == name), parent).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trace_follows_the_work_unless_it_is_not_sampled() -> Result<()> {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;

    let folder = tempfile::tempdir()?;
    let file = SqliteConnectOptions::new().filename(folder.path().join("shop.db")).create_if_missing(true);
    let mut kit = TestKit::new("shop").await?;
    let outbox = Outbox::open(SqlitePool::connect_with(file).await?, kit.bus()).await?;
    let runtime = Runtime::builder(kit.bus()).task(outbox.relay()).subscribe("bills", outbox.transactional(bill));
    kit.start(runtime.subscribe("mail", async |_: Billed| anyhow::Ok(()))).await?;

    let request = Scope::new().with_tenant("acme").with_baggage("plan=gold").run(place(&outbox));
    request.instrument(tracing::info_span!("POST /orders")).await?;
    kit.idle().await?;
    let last = kit.handled().iter().map(|record| record.envelope.clone()).find(|one| one.causation_id().is_some());
    let last = last.context("the second handler did not run")?;
    assert_eq!((last.tenant(), last.baggage()), (Some("acme"), Some("plan=gold")));

    // SQLite's worker thread lets go of a span a moment after its query has returned.
    let whole = async || exporter.get_finished_spans().is_ok_and(|spans| ancestry(&spans, "process billed").len() == 5);
    test_servers::eventually("all five spans have ended", whole).await?;
    let spans = exporter.get_finished_spans()?;
    let chain = ancestry(&spans, "process billed");
    let names: Vec<_> = chain.iter().map(|span| &*span.name).collect();
    assert_eq!(names, ["process billed", "create billed", "process placed", "create placed", "POST /orders"]);
    assert!(chain.iter().all(|span| span.span_context.trace_id() == chain[4].span_context.trace_id()));
    assert_eq!((&chain[0].span_kind, &chain[1].span_kind), (&SpanKind::Consumer, &SpanKind::Producer));
    assert_eq!(chain[0].links.links[0].span_context.span_id(), chain[1].span_context.span_id());

    let trace = "0af7651916cd43dd8448eb211c80319c";
    Scope::new().with_traceparent(format!("00-{trace}-b7ad6b7169203331-00")).run(place(&outbox)).await?;
    kit.idle().await?;
    kit.stop().await?;
    let handled = kit.handled();
    let parents: Vec<_> = handled[2..].iter().filter_map(|record| record.envelope.traceparent()).collect();
    assert!(parents.len() == 2 && parents.iter().all(|parent| parent.contains(trace) && parent.ends_with("-00")));
    assert!(exporter.get_finished_spans()?.iter().all(|span| span.span_context.trace_id().to_string() != trace));
    Ok(())
}
