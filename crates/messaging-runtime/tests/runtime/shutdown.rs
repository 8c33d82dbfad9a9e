use messaging_inmemory::InMemoryTransport;
use messaging_runtime::testing::TestKit;
use messaging_runtime::{Context, ErrorKind, Runtime, Status, Subscription};
use tokio::time::{Instant, sleep};

use crate::ordering::steps;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_running_handler_finishes_and_publishes_and_the_rest_is_released() {
    let slow = async |step: Step, cx: Context| -> Handled {
        sleep(secs(10)).await;
        cx.publish(&Note(step.number))?;
        Ok(())
    };
    let mut kit = kit(|host| host.subscribe("steps", slow)).await;
    kit.bus().publish_many(&steps(1, 5)).await;
    sleep(secs(1)).await;
    kit.stop().await.unwrap();
    assert_eq!(kit.published().of::<Note>().unwrap(), [Note(0)]);

    let started = Instant::now();
    kit.start(Runtime::builder(kit.bus()).subscribe("steps", accept::<Step>)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!((kit.handled().of::<Step>().unwrap(), started.elapsed().as_secs()), (steps(1, 5), 0));
}

#[tokio::test(start_paused = true)]
async fn shutdowns_spend_no_attempts_whether_the_handler_gives_way_or_is_dropped() {
    let seen = Seen::new();
    let handler = async |step: Step, cx: Context<Seen<(u32, u32)>>| -> Handled {
        cx.state().add((step.number, cx.attempt()));
        match step.key {
            0 => cx.cancellation().cancelled().await,
            _ => std::future::pending().await,
        }
        Err("interrupted".into())
    };
    let bus = bus(InMemoryTransport::new()).await;
    bus.publish_many(&steps(2, 4)).await;
    for _ in 0..5 {
        let runtime = Runtime::builder(&bus).state(seen.clone()).subscribe("steps", handler).build().await.unwrap();
        let started = Instant::now();
        runtime.run_until(sleep(secs(1))).await.unwrap();
        assert_eq!(started.elapsed().as_secs(), 26);
    }
    let mut seen = seen.all();
    seen.sort_unstable();
    assert_eq!(seen, [[(0, 1); 5], [(1, 1); 5]].concat());
    assert!(dead_letters(&bus).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn dropping_the_runtime_gives_its_messages_back_at_once() {
    let (bus, seen) = (bus(InMemoryTransport::new()).await, Seen::new());
    let hang = async |_: Job| -> Handled { std::future::pending().await };
    let first = Running::start(Runtime::builder(&bus).subscribe("jobs", hang)).await;
    bus.publish(&Job(1)).await.unwrap();
    sleep(secs(1)).await;
    first.task.abort();
    let started = Instant::now();
    let _second = Running::start(Runtime::builder(&bus).state(seen.clone()).subscribe("jobs", note::<Job>)).await;
    assert_eq!((seen.at_least(1).await, started.elapsed().as_secs()), (vec![Job(1)], 0));
}

#[tokio::test(start_paused = true)]
async fn a_paused_subscription_starts_nothing_and_loses_nothing() {
    let mut kit = TestKit::new("shop").await.unwrap();
    let host = Runtime::builder(kit.bus()).subscribe("shared", accept::<Job>);
    let runtime = kit.start(host.subscription(Subscription::new("own").on(accept::<Job>).broadcast())).await.unwrap();
    ["shared", "own"].iter().for_each(|name| runtime.pause(name).unwrap());
    kit.bus().publish_many(&vec![Job(1); 50]).await;
    sleep(secs(600)).await;
    kit.idle().await.unwrap();
    assert_eq!((kit.handled().len(), runtime.health().status()), (0, Status::Paused));

    ["shared", "own"].iter().for_each(|name| runtime.resume(name).unwrap());
    kit.idle().await.unwrap();
    assert_eq!((kit.handled().len(), runtime.health().status()), (100, Status::Up));
    assert_eq!(runtime.pause("typo").unwrap_err().kind(), ErrorKind::InvalidName);
}

#[tokio::test(start_paused = true)]
async fn other_instances_take_the_keys_of_a_paused_one() {
    let (broker, seen) = (InMemoryTransport::new(), Seen::new());
    let (one, two) = (bus(broker.clone()).await, bus(broker).await);
    let paused = Running::start(Runtime::builder(&one).subscribe("steps", accept::<Step>)).await;
    let _other = Running::start(Runtime::builder(&two).state(seen.clone()).subscribe("steps", note::<Step>)).await;
    paused.handle.pause("steps").unwrap();
    one.publish_many(&steps(100, 100)).await;
    assert_eq!(seen.at_least(100).await.len(), 100);
}
