use std::sync::Arc;

use futures::future::BoxFuture;
use messaging_inmemory::InMemoryTransport;
use messaging_runtime::{
    Bus, Context, ErrorKind, Failure, HandlerError, Runtime, Status, Subscription, Task, TaskContext,
};
use tokio::time::{Instant, sleep};

use crate::faulty::Faulty;
use crate::ordering::{assert_first_runs_in_order, steps};
use crate::support::*;

async fn faulty_bus() -> (Arc<Faulty>, Bus, Bus) {
    let broker = InMemoryTransport::new();
    let faulty = Arc::new(Faulty::on(&broker));
    (faulty.clone(), bus(faulty as Arc<dyn messaging_ports::Transport>).await, bus(broker).await)
}

#[tokio::test(start_paused = true)]
async fn a_downstream_outage_of_forty_minutes_leaves_no_dead_letters_and_keeps_order() {
    let (back, calls) = (Instant::now() + secs(40 * 60), Seen::new());
    let handler = move |_: Step, cx: Context<Seen<u32>>| async move {
        cx.state().add(cx.attempt());
        if Instant::now() < back { Err(Failure::unavailable("the tax service is down")) } else { Ok(()) }
    };
    let mut kit = messaging_runtime::testing::TestKit::new("shop").await.unwrap();
    let runtime = kit.start(Runtime::builder(kit.bus()).state(calls.clone()).subscribe("tax", handler)).await.unwrap();
    kit.bus().publish_many(&steps(20, 1000)).await;
    sleep(secs(60)).await;
    let health = runtime.health();
    assert_eq!((health.status(), health.is_ready()), (Status::Waiting, true));
    assert_eq!(health.status().to_string(), "waiting");
    assert_eq!(health.components[1].detail.as_deref(), Some("the tax service is down"));

    kit.idle().await.unwrap();
    assert!(back.elapsed() < secs(15));
    assert_first_runs_in_order(&kit.handled().of().unwrap(), 20, 1000);
    assert_eq!((kit.handled().len(), kit.dead_lettered().len(), runtime.health().status()), (1000, 0, Status::Up));
    assert!(calls.all().len() < 1400 && calls.all().iter().all(|attempt| *attempt == 1));
}

#[tokio::test(start_paused = true)]
async fn messages_that_are_always_unavailable_do_not_block_the_rest() {
    let seen = Seen::new();
    let handler = async |job: Job, cx: Context<Seen<Job>>| -> Handled {
        if job.0 == 0 { Err(Failure::unavailable("this tenant is down").into()) } else { note(job, cx).await }
    };
    let one_at_a_time = Subscription::new("jobs").on(handler).concurrency(1);
    let kit = kit(|host| host.state(seen.clone()).subscription(one_at_a_time)).await;
    kit.bus().publish_many(&vec![Job(0); 3]).await;
    sleep(secs(60)).await;
    kit.bus().publish_many(&vec![Job(1); 100]).await;
    assert_eq!(seen.at_least(100).await.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_transport_outage_shows_in_health_and_costs_no_attempts() {
    let (faulty, bus, other) = faulty_bus().await;
    let seen = Seen::new();
    let handler = async |step: Step, cx: Context<Seen<Step>>| -> Handled {
        assert_eq!(cx.attempt(), 1);
        sleep(secs(1)).await;
        cx.publish(&Note(step.number))?;
        note(step, cx).await
    };
    let running = Running::start(Runtime::builder(&bus).state(seen.clone()).subscribe("steps", handler)).await;
    other.publish_many(&steps(5, 100)).await;
    seen.at_least(20).await;

    faulty.switches().away = true;
    sleep(secs(3600)).await;
    let health = running.handle.health();
    assert!(!health.is_ready() && health.components.iter().all(|component| component.status == Status::Down));
    faulty.switches().away = false;

    until("all steps", || (95..100).all(|last| seen.all().iter().any(|step| step.number == last))).await;
    assert_first_runs_in_order(&seen.all(), 5, 100);
    until("ready again", || running.handle.health().is_ready()).await;
    assert!(dead_letters(&other).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_finished_consumer_is_replaced() {
    let (faulty, bus, _) = faulty_bus().await;
    let seen = Seen::new();
    let _running = Running::start(Runtime::builder(&bus).state(seen.clone()).subscribe("jobs", note::<Job>)).await;
    for number in 0..3 {
        faulty.switches().generation += 1;
        bus.publish(&Job(number)).await.unwrap();
        until("the job", || seen.all().contains(&Job(number))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn requests_time_out_while_the_transport_is_away_and_work_once_it_is_back() {
    let (faulty, bus, other) = faulty_bus().await;
    let double = async |ask: Double| -> Handled<u32> { Ok(ask.0 * 2) };
    let _running = Running::start(Runtime::builder(&other).subscribe("doubler", double)).await;
    assert_eq!(bus.request(&Double(1)).await.unwrap(), 2);

    faulty.switches().away = true;
    let started = Instant::now();
    let error = bus.request(&Double(2)).timeout(secs(2)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RequestTimeout);
    assert_eq!(HandlerError::from(error).kind(), messaging_runtime::core::FailureKind::Unavailable);
    assert_eq!(started.elapsed().as_secs(), 2);
    faulty.switches().generation += 1;
    faulty.switches().away = false;
    sleep(secs(30)).await;
    assert_eq!(bus.request(&Double(3)).await.unwrap(), 6);
}

#[tokio::test(start_paused = true)]
async fn build_waits_for_a_transport_that_is_away_but_not_for_ever() {
    let faulty = Faulty::default();
    faulty.switches().away = true;
    assert_eq!(Bus::builder("shop", faulty.clone()).build().await.unwrap_err().kind(), ErrorKind::Unavailable);
    let come_back = async {
        sleep(secs(10)).await;
        faulty.switches().away = false;
    };
    assert!(tokio::join!(Bus::builder("shop", faulty.clone()).build(), come_back).0.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_driver_that_dies_ends_the_runtime_with_an_error() {
    let (faulty, bus, _) = faulty_bus().await;
    let running = Running::start(Runtime::builder(&bus).subscribe("jobs", accept::<Job>)).await;
    faulty.switches().panic_on_fetch = true;
    bus.publish(&Job(1)).await.unwrap();
    assert_eq!(running.task.await.unwrap().unwrap_err().kind(), ErrorKind::TaskFailed);
    assert_eq!(running.handle.health().status(), Status::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_dies_is_reported_and_restarted() {
    struct Fragile(Seen<()>);

    impl Task for Fragile {
        fn name(&self) -> String {
            "fragile".into()
        }

        fn run(&self, context: TaskContext) -> BoxFuture<'_, messaging_runtime::Result<()>> {
            Box::pin(async move {
                self.0.add(());
                assert!(self.0.all().len() > 2, "not yet");
                context.stopping().await;
                Ok(())
            })
        }
    }
    let starts = Seen::new();
    let running =
        Running::start(Runtime::builder(&bus(InMemoryTransport::new()).await).task(Fragile(starts.clone()))).await;
    starts.at_least(2).await;
    let health = serde_json::to_value(running.handle.health()).unwrap();
    assert_eq!(health["components"][1]["status"], "down");
    assert!(health["components"][1]["detail"].as_str().unwrap().contains("it panicked: not yet"));
    until("well again", || running.handle.health().is_ready()).await;
    running.stop().await;
    assert_eq!(starts.all().len(), 3);
}
