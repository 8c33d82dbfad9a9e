use messaging_inmemory::InMemoryTransport;
use messaging_runtime::core::InstanceId;
use messaging_runtime::{Bus, BusOptions, Context, ErrorKind, Mode, Runtime, Subscription};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_live_instance_gets_a_copy() {
    let (broker, seen) = (InMemoryTransport::new(), Seen::new());
    let (one, two) = (bus(broker.clone()).await, bus(broker).await);
    let host = |bus| {
        Runtime::builder(bus).state(seen.clone()).subscription(Subscription::new("cache").on(note::<Job>).broadcast())
    };
    let (_first, second) = (Running::start(host(&one)).await, Running::start(host(&two)).await);
    one.publish(&Job(1)).await.unwrap();
    seen.at_least(2).await;

    second.stop().await;
    one.publish(&Job(2)).await.unwrap();
    let _second = Running::start(host(&two)).await;
    one.publish(&Job(3)).await.unwrap();
    let mut numbers: Vec<_> = seen.at_least(5).await.iter().map(|job| job.0).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, [1, 1, 2, 3, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_dropped_after_its_attempts() {
    let fail = async |_: Job, cx: Context| -> Handled { Err(format!("{:?}", cx.mode()).into()) };
    let kit = kit(|host| host.subscription(Subscription::new("cache").on(fail).broadcast())).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!(kit.retried().len(), 2);
    assert_eq!(kit.dead_lettered()[0].reason.as_ref().unwrap().detail(), format!("{:?}", Mode::Broadcast));
    assert!(dead_letters(kit.bus()).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn two_live_instances_with_one_id_fail_at_start() {
    let broker = InMemoryTransport::new();
    let host = async || {
        let mut options = BusOptions::default();
        options.instance = Some(InstanceId::new("pod-0").unwrap());
        let bus = Bus::builder("shop", broker.clone()).options(options).build().await.unwrap();
        Runtime::builder(&bus).subscription(Subscription::new("cache").on(accept::<Job>).broadcast())
    };
    let _first = Running::start(host().await).await;
    assert_eq!(host().await.build().await.unwrap_err().kind(), ErrorKind::DuplicateRegistration);
}
