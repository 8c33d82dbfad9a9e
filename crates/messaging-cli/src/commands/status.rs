use anyhow::Result;
use messaging_admin::display::{QUEUE_HEADINGS, queue_figures};
use messaging_core::Timestamp;
use serde_json::json;

use crate::output::Output;
use crate::target::Target;

pub(crate) async fn run(target: &Target, output: Output) -> Result<()> {
    let queues = target.operator().await?.status().await?;
    let now = Timestamp::now();
    let mut list = output.list(&[&["Topic", "Subscriber"][..], &QUEUE_HEADINGS].concat(), usize::MAX).numbers(2..8);
    for queue in queues {
        let subscriber = queue.subscriber.as_ref().map_or("(none yet)".into(), ToString::to_string);
        let record = json!({
            "topic": queue.topic,
            "subscriber": queue.subscriber,
            "waiting": queue.waiting,
            "in_flight": queue.in_flight,
            "scheduled": queue.scheduled,
            "dead": queue.dead,
            "oldest": queue.oldest,
            "last_seen": queue.last_seen,
        });
        list.add([queue.topic.to_string(), subscriber].into_iter().chain(queue_figures(&queue, now)), &record)?;
    }
    list.finish("There are no queues yet.")
}
