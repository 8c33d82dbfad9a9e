use std::sync::Arc;

use futures::future::join_all;
use futures::{FutureExt, TryStreamExt};
use messaging_inmemory::{InMemoryOptions, InMemoryTransport};
use messaging_ports::{Capabilities, Transport};
use messaging_runtime::core::{DomainEvents, Publisher, Sender, Subscriber, Timestamp};
use messaging_runtime::testing::TestKit;
use messaging_runtime::{Bus, Contract, ErrorKind, Runtime, Start, Subscription};
use tokio::time::{sleep, timeout};

use crate::faulty::Faulty;
use crate::support::*;

async fn faulty_bus() -> (Arc<Faulty>, Bus) {
    let faulty = Arc::new(Faulty::default());
    (faulty.clone(), bus(faulty as Arc<dyn Transport>).await)
}

/// What a first subscriber finds.
async fn stored(bus: &Bus) -> Vec<u32> {
    let seen = Seen::new();
    let one_by_one = Subscription::new("reader").on(note::<Job>).concurrency(1);
    let runtime = Runtime::builder(bus).state(seen.clone()).subscription(one_by_one).build().await.unwrap();
    runtime.run_until(sleep(secs(60))).await.unwrap();
    seen.all().iter().map(|job| job.0).collect()
}

