use std::num::NonZeroU32;

use messaging_runtime::core::Destination;
use messaging_runtime::middleware::{CircuitBreaker, Middleware, Next, PublishMiddleware, RateLimit};
use messaging_runtime::testing::TestKit;
use messaging_runtime::{Context, Delivery, Envelope, Error, ErrorKind, Runtime, Subscription};
use tokio::time::Instant;

use crate::support::*;

struct Tracer(&'static str, Seen<String>);

impl Middleware for Tracer {
    async fn handle(&self, _: &Delivery, next: Next<'_>) -> Handled {
        self.1.add(format!("{} in", self.0));
        let result = next.run().await;
        self.1.add(format!("{} out", self.0));
        result
    }
}

impl PublishMiddleware for Tracer {
    fn before(&self, _: &Destination, envelope: &mut Envelope) -> Result<(), Error> {
        self.1.add(format!("{} before", self.0));
        if envelope.subject() == Some("forbidden") {
            return Err(Error::new(ErrorKind::Refused, "not that subject"));
        }
        envelope.set_header(self.0, true)
    }

    fn after(&self, _: &Destination, _: &Envelope, result: &Result<(), Error>) {
        self.1.add(format!("{} after {}", self.0, result.is_ok()));
    }
}

#[tokio::test(start_paused = true)]
async fn middleware_runs_in_the_stated_order() {
    let log = Seen::new();
    let tracer = |name| Tracer(name, log.clone());
    let handler = async |_: Job, cx: Context| cx.publish(&Note(1)).map(drop);
    let mut kit = TestKit::with_bus("shop", |bus| bus.publish_middleware(tracer("bus"))).await.unwrap();
    let jobs = Subscription::new("jobs").on(handler).middleware(tracer("own")).publish_middleware(tracer("own"));
    kit.start(Runtime::builder(kit.bus()).middleware(tracer("a")).subscription(jobs).middleware(tracer("b")))
        .await
        .unwrap();
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!(
        log.all().join(", "),
        "bus before, bus after true, a in, b in, own in, bus before, own before, own out, b out, a out, \
         own after true, bus after true"
    );
    assert_eq!(kit.published()[1].envelope.headers().decode().unwrap().len(), 2);
    assert_eq!(kit.bus().publish(&Job(2)).subject("forbidden").await.unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(kit.published().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_value_from_middleware_lasts_for_one_delivery() {
    struct MarkFirst;

    impl Middleware for MarkFirst {
        async fn handle(&self, delivery: &Delivery, next: Next<'_>) -> Handled {
            if delivery.envelope().subject().is_some() {
                delivery.insert(7u32);
            }
            next.run().await
        }
    }
    let handler = async |_: Job, cx: Context| cx.publish(&Note(cx.get().unwrap_or(0))).map(drop);
    let kit =
        kit(|host| host.subscription(Subscription::new("jobs").on(handler).middleware(MarkFirst).concurrency(1))).await;
    kit.bus().publish(&Job(1)).subject("marked").await.unwrap();
    kit.bus().publish(&Job(2)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!(kit.published().of::<Note>().unwrap(), [Note(7), Note(0)]);
}

#[tokio::test(start_paused = true)]
async fn a_swallowed_failure_still_sends_nothing() {
    struct Forgiving;

    impl Middleware for Forgiving {
        async fn handle(&self, _: &Delivery, next: Next<'_>) -> Handled {
            next.run().await.or(Ok(()))
        }
    }
    let handler = async |_: Job, cx: Context| -> Handled {
        cx.publish(&Note(1))?;
        panic!("after publishing")
    };
    let kit = kit(|host| host.middleware(Forgiving).subscribe("jobs", handler)).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!((kit.handled().len(), kit.published().len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_spaces_attempts_without_timing_them_out() {
    let limit = RateLimit::new(NonZeroU32::MIN, secs(60));
    let kit = kit(|host| host.middleware(limit).subscribe("jobs", accept::<Job>)).await;
    let started = Instant::now();
    kit.bus().publish_many(&vec![Job(0); 31]).await;
    kit.idle().await.unwrap();
    assert_eq!((started.elapsed().as_secs(), kit.handled().len(), kit.retried().len()), (1800, 31, 0));
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_pauses_its_own_subscription_instead_of_spending_attempts() {
    let (back, calls) = (Instant::now() + secs(3600), Seen::new());
    let handler = move |_: Job, cx: Context<Seen<()>>| async move {
        cx.state().add(());
        if Instant::now() < back { Err("connection refused") } else { Ok(()) }
    };
    let breaker = CircuitBreaker::new(3, secs(60));
    let kit =
        kit(|host| host.state(calls.clone()).middleware(breaker).subscribe("a", handler).subscribe("b", accept::<Job>))
            .await;
    kit.bus().publish_many(&vec![Job(0); 100]).await;
    until("the other subscription", || kit.handled().len() == 100).await;
    kit.idle().await.unwrap();
    assert_eq!((kit.handled().len(), kit.retried().len(), kit.dead_lettered().len()), (200, 2, 0));
    assert!(calls.all().len() <= 100 + 3 + 60);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_waited_for_the_rate_limit_heeds_a_pause_and_its_expiry() {
    let mut kit = TestKit::new("shop").await.unwrap();
    let host = Runtime::builder(kit.bus()).middleware(RateLimit::new(NonZeroU32::MIN, secs(60)));
    let runtime = kit.start(host.subscribe("jobs", accept::<Job>)).await.unwrap();
    for number in 0..2 {
        kit.bus().publish(&Job(number)).expires_after(secs(30)).await.unwrap();
    }
    kit.idle().await.unwrap();
    assert_eq!((kit.handled().len(), kit.dead_lettered().len()), (1, 1));

    kit.bus().publish_many(&vec![Job(2); 5]).await;
    tokio::time::sleep(secs(1)).await;
    runtime.pause("jobs").unwrap();
    tokio::time::sleep(secs(600)).await;
    assert_eq!(kit.handled().len(), 1);
}
