use messaging_runtime::{Context, extend};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn scheduled_messages_come_on_time_unless_cancelled() {
    let kit = kit(|host| host.subscribe("jobs", accept::<Job>)).await;
    let bus = kit.bus();
    sleep(secs(1000)).await;
    let in_two_hours = extend::now(bus) + secs(7200);
    let first = bus.publish(&Job(1)).after(secs(3600)).await.unwrap();
    bus.publish(&Job(2)).at(in_two_hours).await.unwrap();
    let cancelled = bus.publish(&Job(3)).after(secs(60)).await.unwrap();
    assert!(bus.cancel(&cancelled.token()).await.unwrap());
    assert_eq!(kit.scheduled()[1].due, Some(in_two_hours));

    for (wait, expected) in [(3599, 0), (2, 1), (3598, 1), (2, 2)] {
        sleep(secs(wait)).await;
        kit.idle().await.unwrap();
        assert_eq!(kit.handled().len(), expected);
    }
    assert!(!bus.cancel(&first.token()).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_handler_schedules_only_if_it_succeeds() {
    let remind = async |_: Job, cx: Context| -> Handled {
        cx.publish_with(&Note(cx.attempt()), |note| note.after(secs(86_400)))?;
        if cx.attempt() == 1 { Err("again".into()) } else { Ok(()) }
    };
    let kit = kit(|host| host.subscribe("reminders", remind)).await;
    kit.bus().publish(&Job(1)).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!((kit.scheduled().of::<Note>().unwrap(), kit.published().len()), (vec![Note(2)], 1));
}
