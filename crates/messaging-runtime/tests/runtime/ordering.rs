use std::collections::HashSet;
use std::time::Duration;

use messaging_inmemory::InMemoryTransport;
use messaging_runtime::{Context, Failure, RetryPolicy, Runtime, Subscription};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::support::*;

pub(crate) fn steps(keys: u32, count: u32) -> Vec<Step> {
    (0..count).map(|number| Step { key: number % keys, number }).collect()
}

/// Repeats are allowed, and must not run ahead.
pub(crate) fn assert_first_runs_in_order(seen: &[Step], keys: u32, count: u32) {
    let mut next: Vec<u32> = (0..keys).collect();
    for Step { key, number } in seen {
        assert!(*number <= next[*key as usize], "step {number} of key {key} ran early");
        next[*key as usize] = next[*key as usize].max(number + keys);
    }
    assert!(next.iter().all(|next| *next >= count), "some steps never ran");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_key_runs_in_order_and_alone_on_several_instances_while_keys_overlap() {
    struct Watch {
        running: Mutex<HashSet<u32>>,
        clashes: Seen<u32>,
        overlaps: Seen<()>,
        done: Seen<Step>,
    }
    async fn handler(step: Step, cx: Context<std::sync::Arc<Watch>>) -> Handled {
        let watch = cx.state();
        if !watch.running.lock().insert(step.key) {
            watch.clashes.add(step.key);
        }
        for _ in 0..step.number * 7 % 5 {
            tokio::task::yield_now().await;
        }
        if watch.running.lock().len() > 1 {
            watch.overlaps.add(());
        }
        watch.running.lock().remove(&step.key);
        if step.number.is_multiple_of(97) && cx.attempt() == 1 {
            return Err("once".into());
        }
        watch.done.add(step);
        Ok(())
    }
    let watch = Watch { running: Mutex::default(), clashes: Seen::new(), overlaps: Seen::new(), done: Seen::new() };
    let (watch, broker) = (std::sync::Arc::new(watch), InMemoryTransport::new());
    let mut hosts = Vec::new();
    bus(broker.clone()).await.publish_many(&steps(10, 5000)).await;
    for _ in 0..3 {
        let retry = RetryPolicy::default().delay(Duration::from_millis(1));
        let subscription = Subscription::new("steps").on(handler).concurrency(32).retry(retry);
        let bus = bus(broker.clone()).await;
        hosts.push(Running::start(Runtime::builder(&bus).state(watch.clone()).subscription(subscription)).await);
    }
    let done = watch.done.at_least(5000).await;
    assert_first_runs_in_order(&done, 10, 5000);
    assert_eq!(watch.clashes.all(), [0u32; 0]);
    assert!(!watch.overlaps.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_retrying_key_holds_back_only_itself_and_a_dead_letter_lets_it_move_on() {
    let handler = async |step: Step| -> Handled { if step.number == 0 { Err("stuck".into()) } else { Ok(()) } };
    let kit = kit(|host| host.subscribe("steps", handler)).await;
    kit.bus().publish_many(&steps(1, 3000)).await;
    kit.bus().publish(&Step { key: 1, number: 5000 }).await.unwrap();
    kit.idle().await.unwrap();
    let handled: Vec<_> = kit.handled().of::<Step>().unwrap().iter().map(|step| step.number).collect();
    assert_eq!(handled, [5000].into_iter().chain(1..3000).collect::<Vec<_>>());
    assert_eq!(dead_letters(kit.bus()).await[0].history.failures, 3);
}

#[tokio::test(start_paused = true)]
async fn a_live_worker_keeps_its_message_for_many_leases() {
    let (broker, seen) = (InMemoryTransport::new(), Seen::new());
    let slow = async |job: Job, cx: Context<Seen<Job>>| -> Handled {
        cx.state().add(job);
        sleep(secs(60)).await;
        Ok(())
    };
    let (one, two) = (bus(broker.clone()).await, bus(broker).await);
    let first = Running::start(Runtime::builder(&one).state(seen.clone()).subscribe("slow", slow)).await;
    let _second = Running::start(Runtime::builder(&two).state(seen.clone()).subscribe("slow", slow)).await;
    one.publish(&Job(1)).await.unwrap();
    sleep(secs(200)).await;
    first.stop().await;
    assert_eq!(seen.all(), [Job(1)]);
}

#[tokio::test(start_paused = true)]
async fn slow_handlers_leave_the_backlog_to_other_instances() {
    let (broker, seen) = (InMemoryTransport::new(), Seen::new());
    let slow = async |_: Job, cx: Context<Seen<String>>| -> Handled {
        sleep(secs(10)).await;
        cx.state().add(cx.bus().instance().to_string());
        Ok(())
    };
    let (one, two) = (bus(broker.clone()).await, bus(broker).await);
    let _first = Running::start(Runtime::builder(&one).state(seen.clone()).subscribe("slow", slow)).await;
    one.publish_many(&vec![Job(0); 320]).await;
    sleep(secs(1)).await;
    let _second = Running::start(Runtime::builder(&two).state(seen.clone()).subscribe("slow", slow)).await;
    let by_second = seen.at_least(320).await.iter().filter(|instance| *instance == two.instance().as_str()).count();
    assert!((140..=180).contains(&by_second), "{by_second}");
}

#[tokio::test(start_paused = true)]
async fn conflicts_spend_no_attempts() {
    let tries = Seen::new();
    let handler = async |_: Step, cx: Context<Seen<u32>>| -> Handled {
        cx.state().add(cx.attempt());
        if cx.state().all().len() < 10 { Err(Failure::conflict("deadlock").into()) } else { Ok(()) }
    };
    let kit = kit(|host| host.state(tries.clone()).subscribe("steps", handler)).await;
    kit.bus().publish_many(&steps(1, 1)).await;
    kit.idle().await.unwrap();
    assert_eq!((tries.all(), kit.handled().len()), (vec![1; 10], 1));
}
