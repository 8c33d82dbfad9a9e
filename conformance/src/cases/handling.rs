use std::collections::HashSet;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use messaging_core::{Failure, Topic};
use messaging_ports::{Cause, Due, Queue};
use messaging_runtime::{Bus, Context, RetryPolicy, Runtime};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::admin::status;
use super::order::{each_key_in_order, publish_over_keys};
use super::scheduling::not_before;
use crate::case::{Need, cases};
use crate::consumer::id_of;
use crate::finding::{Checked, Stop, ensure, same};
use crate::hosting::{Call, Journal, retryable};
use crate::lab::{HOUR, Lab, POLL, numbered};
use crate::mortal::Mortal;

cases! {
    poison_message_dies_alone [Admin]: "A message that keeps killing its process becomes a dead letter, and no other does.",
    slow_handler_runs_once: "A handler that takes several leases runs once, although another instance is idle.",
    scheduled_message_waits_unheld [NativeSchedule]: "A message due in several leases is held by nobody, and runs once.",
    backlog_runs_key_by_key [KeyOrder]: "In a large backlog each key runs in order and alone, while the keys overlap.",
    key_order_survives_retries [KeyOrder]: "Each key is handled in order through retries, while instances come and go.",
    retrying_key_holds_up_no_other [KeyOrder]: "While one key waits for its retry, it stands still and the others flow.",
    outage_costs_no_attempts: "A handler that reports an outage spends no attempt, however often it does.",
    shutdown_finishes_what_is_running: "A shutdown lets a handler finish and publish, and hands on the rest unspent.",
    paused_instance_hands_over: "When one instance pauses a subscription, another gets all of its messages.",
    broadcast_handlers_all_run [Broadcast]: "A broadcast subscription runs on every instance, each with its own retries.",
}

async fn poison_message_dies_alone(lab: &Lab) -> Checked {
    const ALL: [&str; 4] = ["before", "poison", "after", "last"];
    lab.declare("a").await?;
    lab.publish(&ALL).await?;
    // Two crashes with all four out make suspects of them all.
    for round in 0..2 {
        let doomed = lab.open_apart(&lab.short_lived(lab.shared("a")?)).await?;
        let held = doomed.hold_all(&ALL).await?;
        if round > 0 && held.iter().all(|delivery| delivery.lease.history().crashes == 0) {
            return Err(Stop::Ignored("the transport does not count crashes".into()));
        }
        doomed.crash(held).await;
    }

    let (journal, filter, mut options) = (Journal::default(), lab.dead_of("a")?, lab.runtime_options());
    (options.lease, options.crash_limit) = (lab.settings.lease, 1);
    for _ in 0..3 {
        let death = CancellationToken::new();
        let process = Mortal { inner: lab.unstarted().await?, death: death.clone() };
        let bus = Bus::builder(lab.service.as_str(), process).build().await?;
        let subscription = journal.subscription(lab, with_poison(death.clone()));
        let runtime = Runtime::builder(&bus).options(options.clone()).subscription(subscription).build().await?;
        let settled = async {
            journal.await_successes(lab, &["before", "after", "last"]).await?;
            lab.dead_letters(&filter, 1).await
        };
        if let Some(letters) = death.run_until_cancelled(runtime.run_until(settled)).await {
            let letter = &letters??[0];
            return same("the dead letter", (&*id_of(&letter.body), letter.reason.cause()), ("poison", Cause::Crashed));
        }
    }
    Err(Stop::broken("the message is a dead letter after one crash on its own", "it was still run after two"))
}

fn with_poison(death: CancellationToken) -> impl Fn(Call, Context) -> Ready<Result<(), Failure>> {
    move |call, _| {
        if call.id() == "poison" {
            death.cancel();
        }
        ready(Ok(()))
    }
}

async fn slow_handler_runs_once(lab: &Lab) -> Checked {
    let (journal, mut options, lease) = (Journal::default(), lab.runtime_options(), lab.settings.lease);
    options.lease = lease;
    let handler = move |_, _| async move {
        sleep(3 * lease).await;
        Ok(())
    };
    let one = lab.host_with(options.clone(), journal.subscription(lab, handler)).await?;
    let other = lab.host_with(options, journal.subscription(lab, handler)).await?;
    lab.publish(&["slow"]).await?;
    let finished = async {
        journal.await_calls(lab, "slow", 1).await?;
        sleep(3 * lease).await;
        journal.await_successes(lab, &["slow"]).await
    };
    one.run_until(other.run_until(finished)).await???;
    same("the attempts", journal.attempts("slow"), [1])
}

