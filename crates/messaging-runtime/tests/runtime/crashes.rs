use messaging_inmemory::InMemoryTransport;
use messaging_ports::Cause;
use messaging_runtime::{Context, Runtime, Subscription};
use tokio::time::sleep;

use crate::faulty::Faulty;
use crate::support::*;

/// A process that is cut off from its broker for good, and then dropped, has crashed as far as the broker can tell.
#[tokio::test(start_paused = true)]
async fn a_message_that_keeps_killing_the_process_is_dead_lettered_without_its_neighbours() {
    let handler = async |job: Job, cx: Context<(Faulty, Seen<u32>)>| -> Handled {
        let (connection, handled) = cx.state();
        if job.0 == 3 {
            connection.switches().away = true;
        }
        sleep(secs(1)).await;
        if !connection.switches().away {
            handled.add(job.0);
        }
        Ok(())
    };
    let (broker, handled) = (InMemoryTransport::new(), Seen::new());
    let observer = bus(broker.clone()).await;
    observer.publish_many(&(0..8).map(Job).collect::<Vec<_>>()).await;

    let mut crashes = 0;
    while dead_letters(&observer).await.is_empty() {
        let connection = Faulty::on(&broker);
        let host = Runtime::builder(&bus(connection.clone()).await).state((connection.clone(), handled.clone()));
        let running = Running::start(host.subscription(Subscription::new("jobs").on(handler))).await;
        sleep(secs(10)).await;
        running.task.abort();
        sleep(secs(30)).await;
        crashes += u32::from(connection.switches().away);
        assert!(crashes <= 7, "two crashes in company and five alone should be all");
    }
    let [dead] = &dead_letters(&observer).await[..] else { panic!("a neighbour died too") };
    assert_eq!((dead.reason.cause(), dead.history.failures, dead.history.solo_crashes), (Cause::Crashed, 0, 5));
    let mut handled = handled.all();
    handled.sort_unstable();
    assert_eq!(handled, [0, 1, 2, 4, 5, 6, 7]);
}
