use futures::future::join_all;
use messaging_runtime::core::{Address, Requester};
use messaging_runtime::{Context, Envelope, ErrorKind, Failure, Subscription};
use tokio::time::{Instant, sleep};

use crate::support::*;

async fn double(ask: Double, cx: Context) -> Handled<u32> {
    match ask.0 {
        0 => Err(format!("no zeros, attempt {}", cx.attempt()).into()),
        slow @ 1000.. => {
            sleep(secs(40)).await;
            Ok(slow * 2)
        }
        number => Ok(number * 2),
    }
}

#[tokio::test(start_paused = true)]
async fn each_caller_gets_its_own_reply_which_may_be_unit() {
    let kit = kit(|host| host.subscribe("doubler", double).subscribe("worker", accept::<Job>)).await;
    let replies = join_all((1..500).map(|number| kit.bus().request(&Double(number)).into_future())).await;
    assert!(replies.into_iter().map(Result::unwrap).eq((1..500).map(|number| number * 2)));
    assert_eq!(kit.bus().request(&Double(4)).to("shop.doubler").await.unwrap(), 8);
    Requester::request(kit.bus(), &Job(1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_responders_failure_comes_after_its_last_attempt_with_its_message() {
    let observer = async |_: Envelope| -> Handled { Err(Failure::permanent("only watching").into()) };
    let observing = Subscription::new("observer").on(observer).topic("doubles");
    let kit = kit(|host| host.subscribe("doubler", double).subscription(observing)).await;
    let error = kit.bus().request(&Double(0)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResponderFailed);
    assert_eq!(error.message(), "shop.doubler failed to handle the request: no zeros, attempt 3");
}

#[tokio::test(start_paused = true)]
async fn a_request_times_out_after_thirty_seconds_and_its_late_reply_is_dropped() {
    let kit = kit(|host| host.subscribe("doubler", double)).await;
    let started = Instant::now();
    assert_eq!(kit.bus().request(&Double(1000)).await.unwrap_err().kind(), ErrorKind::RequestTimeout);
    assert_eq!(started.elapsed().as_secs(), 30);
    assert_eq!(kit.bus().request(&Double(1001)).timeout(secs(60)).await.unwrap(), 2002);
    kit.idle().await.unwrap();
    assert_eq!((kit.handled().len(), kit.dead_lettered().len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn replies_go_only_to_reply_addresses() {
    let kit = kit(|host| host.subscribe("doubler", double)).await;
    let bus = kit.bus();
    bus.publish(&Double(1)).await.unwrap();
    bus.publish(&Double(2)).extension("replyto", "memory://topic/payments").await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!((kit.handled().len(), kit.published().len()), (2, 2));

    let elsewhere: Address = "memory://reply/elsewhere".parse().unwrap();
    bus.publish(&Double(3)).reply_to(&elsewhere).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!(
        (&kit.published()[3].destination, kit.published().of::<u32>().unwrap()),
        (elsewhere.destination(), vec![6])
    );
    let refused = bus.publish(&Double(4)).reply_to(&"memory://topic/payments".parse().unwrap()).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidAddress);
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_make_a_request() {
    let relay = async |job: Job, cx: Context| -> Handled {
        cx.publish(&Note(cx.bus().request(&Double(job.0)).await?))?;
        Ok(())
    };
    let kit = kit(|host| host.subscribe("doubler", double).subscribe("relay", relay)).await;
    kit.bus().publish(&Job(21)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!(kit.published().of::<Note>().unwrap(), [Note(42)]);
}
