use anyhow::Result;
use messaging_admin::display::{QUEUE_HEADINGS, queue_figures};
use messaging_core::Timestamp;
use serde_json::json;

use crate::output::Output;
use crate::target::Target;
use crate::terminal::note;

pub(crate) async fn run(target: &Target, output: Output) -> Result<()> {
    let queues = target.operator().await?.status().await?;
    let now = Timestamp::now();
    let mut list = output.list(&[&["Topic", "Subscriber"][..], &QUEUE_HEADINGS].concat(), usize::MAX).numbers(2..8);
    let has_estimates = queues.iter().any(|queue| queue.waiting_is_estimate || queue.scheduled_is_estimate);
    for queue in queues {
        let estimates = [("waiting", queue.waiting_is_estimate), ("scheduled", queue.scheduled_is_estimate)];
        let estimated: Vec<_> = estimates.into_iter().filter_map(|(name, is_one)| is_one.then_some(name)).collect();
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
            "has_consumer": queue.has_consumer,
            "estimated": estimated,
        });
        list.add([queue.topic.to_string(), subscriber].into_iter().chain(queue_figures(&queue, now)), &record)?;
    }
    list.finish("There are no queues yet.")?;
    if has_estimates && !output.json {
        note("A figure with ~ is an estimate, since there were too many to count.");
    }
    Ok(())
}