#[tokio::test(start_paused = true)]
async fn publish_many_gives_a_result_for_each_in_order_and_an_empty_call_touches_nothing() {
    let faulty = Faulty::default();
    faulty.switches().capabilities = Some(Capabilities::new().with_max_message_bytes(1000));
    let bus = bus(faulty.clone()).await;
    assert!(bus.publish_many::<Job, _>(&[]).await.is_empty());
    assert!(faulty.switches().sends.is_empty());

    let results = bus.publish_many(&["a".to_owned(), "b".repeat(2000), "c".to_owned()]).await;
    let kinds: Vec<_> = results.iter().map(|result| result.as_ref().err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::TooLarge), None]);
    assert_eq!(faulty.switches().sends, [2]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_arrive_during_a_write_share_the_next() {
    let (faulty, bus) = faulty_bus().await;
    faulty.switches().send_times = vec![secs(1); 50];
    let results = join_all((0..50).map(|number| bus.publish(&Job(number)).into_future())).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(faulty.switches().sends, [1, 49]);
}

#[tokio::test(start_paused = true)]
async fn a_transport_may_ask_for_smaller_writes_side_by_side() {
    let faulty = Faulty::default();
    faulty.switches().capabilities = Some(Capabilities::new().with_overlap_from(8));
    faulty.switches().send_times = vec![secs(1); 20];
    let bus = bus(faulty.clone()).await;
    let results = join_all((0..20).map(|number| bus.publish(&Job(number)).into_future())).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(faulty.switches().sends, [1, 8, 8, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_keeps_its_place_or_is_not_sent() {
    let (faulty, bus) = faulty_bus().await;
    faulty.switches().send_times = vec![secs(10)];
    assert!(timeout(secs(1), bus.publish(&Job(0))).await.is_err());
    assert!(bus.publish(&Job(1)).into_future().now_or_never().is_none());
    // Large enough to be written beside another call, were it not for the one given up.
    bus.publish_many(&vec![Job(2); 500]).await;
    assert_eq!(stored(&bus).await, [vec![0], vec![2; 500]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_large_call_keeps_its_order_through_an_outage() {
    let (faulty, bus) = faulty_bus().await;
    let jobs: Vec<_> = (0..5000).map(Job).collect();
    faulty.switches().away = true;
    let come_back = async {
        sleep(secs(20)).await;
        faulty.switches().away = false;
    };
    assert!(tokio::join!(bus.publish_many(&jobs), come_back).0.iter().all(Result::is_ok));
    assert_eq!(stored(&bus).await, (0..5000).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn errors_say_whether_the_message_may_be_stored() {
    let (faulty, bus) = faulty_bus().await;
    faulty.switches().doubt_once = true;
    bus.publish(&Job(1)).await.unwrap();
    assert_eq!(stored(&bus).await, [1, 1]);

    faulty.switches().send_times = vec![secs(100)];
    assert_eq!(bus.publish(&Job(2)).await.unwrap_err().kind(), ErrorKind::InDoubt);
    sleep(secs(100)).await;

    faulty.switches().away = true;
    let results = bus.publish_many(&vec![Job(3); 5000]).await;
    assert!(results.iter().all(|result| result.as_ref().unwrap_err().kind() == ErrorKind::Unavailable));
    assert!(results[0].as_ref().unwrap_err().message().contains("topic/jobs"));
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_is_reported_as_such() {
    let mut options = InMemoryOptions::default();
    options.capacity = 1;
    let bus = bus(InMemoryTransport::with_options(options)).await;
    let _not_running = Runtime::builder(&bus).subscribe("idle", accept::<Job>).build().await.unwrap();
    bus.publish(&Job(1)).await.unwrap();
    assert_eq!(bus.publish(&Job(2)).await.unwrap_err().code(), "MESSAGING_UNAVAILABLE_002");
}

#[tokio::test(start_paused = true)]
async fn what_the_transport_cannot_honour_is_an_error() {
    let faulty = Faulty::default();
    faulty.switches().capabilities = Some(Capabilities::new());
    let bus = bus(faulty.clone()).await;
    assert_eq!(bus.publish(&Job(1)).key("k").await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(bus.publish(&Job(1)).after(secs(1)).await.unwrap_err().message().contains("through an outbox"));
    assert_eq!(bus.replay(&topic("jobs"), Timestamp::UNIX_EPOCH).await.err().unwrap().kind(), ErrorKind::Unsupported);
    for subscription in [Subscription::new("a").broadcast(), Subscription::new("a").start(Start::Oldest)] {
        let built = Runtime::builder(&bus).subscription(subscription.on(accept::<Job>)).build().await;
        assert_eq!(built.unwrap_err().kind(), ErrorKind::Unsupported);
    }
    assert!(faulty.switches().sends.is_empty());
}

#[tokio::test(start_paused = true)]
async fn options_reach_the_envelope_and_bad_ones_are_refused() {
    let kit = TestKit::new("shop").await.unwrap();
    let publish = kit.bus().publish(&Job(1)).id("one").subject("s").key("k").correlation_id("c").topic("elsewhere");
    assert_eq!(publish.header("Priority", 2).extension("region", "eu").await.unwrap().id(), "one");
    let record = &kit.published()[0];
    let sent = &record.envelope;
    assert_eq!(record.destination.to_string(), "topic/elsewhere");
    assert_eq!(
        (sent.source(), sent.subject(), sent.key(), sent.correlation_id()),
        ("/shop", Some("s"), Some("k"), Some("c"))
    );
    assert_eq!(
        (sent.extension("region").unwrap().to_string(), sent.headers().decode().unwrap().len()),
        ("eu".to_owned(), 1)
    );

    assert_eq!(kit.bus().publish(&Job(1)).topic("No Good").await.unwrap_err().kind(), ErrorKind::InvalidTopic);
    assert_eq!(kit.bus().publish(&Job(1)).extension("No", 1).await.unwrap_err().kind(), ErrorKind::InvalidEnvelope);
}

#[tokio::test(start_paused = true)]
async fn send_reaches_one_subscriber_and_no_replay() {
    let kit = kit(|host| host.subscribe("one", accept::<Job>).subscribe("two", accept::<Job>)).await;
    let bus = kit.bus();
    bus.send("shop.one", &Job(1)).await.unwrap();
    bus.send("memory://queue/jobs/shop.one", &Job(2)).await.unwrap();
    Sender::send(bus, &Subscriber::new("shop", "one").unwrap(), &Job(3)).await.unwrap();
    Publisher::publish(bus, &Note(4)).await.unwrap();
    kit.idle().await.unwrap();
    let queues: Vec<_> = kit.handled().iter().map(|record| record.destination.to_string()).collect();
    assert_eq!(queues, ["queue/jobs/shop.one"; 3]);
    assert!(bus.replay(&topic("jobs"), Timestamp::UNIX_EPOCH).await.unwrap().try_next().await.unwrap().is_none());

    for (to, kind) in [
        ("shop.three", ErrorKind::NoSuchQueue),
        ("nameless", ErrorKind::InvalidName),
        ("memory://topic/jobs", ErrorKind::InvalidAddress),
        ("amqp://queue/jobs/shop.one", ErrorKind::InvalidAddress),
    ] {
        assert_eq!(bus.send(to, &Job(0)).await.unwrap_err().kind(), kind, "{to}");
    }
}

#[tokio::test(start_paused = true)]
async fn history_can_be_replayed_or_subscribed_to() {
    let mut kit = kit(|host| host.subscribe("first", accept::<Job>)).await;
    kit.bus().publish_many(&[Job(1), Job(2)]).await;
    let past: Vec<_> =
        kit.bus().replay(&topic("jobs"), Timestamp::UNIX_EPOCH).await.unwrap().try_collect().await.unwrap();
    assert_eq!(past.len(), 2);

    let seen = Seen::new();
    let late = Runtime::builder(kit.bus()).state(seen.clone()).subscribe("now", note::<Job>);
    kit.start(late.subscription(Subscription::new("oldest").on(note::<Job>).start(Start::Oldest))).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!((seen.all(), kit.handled().len()), (vec![Job(1), Job(2)], 4));
}

#[tokio::test(start_paused = true)]
async fn domain_events_go_out_together_or_stay_in_their_buffer() {
    let kit = TestKit::with_bus("shop", |bus| bus.message::<Job>(Contract::new())).await.unwrap();
    let mut events = DomainEvents::new();
    events.record(Job(1));
    let mut mixed = events.clone();
    mixed.record(Note(2));
    assert_eq!(kit.bus().dispatch(&mut mixed).await.unwrap_err().code(), "MESSAGING_VALIDATION_003");
    assert_eq!((mixed.len(), kit.published().len()), (2, 0));
    kit.bus().dispatch(&mut events).await.unwrap();
    assert_eq!((events.len(), kit.published()[0].envelope.source()), (0, "/jobs"));
}

#[tokio::test(start_paused = true)]
async fn close_finishes_writes_and_then_refuses_work() {
    let broker = InMemoryTransport::new();
    let faulty = Faulty::on(&broker);
    faulty.switches().send_times = vec![secs(5)];
    let closing = bus(faulty).await;
    assert!(closing.publish(&Job(1)).into_future().now_or_never().is_none());
    closing.close().await;
    assert_eq!(closing.publish(&Job(2)).await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(closing.request(&Double(2)).await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(stored(&bus(broker).await).await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_publish_to_its_own_queue_while_a_producer_keeps_it_full() {
    let mut options = InMemoryOptions::default();
    options.capacity = 50;
    let (bus, seen) = (bus(InMemoryTransport::with_options(options)).await, Seen::new());
    let handler = async |job: Job, cx: messaging_runtime::Context<Seen<Job>>| -> Handled {
        if job.0 == 0 { Ok(cx.publish(&Job(1)).map(drop)?) } else { note(job, cx).await }
    };
    let _running = Running::start(Runtime::builder(&bus).state(seen.clone()).subscribe("jobs", handler)).await;
    assert!(bus.publish_many(&vec![Job(0); 200]).await.iter().all(Result::is_ok));
    assert_eq!(seen.at_least(200).await.len(), 200);
}

#[test]
fn a_bus_outlives_the_async_runtimes_that_it_is_used_on() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (faulty, bus) = runtime().block_on(faulty_bus());
    faulty.switches().send_times = vec![secs(1); 3];
    for number in 0..3 {
        runtime().block_on(bus.publish(&Job(number)).into_future()).unwrap();
    }
}