async fn backlog_runs_key_by_key(lab: &Lab) -> Checked {
    let (journal, ids) = (Journal::default(), numbered(2000));
    lab.declare("a").await?;
    publish_over_keys(lab, &ids).await?;
    let crowd = Arc::new(Mutex::new(Crowd::default()));
    let watched = crowd.clone();
    let handler = move |call: Call, _| {
        let (crowd, key) = (watched.clone(), call.envelope.key().map(str::to_owned));
        async move {
            crowd.lock().enter(key.clone());
            sleep(Duration::from_millis(call.id().bytes().map(u64::from).sum::<u64>() % 4)).await;
            crowd.lock().running.remove(&key);
            Ok(())
        }
    };
    let runtime = lab.host(journal.subscription(lab, handler).concurrency(64)).await?;
    each_key_in_order(&runtime.run_until(journal.await_successes(lab, &ids)).await??)?;
    let crowd = crowd.lock();
    same("the times that a key ran beside itself", crowd.clashes, 0)?;
    ensure(crowd.most > 1, "different keys run at the same time", "one ran at a time")
}

/// The keys whose handlers are running.
#[derive(Default)]
struct Crowd {
    running: HashSet<Option<String>>,
    most: usize,
    clashes: usize,
}

impl Crowd {
    fn enter(&mut self, key: Option<String>) {
        self.clashes += usize::from(!self.running.insert(key));
        self.most = self.most.max(self.running.len());
    }
}

async fn scheduled_message_waits_unheld(lab: &Lab) -> Checked {
    let (journal, mut options, lease) = (Journal::default(), lab.runtime_options(), lab.settings.lease);
    options.lease = lease;
    let worker = async || lab.host_with(options.clone(), journal.subscription(lab, |_, _| async { Ok(()) })).await;
    let (one, other, restarted) = (worker().await?, worker().await?, worker().await?);
    let (asked, delay) = (Instant::now(), 3 * lease);
    lab.send_one(&lab.everyone(), lab.message("m")?, Some(Due::After(delay))).await?;
    let watch_until = async |end: Duration| {
        while asked.elapsed() < end {
            let status = if lab.has(Need::Admin) { status(lab, Some("a")).await? } else { None };
            if status.and_then(|status| status.in_flight).unwrap_or(0) > 0 || !journal.attempts("m").is_empty() {
                return not_before(asked, delay);
            }
            sleep(POLL).await;
        }
        Ok(())
    };
    let story = async {
        restarted.run_until(watch_until(lease)).await??;
        let rest = async {
            watch_until(delay).await?;
            journal.await_successes(lab, &["m"]).await?;
            // Time for a repeat to show.
            sleep(lease).await;
            Checked::Ok(())
        };
        worker().await?.run_until(rest).await?
    };
    one.run_until(other.run_until(story)).await???;
    same("the attempts", journal.attempts("m"), [1])
}

async fn key_order_survives_retries(lab: &Lab) -> Checked {
    let (journal, ids) = (Journal::default(), numbered(240));
    let handler = |call: Call, _| async move {
        sleep(Duration::from_millis(if call.id().ends_with('3') { 10 } else { 1 })).await;
        if call.id().ends_with('7') && call.attempt == 1 { Err(retryable("once more")) } else { Ok(()) }
    };
    let leaver = lab.host(journal.subscription(lab, handler)).await?;
    publish_over_keys(lab, &ids[..120]).await?;
    let joiner = lab.host(journal.subscription(lab, handler)).await?;
    let joining = async {
        journal.await_successes(lab, &ids[..20]).await?;
        let rest = async {
            publish_over_keys(lab, &ids[120..]).await?;
            journal.await_successes(lab, &ids).await
        };
        joiner.run_until(rest).await?
    };
    let (left, handled) = tokio::join!(leaver.run_until(journal.await_successes(lab, &ids[..100])), joining);
    left??;
    each_key_in_order(&handled?)
}

