//! Many writers at once: processes, and publishers beside a subscriber that is being created.

use std::collections::BTreeMap;
use std::env;
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures::future::try_join_all;
use messaging_core::{Destination, Timestamp};
use messaging_ports::{Admin, Start, Transport};
use test_servers::Tests;
use tokio::time::timeout;

use crate::support::*;

const WORKER: &str = "SQL_TEST_WORKER";
const PROCESSES: u64 = 4;
const EACH: u64 = 400;
/// A key is published by one process.
const KEYS: u64 = 10 * PROCESSES;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, BOTH; processes_share_one_store, a_new_subscriber_misses_nothing_that_follows);
}

async fn processes_share_one_store(place: &Place) -> Outcome {
    let mut workers = Vec::new();
    for worker in 0..PROCESSES {
        let mut command = Command::new(env::current_exe()?);
        let child = command.env(WORKER, format!("{worker} {}", place.url)).stdout(Stdio::piped()).spawn()?;
        workers.push(tokio::task::spawn_blocking(|| child.wait_with_output()));
    }
    let mut handled = Vec::new();
    for output in try_join_all(workers).await? {
        let output = output?;
        assert!(output.status.success());
        for line in String::from_utf8(output.stdout)?.lines() {
            let (time, number) = line.split_once(' ').unwrap();
            handled.push((time.parse::<i128>()?, number.parse::<u64>()?));
        }
    }
    handled.sort_by_key(|(time, _)| *time);
    let by_key = |numbers: &mut dyn Iterator<Item = u64>| {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        numbers.for_each(|number| keys.entry(number % KEYS).or_default().push(number));
        keys
    };
    assert_eq!(by_key(&mut handled.into_iter().map(|(_, number)| number)), by_key(&mut (0..PROCESSES * EACH)));
    Ok(())
}

/// The test binary is its own worker.
pub(crate) fn run_if_worker() -> Option<ExitCode> {
    let task = env::var(WORKER).ok()?;
    let (worker, url) = task.split_once(' ').unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { timeout(2 * PATIENCE, work(worker.parse().unwrap(), url)).await.unwrap().unwrap() });
    Some(ExitCode::SUCCESS)
}

/// Publishes its share while it consumes, and leaves once the queue is empty.
async fn work(worker: u64, url: &str) -> Outcome {
    let bus = start(url, |_| {}).await?;
    let queue = bus.open(&spec("orders", "a")).await?;
    let published = AtomicBool::new(false);
    let publishing = async {
        let mine: Vec<_> = (0..EACH).map(|n| keyed(n * PROCESSES + worker, KEYS)).collect();
        for batch in mine.chunks(8) {
            send(&bus, &Destination::Topic(topic("orders")), batch.to_vec()).await?;
        }
        published.store(true, SeqCst);
        Outcome::Ok(())
    };
    let consuming = async {
        loop {
            let finished = published.load(SeqCst);
            for number in acknowledge(fetch(&*queue, 20).await?) {
                println!("{} {number}", Timestamp::now().as_nanosecond());
            }
            queue.settle().await?;
            if finished && bus.queues().await?[0].waiting == Some(0) {
                return Outcome::Ok(());
            }
            _ = timeout(Duration::from_millis(100), queue.wait()).await;
        }
    };
    tokio::try_join!(publishing, consuming)?;
    Ok(queue.close().await?)
}

async fn a_new_subscriber_misses_nothing_that_follows(place: &Place) -> Outcome {
    let (publisher, consumer) = (place.start().await?, place.start().await?);
    let (next, enough) = (AtomicU64::new(0), AtomicBool::new(false));
    let publishing = try_join_all((0..4).map(async |_| {
        while !enough.load(SeqCst) {
            let number = next.fetch_add(1, SeqCst);
            publish(&publisher, "orders", number..number + 1).await?;
        }
        Outcome::Ok(())
    }));
    let subscribing = async {
        let mut queues = Vec::new();
        for n in 0..12 {
            let before = next.load(SeqCst);
            while next.load(SeqCst) < before + 8 {
                tokio::task::yield_now().await;
            }
            let mut spec = spec("orders", &format!("s{n}"));
            spec.start = if n % 2 == 0 { Start::Default } else { Start::Oldest };
            let queue = consumer.open(&spec).await?;
            // The first takes over what was kept for it, and history must meet the present without a gap.
            queues.push((queue, if n == 0 || spec.start == Start::Oldest { 0 } else { next.load(SeqCst) }));
        }
        enough.store(true, SeqCst);
        Ok(queues)
    };
    let (_, queues) = tokio::try_join!(publishing, subscribing)?;

    for (queue, first) in queues {
        let mut numbers = Vec::new();
        while let more @ [_, ..] = &acknowledge(fetch(&*queue, 1000).await?)[..] {
            numbers.extend(more.iter().copied().filter(|number| *number >= first));
        }
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(first..next.load(SeqCst)));
    }
    Ok(())
}
