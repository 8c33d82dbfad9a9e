use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Context as _;
use messaging_ports::{Cause, DeadFilter};
use messaging_runtime::core::{Bytes, Identity};
use messaging_runtime::{Context, Envelope, Failure, Handler, Mode, RetryPolicy, Subscription};
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_failing_message_gets_three_attempts_with_doubling_delays_and_then_is_dead() {
    let seen = Seen::new();
    let fail = async |_: Job, cx: Context<Seen<(u32, Instant)>>| -> Handled {
        cx.state().add((cx.attempt(), Instant::now()));
        cx.publish(&Note(0))?;
        Err("out of paper".into())
    };
    let kit = kit(|host| host.state(seen.clone()).subscribe("printer", fail).subscribe("other", accept::<Job>)).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();

    let [(1, first), (2, second), (3, third)] = seen.all()[..] else { panic!("{:?}", seen.all()) };
    assert!((1000..=1252).contains(&(second - first).as_millis()));
    assert!((2000..=2502).contains(&(third - second).as_millis()));
    let [dead] = &dead_letters(kit.bus()).await[..] else { panic!() };
    assert_eq!(
        (dead.subscriber.as_str(), dead.reason.detail(), dead.history.failures),
        ("shop.printer", "out of paper", 3)
    );
    assert_eq!(kit.handled().len(), 1);
    assert_eq!(kit.published().of::<Note>().unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_retries_ends_with_only_the_last_attempts_messages() {
    let flaky = async |_: Job, cx: Context| -> Handled {
        cx.publish(&Note(cx.attempt()))?;
        if cx.attempt() < 25 { Err("not yet".into()) } else { Ok(()) }
    };
    let kit =
        kit(|host| host.subscription(Subscription::new("flaky").on(flaky).retry(RetryPolicy::attempts(25)))).await;
    let started = Instant::now();
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert!(started.elapsed() > secs(3600));
    assert_eq!((kit.retried().len(), kit.published().of::<Note>().unwrap()), (24, vec![Note(25)]));
}

#[tokio::test(start_paused = true)]
async fn a_class_is_found_behind_anyhow_context() {
    async fn handler(job: Job, cx: Context) -> anyhow::Result<()> {
        match (job.0, cx.attempt()) {
            (0, _) => Err(Failure::permanent("no such customer")).context("billing"),
            (_, 1) => Err(Failure::retry_after(secs(600), "slow down")).context("billing"),
            _ => Ok(()),
        }
    }
    let kit = kit(|host| host.subscribe("billing", handler)).await;
    let started = Instant::now();
    kit.bus().publish_many(&[Job(0), Job(1)]).await;
    kit.idle().await.unwrap();
    assert_eq!(started.elapsed().as_secs(), 600);
    let dead = &kit.dead_lettered()[0];
    assert_eq!((dead.attempt, dead.reason.as_ref().unwrap().detail()), (1, "billing: no such customer"));
    assert_eq!(kit.handled().of::<Job>().unwrap(), [Job(1)]);
}

#[tokio::test(start_paused = true)]
async fn panics_and_timeouts_are_failed_attempts() {
    let handler = async |job: Job| -> Handled {
        assert!(job.0 != 0, "boom");
        std::future::pending().await
    };
    let kit = kit(|host| host.subscribe("risky", handler)).await;
    let started = Instant::now();
    kit.bus().publish_many(&[Job(0), Job(1)]).await;
    kit.idle().await.unwrap();
    let dead = dead_letters(kit.bus()).await;
    assert_eq!(dead[0].reason.detail(), "the handler panicked: boom [MESSAGING_UNEXPECTED_001]");
    assert!(dead[1].reason.detail().contains("did not finish within 300s"));
    assert_eq!((kit.retried().len(), started.elapsed().as_secs() / 60), (4, 15));
}

#[tokio::test(start_paused = true)]
async fn a_huge_error_text_is_capped() {
    let fail = async |_: Job| -> Handled { Err("x".repeat(1 << 20).into()) };
    let kit = kit(|host| host.subscription(Subscription::new("loud").on(fail).retry(RetryPolicy::attempts(5)))).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert!(dead_letters(kit.bus()).await[0].reason.detail().len() <= 4096);
}

#[tokio::test(start_paused = true)]
async fn undecodable_unknown_and_expired_messages_are_dead_letters_with_their_bytes() {
    let kit = kit(|host| host.subscribe("strict", accept::<Job>)).await;
    let bus = kit.bus();
    let job_type = bus.registry().get::<Job>().unwrap().identity().clone();
    let mut sent = Vec::new();
    for (identity, data) in
        [(&job_type, "{broken"), (&job_type, r#"{"newer":1}"#), (&Identity::new("other").unwrap(), "1")]
    {
        let mut envelope = Envelope::new(bus.source(), identity);
        envelope.set_data("application/json", Bytes::from(data)).unwrap();
        envelope.set_header("kept", true).unwrap();
        bus.publish_raw(&topic("jobs"), envelope.clone()).await.unwrap();
        sent.push(envelope);
    }
    bus.publish(&Job(1)).expires_after(secs(0)).await.unwrap();
    bus.publish(&Job(2)).expires_after(secs(60)).await.unwrap();
    kit.idle().await.unwrap();

    let dead = dead_letters(bus).await;
    let causes: Vec<_> = dead.iter().map(|letter| letter.reason.cause()).collect();
    assert_eq!(causes, [Cause::Undecodable, Cause::Undecodable, Cause::UnknownType, Cause::Expired]);
    assert!(dead.iter().zip(&sent).all(|(letter, sent)| letter.body.envelope() == Some(sent)));
    assert_eq!((kit.handled().of::<Job>().unwrap(), kit.retried().len()), (vec![Job(2)], 0));
}

#[tokio::test(start_paused = true)]
async fn other_types_can_be_ignored_or_taken_raw() {
    let seen = Seen::new();
    let raw = async |envelope: Envelope, cx: Context<Seen<String>>| -> Handled {
        cx.state().add(format!("{} {} {:?} {:?}", cx.topic(), cx.subscriber(), cx.mode(), envelope.data().unwrap()));
        Ok(())
    };
    let kit = kit(|host| {
        host.state(seen.clone())
            .subscription(Subscription::new("picky").on(accept::<Job>).topic("mixed").ignore_other_types())
            .subscription(Subscription::new("raw").on(raw).topic("mixed"))
    })
    .await;
    kit.bus().publish(&Note(7)).topic("mixed").await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!(seen.all(), [format!("mixed shop.raw {:?} b\"7\"", Mode::Competing)]);
    assert_eq!((kit.handled().len(), kit.dead_lettered().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn handlers_run_in_order_once_each_until_the_first_failure() {
    struct Named(&'static str);

    impl Handler<Job, Context<Seen<&'static str>>> for Named {
        async fn handle(&self, _: Job, cx: Context<Seen<&'static str>>) -> Handled {
            cx.state().add(self.0);
            if self.0 == "fails" { Err(Failure::permanent("no").into()) } else { Ok(()) }
        }
    }

    async fn function(_: Job, cx: Context<Seen<&'static str>>) -> Handled {
        cx.state().add("function");
        Ok(())
    }

    let seen = Seen::new();
    let all =
        Subscription::new("all").on(function).on(Named("struct")).on(function).on(Named("fails")).on(Named("never"));
    let kit = kit(|host| host.state(seen.clone()).subscription(all)).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!((seen.all(), kit.dead_lettered().len()), (vec!["function", "struct", "fails"], 1));
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_reached_and_holds_across_a_subscriptions_topics() {
    async fn slow<M>(_: M, cx: Context<(AtomicUsize, Arc<AtomicUsize>)>) -> Handled {
        let (running, most) = cx.state();
        most.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        sleep(secs(1)).await;
        running.fetch_sub(1, Ordering::SeqCst);
        Ok(())
    }
    let most = Arc::new(AtomicUsize::new(0));
    let both = Subscription::new("both").on(slow::<Job>).on(slow::<Note>).concurrency(5);
    let kit = kit(|host| host.state((AtomicUsize::new(0), most.clone())).subscription(both)).await;
    let started = Instant::now();
    kit.bus().publish_many(&vec![Job(0); 50]).await;
    kit.bus().publish_many(&vec![Note(0); 50]).await;
    kit.idle().await.unwrap();
    assert_eq!((most.load(Ordering::SeqCst), kit.handled().len(), started.elapsed().as_secs()), (5, 100, 20));
}

#[tokio::test(start_paused = true)]
async fn a_context_that_outlives_its_handler_refuses_to_publish() {
    let kept = Seen::new();
    let keep = {
        let kept = kept.clone();
        move |_: Job, cx: Context| {
            kept.add(cx);
            accept(())
        }
    };
    let kit = kit(|host| host.subscribe("keeper", keep)).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert!(kept.all()[0].publish(&Note(1)).unwrap_err().message().contains("after its handler ended"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_send_fails_the_attempt_before_anything_is_published() {
    let handler = async |_: Job, cx: Context| -> Handled {
        cx.publish(&Note(1))?;
        cx.send("nobody.home", &Job(2))?;
        Ok(())
    };
    let kit = kit(|host| host.subscribe("sender", handler)).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert!(kit.dead_lettered()[0].reason.as_ref().unwrap().detail().contains("nobody.home"));
    assert_eq!(kit.published().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_idempotency_key_survives_retries_and_redrives_and_differs_by_subscriber() {
    let seen = Seen::new();
    let fail = async |_: Job, cx: Context<Seen<String>>| -> Handled {
        cx.state().add(cx.idempotency_key());
        Err("no".into())
    };
    let kit = kit(|host| host.state(seen.clone()).subscribe("one", fail).subscribe("two", fail)).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    kit.bus().transport().admin().unwrap().redrive(&DeadFilter::default()).await.unwrap();
    kit.idle().await.unwrap();
    let keys = seen.all();
    assert_eq!((keys.len(), keys.iter().collect::<std::collections::HashSet<_>>().len()), (12, 2));
}

#[tokio::test(start_paused = true)]
async fn a_slow_message_among_quick_ones_holds_up_none_of_them() {
    let seen = Seen::new();
    let handler = async |job: Job, cx: Context<Seen<Job>>| -> Handled {
        if job.0 % 500 == 499 {
            sleep(secs(100)).await;
        }
        note(job, cx).await
    };
    let kit = kit(|host| host.state(seen.clone()).subscribe("jobs", handler)).await;
    let started = Instant::now();
    kit.bus().publish_many(&(0..5000).map(Job).collect::<Vec<_>>()).await;
    assert_eq!((seen.at_least(4990).await.len(), started.elapsed().as_secs()), (4990, 0));
}

#[tokio::test(start_paused = true)]
async fn a_buffer_that_was_sent_in_part_is_not_sent_again() {
    let handler = async |_: Job, cx: Context| -> Handled {
        cx.publish(&Note(1))?;
        cx.send("nobody.home", &Note(2))?;
        Ok(())
    };
    let kit = kit(|host| host.subscribe("sender", handler)).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert!(kit.dead_lettered()[0].reason.as_ref().unwrap().detail().contains("only a part"));
    assert_eq!(kit.published().of::<Note>().unwrap(), [Note(1)]);
}
