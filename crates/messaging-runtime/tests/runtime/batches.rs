use messaging_runtime::{Context, Failure, Subscription, batch};
use tokio::time::{Instant, sleep};

use crate::ordering::{assert_first_runs_in_order, steps};
use crate::support::*;

type Sizes = Context<Seen<usize>>;

async fn count<M>(items: Vec<(M, Sizes)>) -> Handled {
    items[0].1.state().add(items.len());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_batch_goes_when_it_is_full_or_its_wait_is_over() {
    let sizes = Seen::new();
    let kit = kit(|host| host.state(sizes.clone()).subscribe("jobs", batch(100, secs(5), count::<Job>))).await;
    let started = Instant::now();
    kit.bus().publish_many(&vec![Job(0); 230]).await;
    assert_eq!((sizes.at_least(2).await, started.elapsed().as_secs()), (vec![100, 100], 0));
    assert_eq!((sizes.at_least(3).await, started.elapsed().as_secs()), (vec![100, 100, 30], 5));
}

#[tokio::test(start_paused = true)]
async fn each_message_has_its_own_result_and_its_own_outgoing_messages() {
    let handler = async |items: Vec<(Job, Context)>| -> Vec<Handled> {
        let each = |(job, cx): &(Job, Context)| {
            cx.publish(&Note(job.0))?;
            if job.0 == 1 { Err(Failure::permanent("odd one out").into()) } else { Ok(()) }
        };
        items.iter().map(each).collect()
    };
    let kit = kit(|host| host.subscribe("jobs", batch(3, secs(1), handler))).await;
    kit.bus().publish_many(&[Job(0), Job(1), Job(2)]).await;
    kit.idle().await.unwrap();
    let mut notes: Vec<_> = kit.published().of::<Note>().unwrap().iter().map(|note| note.0).collect();
    notes.sort_unstable();
    assert_eq!((notes, kit.dead_lettered().of::<Job>().unwrap()), (vec![0, 2], vec![Job(1)]));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_spoils_whole_calls_dies_alone_even_with_one_attempt() {
    let handler = async |items: Vec<(Job, Context)>| -> Handled {
        assert!(items.iter().all(|(job, _)| job.0 != 13), "unlucky");
        Ok(())
    };
    for attempts in [1, 3] {
        let retry = messaging_runtime::RetryPolicy::attempts(attempts);
        let kit =
            kit(|host| host.subscription(Subscription::new("jobs").on(batch(20, secs(1), handler)).retry(retry))).await;
        kit.bus().publish_many(&(0..20).map(Job).collect::<Vec<_>>()).await;
        kit.idle().await.unwrap();
        assert_eq!((kit.handled().len(), kit.dead_lettered().of::<Job>().unwrap()), (19, vec![Job(13)]));
    }
}

#[tokio::test(start_paused = true)]
async fn keys_keep_their_order_and_a_backlog_does_not_wait() {
    let sizes = Seen::new();
    let kit = kit(|host| host.state(sizes.clone()).subscribe("steps", batch(50, secs(5), count::<Step>))).await;
    let started = Instant::now();
    kit.bus().publish_many(&steps(10, 500)).await;
    kit.idle().await.unwrap();
    assert_first_runs_in_order(&kit.handled().of().unwrap(), 10, 500);
    assert!(started.elapsed() < secs(6) && sizes.all().iter().all(|size| *size <= 10));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_turn_is_not_handler_time() {
    let slow = async |_: Vec<(Job, Context)>| -> Handled {
        sleep(secs(200)).await;
        Ok(())
    };
    let one_at_a_time = Subscription::new("jobs").on(batch(10, secs(400), slow)).concurrency(1);
    let kit = kit(|host| host.subscription(one_at_a_time)).await;
    kit.bus().publish_many(&vec![Job(0); 35]).await;
    kit.idle().await.unwrap();
    assert_eq!((kit.handled().len(), kit.retried().len()), (35, 0));
}

#[tokio::test(start_paused = true)]
async fn a_slow_message_does_not_hold_up_the_verdicts_and_keys_of_those_taken_with_it() {
    let sizes = Seen::new();
    let slow = async |_: Job| -> Handled {
        sleep(secs(100)).await;
        Ok(())
    };
    let mixed = Subscription::new("mixed").topic("mixed").on(slow).on(batch(50, secs(1), count::<Step>));
    let kit = kit(|host| host.state(sizes.clone()).subscription(mixed)).await;
    let started = Instant::now();
    kit.bus().publish(&Job(0)).topic("mixed").await.unwrap();
    for step in steps(2, 6) {
        kit.bus().publish(&step).topic("mixed").await.unwrap();
    }
    assert_eq!(sizes.at_least(3).await, [2, 2, 2]);
    assert!(started.elapsed() < secs(100));
}
