use messaging_inmemory::InMemoryTransport;
use messaging_runtime::extend::Registration;
use messaging_runtime::{
    Bus, BusOptions, Context, Envelope, ErrorKind, Message, Runtime, RuntimeOptions, Start, Status, Subscription,
};
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Deserialize, Message, Serialize)]
#[message(identity = "urn:message:shop:same")]
struct One;

#[derive(Deserialize, Message, Serialize)]
#[message(identity = "urn:message:shop:same")]
struct Other;

#[tokio::test]
async fn mistakes_are_reported_by_build_and_create_nothing() {
    let bus = bus(InMemoryTransport::new()).await;
    let jobs = || Subscription::new("a").on(accept::<Job>);
    let exclusive =
        |number: u32| Registration::typed(move |_: Job, _: Context| accept(number)).exclusive("transactional");
    let mistakes = [
        (Subscription::new("empty"), "shop.empty: it has no handler"),
        (Subscription::new("Bad Name").on(accept::<Job>), "Bad Name"),
        (Subscription::new("fine").on(accept::<Note>), "two subscriptions are named \"fine\""),
        (Subscription::new("raw").on(async |_: Envelope| accept(()).await), "name one with `topic`"),
        (Subscription::new("twins").on(accept::<One>).on(accept::<Other>), "urn:message:shop:same"),
        (Subscription::new("a").on(exclusive(1)).on(exclusive(2)), "two transactional handlers"),
        (jobs().topic("jobs.dlq"), "jobs.dlq"),
        (jobs().concurrency(0), "`subscriptions.a.concurrency`"),
        (jobs().broadcast().start(Start::Oldest), "always starts now"),
    ];
    for (subscription, expected) in mistakes {
        let error = Runtime::builder(&bus)
            .subscribe("fine", accept::<Job>)
            .subscription(subscription)
            .build()
            .await
            .unwrap_err();
        assert!(error.message().contains(expected), "{error}");
    }
    assert!(bus.transport().admin().unwrap().queues().await.unwrap().is_empty());
    assert_eq!(
        Bus::builder("No Good", InMemoryTransport::new()).build().await.unwrap_err().kind(),
        ErrorKind::InvalidName
    );
}

#[tokio::test]
async fn configuration_wins_over_code_and_the_runtime_lists_the_result() {
    let options = r#"{ "grace": "1m 30s", "concurrency": 4, "subscriptions": { "audit": { "concurrency": 2 } } }"#;
    let options: RuntimeOptions = serde_json::from_str(options).unwrap();
    assert_eq!(options.grace, secs(90));
    let bus = bus(InMemoryTransport::new()).await;
    let host = || Runtime::builder(&bus).options(options.clone()).subscribe("jobs", accept::<Job>);
    assert!(host().build().await.unwrap_err().message().contains("`subscriptions.audit` names no subscription"));

    let audit = Subscription::new("audit").on(accept::<Job>).on(accept::<Note>).concurrency(8);
    let runtime = host().subscription(audit).build().await.unwrap().handle();
    let listed: Vec<_> =
        runtime.subscriptions().map(|one| (one.subscriber.as_str(), one.topics.len(), one.concurrency)).collect();
    assert_eq!(listed, [("shop.jobs", 1, 4), ("shop.audit", 2, 2)]);
    assert_eq!(runtime.health().status(), Status::Starting);
}

#[test]
fn unknown_keys_and_bad_values_are_named() {
    for (json, key) in [
        (r#"{ "graze": "1s" }"#, "graze"),
        (r#"{ "grace": "soon" }"#, "`grace`"),
        (r#"{ "retry": { "attempts": -1 } }"#, "`retry.attempts`"),
        (r#"{ "subscriptions": { "a": { "handler_timeout": 5 } } }"#, "`subscriptions.a.handler_timeout`"),
    ] {
        let error = serde_json::from_str::<RuntimeOptions>(json).unwrap_err().to_string();
        assert!(error.contains(key), "{error}");
    }
    assert!(
        serde_json::from_str::<BusOptions>(r#"{ "instance": "-" }"#).unwrap_err().to_string().contains("`instance`")
    );
}

#[tokio::test(start_paused = true)]
async fn a_renamed_type_reads_its_old_messages_on_their_old_topic() {
    #[derive(Deserialize, Message, Serialize)]
    #[message(identity = "urn:message:shop:new", alias = "urn:message:shop:old")]
    struct New(u32);

    let kit = kit(|host| host.subscribe("reader", accept::<New>)).await;
    let mut old = Envelope::new(kit.bus().source(), &"urn:message:shop:old".parse().unwrap());
    old.set_data("application/json", "1".into()).unwrap();
    kit.bus().publish_raw(&topic("shop.old"), old).await.unwrap();
    kit.bus().publish(&New(2)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!(kit.handled().of::<New>().unwrap().iter().map(|new| new.0).sum::<u32>(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_configured_retry_setting_keeps_the_others() {
    let options = r#"{ "retry": { "delay": "1m" }, "subscriptions": { "jobs": { "retry": { "attempts": 2 } } } }"#;
    let fail = async |_: Job| -> Handled { Err("no".into()) };
    let kit = kit(|host| host.options(serde_json::from_str(options).unwrap()).subscribe("jobs", fail)).await;
    let started = tokio::time::Instant::now();
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!((kit.retried().len(), started.elapsed().as_secs() / 60), (1, 1));
}