async fn retrying_key_holds_up_no_other(lab: &Lab) -> Checked {
    let (journal, ids) = (Journal::default(), numbered(100));
    let handler = |call: Call, _| async move { if call.id() == "stuck" { Err(retryable("later")) } else { Ok(()) } };
    let runtime = lab.host(journal.subscription(lab, handler).retry(RetryPolicy::attempts(2).delay(HOUR))).await?;
    lab.publish_keyed("k", &["stuck", "behind"]).await?;
    lab.publish_all(ids.iter().map(|id| lab.keyed(id, id)).collect::<Checked<Vec<_>>>()?).await?;
    let flowed = async { tokio::try_join!(journal.await_calls(lab, "stuck", 1), journal.await_successes(lab, &ids)) };
    runtime.run_until(flowed).await??;
    same("the calls for the message behind the stuck one", journal.attempts("behind").len(), 0)
}

async fn outage_costs_no_attempts(lab: &Lab) -> Checked {
    let (journal, calls) = (Journal::default(), Arc::new(AtomicU32::new(0)));
    let handler = move |_, _| {
        let is_down = calls.fetch_add(1, Ordering::Relaxed) < 4;
        async move { if is_down { Err(Failure::unavailable("the ledger is down")) } else { Ok(()) } }
    };
    let runtime = lab.host(journal.subscription(lab, handler)).await?;
    lab.publish(&["m"]).await?;
    runtime.run_until(journal.await_successes(lab, &["m"])).await??;
    same("the attempts", journal.attempts("m"), [1; 5])
}

async fn shutdown_finishes_what_is_running(lab: &Lab) -> Checked {
    let (journal, results) = (Journal::default(), Topic::new(&format!("{}.results", lab.topic))?);
    let observer = lab.open(&lab.spec(Queue::Shared(results.clone(), lab.subscriber("observer")?))).await?;
    let handler = move |call: Call, context: Context| {
        let results = results.clone();
        async move {
            sleep(Duration::from_millis(500)).await;
            context.publish_raw(&results, call.envelope).map(drop).map_err(Failure::permanent)
        }
    };
    let (runtime, ids) = (lab.host(journal.subscription(lab, handler).concurrency(1)).await?, numbered(10));
    lab.publish_all(ids.iter().map(|id| lab.keyed(id, "k")).collect::<Checked<Vec<_>>>()?).await?;
    runtime.run_until(journal.await_calls(lab, &ids[0], 1)).await??;

    let (started, untouched): (Vec<_>, Vec<_>) = ids.iter().partition(|id| !journal.attempts(id).is_empty());
    observer.finish(&started).await?;
    for delivery in lab.subscribe("a").await?.hold_all(&untouched).await? {
        same("the history", delivery.lease.history(), Default::default())?;
    }
    Ok(())
}

async fn paused_instance_hands_over(lab: &Lab) -> Checked {
    let (on_paused, on_active, ids) = (Journal::default(), Journal::default(), numbered(60));
    let paused = lab.host(on_paused.subscription(lab, |_, _| async { Ok(()) })).await?;
    let handle = paused.handle();
    let handover = async {
        lab.publish_keyed("k", &["first"]).await?;
        on_paused.await_successes(lab, &["first"]).await?;
        handle.pause("a")?;
        publish_over_keys(lab, &ids[..50]).await?;
        lab.publish(&ids[50..]).await?;
        let active = lab.host(on_active.subscription(lab, |_, _| async { Ok(()) })).await?;
        active.run_until(on_active.await_successes(lab, &ids)).await?
    };
    paused.run_until(handover).await?.map(drop)
}

async fn broadcast_handlers_all_run(lab: &Lab) -> Checked {
    let (steady, shaky) = (Journal::default(), Journal::default());
    let third_time = |call: Call, _| async move { if call.attempt < 3 { Err(retryable("again")) } else { Ok(()) } };
    let one = lab.host(steady.subscription(lab, |_, _| async { Ok(()) }).broadcast()).await?;
    let other = lab.host(shaky.subscription(lab, third_time).broadcast()).await?;
    lab.publish(&["m"]).await?;
    let both = async { tokio::try_join!(steady.await_successes(lab, &["m"]), shaky.await_successes(lab, &["m"])) };
    one.run_until(other.run_until(both)).await???;
    same("the attempts of each instance", (steady.attempts("m"), shaky.attempts("m")), (vec![1], vec![1, 2, 3]))
}
