//! Whole services, under faults.

use std::convert::Infallible;
use std::env;
use std::process::{self, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use messaging_core::{Envelope, ErrorKind, Message};
use messaging_kafka::{KafkaTransport, TOMBSTONE_TYPE};
use messaging_ports::{Cause, Transport};
use messaging_runtime::{Bus, Context, Runtime, RuntimeOptions, Subscription};
use serde::{Deserialize, Serialize};
use test_servers::{eventually, kafka};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::block_in_place;

use crate::mock::{self, Mock};
use crate::outsider::{Raw, header};
use crate::rig::{Rig, event, lease, with_options};

/// Makes this program the service that is killed by a message. It holds a URL and a topic.
const VICTIM: &str = "KAFKA_TEST_VICTIM";

#[derive(Deserialize, Message, Serialize)]
#[message(reply = Answer)]
struct Question(u32);

#[derive(Debug, Deserialize, Eq, Message, PartialEq, Serialize)]
struct Answer(u32);

async fn answer(Question(number): Question) -> Result<Answer, Infallible> {
    Ok(Answer(2 * number))
}

async fn bus(service: &str, url: &str) -> Result<Bus> {
    Ok(Bus::builder(service, KafkaTransport::new(&with_options(url, "partitions=1"))?).build().await?)
}

fn options(lease: Duration) -> RuntimeOptions {
    let mut options = RuntimeOptions::default();
    (options.lease, options.crash_limit) = (lease, 1);
    options
}

pub(crate) async fn requests_resume_after_a_restart() -> Result<()> {
    let server = kafka::server().await?;
    let (asking, answering) = (bus("shop", server.url()).await?, bus("prices", server.url()).await?);
    let runtime = Runtime::builder(&answering).options(options(lease())).subscribe("prices", answer).build().await?;
    let handle = runtime.handle();
    let test = async {
        assert_eq!(asking.request(&Question(1)).await?, Answer(2));
        server.kill().await?;
        eventually("health shows the outage", async || !handle.health().is_ready()).await?;
        server.restart().await?;
        eventually("health recovers", async || handle.health().is_ready()).await?;
        assert_eq!(asking.request(&Question(2)).await?, Answer(4));
        Ok(())
    };
    runtime.run_until(test).await?
}

pub(crate) async fn a_request_times_out_on_a_silent_connection() -> Result<()> {
    let (_server, proxy) = kafka::proxied_server().await?;
    let bus = bus("prices", proxy.url()).await?;
    let runtime = Runtime::builder(&bus).options(options(lease())).subscribe("prices", answer).build().await?;
    let test = async {
        assert_eq!(bus.request(&Question(1)).await?, Answer(2));
        proxy.stall();
        let error = bus.request(&Question(2)).timeout(Duration::from_secs(2)).await.err().context("a reply came")?;
        assert_eq!(error.kind(), ErrorKind::RequestTimeout);
        proxy.resume();
        assert_eq!(bus.request(&Question(3)).await?, Answer(6));
        Ok(())
    };
    runtime.run_until(test).await?
}

pub(crate) async fn a_raw_handler_gets_tombstones() -> Result<()> {
    async fn note(event: Envelope, cx: Context<UnboundedSender<Envelope>>) -> Result<(), Infallible> {
        let _ = cx.state().send(event);
        Ok(())
    }
    let rig = Rig::start("partitions=1").await?;
    let bus = Bus::builder("audit", rig.transport.clone() as Arc<dyn Transport>).build().await?;
    let (seen, mut events) = unbounded_channel();
    let subscription = Subscription::new("all").topic(&rig.topic).on(note);
    let runtime = Runtime::builder(&bus).state(seen).subscription(subscription).build().await?;
    rig.outsider.write(rig.topic.as_str(), Raw { key: Some(b"anna"), ..Raw::default() }).await?;
    rig.publish([event("next", Some("anna"))]).await?;
    let (first, second) = runtime.run_until(async { (events.recv().await, events.recv().await) }).await?;
    assert_eq!(first.as_ref().map(|event| (event.ty(), event.data())), Some((TOMBSTONE_TYPE, None)));
    assert_eq!(second.as_ref().map(Envelope::id), Some("next"));
    Ok(())
}

/// On the mock cluster, which returns the metadata of commits. The process ends before a commit could follow a fetch.
pub(crate) async fn a_message_that_ends_the_process_dies_alone() -> Result<()> {
    let mock = Mock::start("").await?;
    let rig = &mock.rig;
    rig.publish(["before", "poison", "after"].map(|id| event(id, Some("anna")))).await?;
    let mut victim = Command::new(env::current_exe()?);
    victim.env(VICTIM, format!("kafka://{} {}", rig.outsider.brokers, rig.topic)).stdin(Stdio::null());
    let mut crashes = 0;
    while !block_in_place(|| victim.status())?.success() {
        crashes += 1;
        ensure!(crashes <= 3, "two crashes in company and one alone should be all");
    }
    let dead = rig.outsider.read(&rig.named(".dlq"), 0)?;
    let dead: Vec<_> =
        dead.iter().map(|letter| ["ce_id", "messaging-cause"].map(|name| header(letter, name))).collect();
    assert_eq!((dead, rig.committed()), (vec![[Some("poison"), Some(Cause::Crashed.as_str())]], Some(3)));
    Ok(())
}

pub(crate) fn run_as_victim() -> Option<ExitCode> {
    let setting = env::var(VICTIM).ok()?;
    let (url, topic) = setting.split_once(' ')?;
    let ended = tokio::runtime::Runtime::new().ok()?.block_on(work_until_the_last_message(url, topic));
    Some(ended.inspect_err(|error| eprintln!("{error:?}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

async fn work_until_the_last_message(url: &str, topic: &str) -> Result<()> {
    async fn work(event: Envelope, cx: Context<UnboundedSender<()>>) -> Result<(), Infallible> {
        match event.id() {
            "poison" => process::exit(1),
            "after" => _ = cx.state().send(()),
            _ => {}
        }
        Ok(())
    }
    let (bus, (done, mut last)) = (bus("billing", url).await?, unbounded_channel());
    let host = Runtime::builder(&bus).options(options(mock::LEASE)).state(done);
    let runtime = host.subscription(Subscription::new("invoices").topic(topic).on(work)).build().await?;
    tokio::time::timeout(crate::rig::PATIENCE, runtime.run_until(last.recv())).await??;
    Ok(())
}
