//! Runs real relays on a paused clock, against tables and a transport that misbehave as a seed says.
//!
//! `SIMULATION_SEED` repeats one schedule, and `SIMULATION_RUNS` sets how many are tried.

mod broker;
mod tables;
mod world;

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::broker::LARGEST_MESSAGE;
use self::tables::Connection;
use self::world::{Message, World};
use super::engine::Engine;
use super::signals::Signals;
use crate::OutboxOptions;

const LEASE: Duration = millis(400);
const ATTEMPTS: u32 = 3;
/// The longest probe of a paused topic, a lease, the retries of a few messages in turn, and some slack.
const RECOVERY: Duration = millis(6000);

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn on_a_paused_clock<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(work)
}

async fn relay(world: &World, options: &OutboxOptions, signals: &Signals, stop: &CancellationToken) {
    let lease = options.own_lease();
    let store = &Connection::new(world, lease);
    Engine { store, transport: world, largest_message: LARGEST_MESSAGE, options, lease, signals, report: &drop }
        .run(stop)
        .await;
}

/// A process that is killed or stopped from time to time, and started again.
async fn process(world: &World, options: &OutboxOptions, signals: &Signals) {
    loop {
        let stop = CancellationToken::new();
        let killed = async {
            sleep(millis(world.below(600))).await;
            if !world.is_stormy() || world.chance(30) {
                stop.cancel();
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            () = killed => {}
            () = relay(world, options, signals, &stop) => {}
        }
        sleep(millis(world.below(50))).await;
    }
}

/// Its transactions follow one another, and overlap those of other publishers.
async fn publisher(world: &World, name: usize, signals: &Signals) {
    for _ in 0..5 {
        sleep(millis(world.below(120))).await;
        let rows: Vec<_> = (0..=world.below(2)).map(|_| world.write_row(name, signals)).collect();
        sleep(millis(world.below(40))).await;
        if !world.chance(15) {
            rows.into_iter().for_each(|row| world.commit(row));
        }
        if world.chance(15) {
            world.schedule(millis(world.below(300)));
        }
    }
}

async fn schedule(seed: u64) -> World {
    let world = World::new(seed, true);
    let options = OutboxOptions {
        poll_interval: millis(200),
        batch_size: [None, Some(1), Some(3)][world.below(3) as usize],
        attempts: ATTEMPTS,
        retry_delay: millis(20),
        max_retry_delay: millis(40),
        lease: Some(LEASE),
        ..OutboxOptions::default()
    };
    let signals = [Signals::default(), Signals::default()];
    let story = async {
        join_all((0..3).map(|name| publisher(&world, name, &signals[name % 2]))).await;
        sleep(millis(world.below(400))).await;
        world.calm_down();
        let deadline = Instant::now() + RECOVERY;
        while !world.state().tables.is_empty() {
            assert!(Instant::now() < deadline, "promise 7: the outbox did not empty once the faults had ended");
            sleep(millis(50)).await;
        }
    };
    tokio::select! {
        biased;
        () = story => {}
        _ = join_all(signals.iter().map(|signals| process(&world, &options, signals))) => {}
    }
    world
}

/// Returns how many messages died, and how many were repeated.
fn check(world: &World) -> (usize, usize) {
    let state = world.state();
    let dead: HashMap<_, _> = state.tables.dead.iter().map(|split| (world::number_in(split), &split.refusal)).collect();
    let (mut sent, mut latest) = (HashSet::new(), HashMap::new());
    for &(number, at) in &state.accepted {
        let Message { lane, committed, due, .. } = &state.messages[number];
        assert!(committed, "promise 6: {number} was sent and never committed");
        assert!(due.is_none_or(|due| due <= at), "{number} was sent early");
        if sent.insert(number) && !dead.contains_key(&number) {
            let before = lane.and_then(|lane| latest.insert(lane, number));
            assert!(before < Some(number), "promise 5: {number} was first sent after {before:?}");
        }
    }
    for (number, message) in state.messages.iter().enumerate().filter(|(_, message)| message.committed) {
        assert!(sent.contains(&number) || dead.contains_key(&number), "promises 2 and 6: {number} was lost");
        if let Some(refusal) = dead.get(&number).filter(|_| !message.oversized) {
            let deserved = refusal.attempts <= message.refusals && (refusal.attempts == ATTEMPTS || message.poison);
            assert!(deserved, "promise 7: {number} died as {refusal:?} after {} refusals", message.refusals);
        }
    }
    (dead.len(), state.accepted.len() - sent.len())
}

#[test]
fn the_promises_hold_in_every_schedule() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let seeds = setting("SIMULATION_SEED").map_or(0..setting("SIMULATION_RUNS").unwrap_or(500), |seed| seed..seed + 1);
    let (mut died, mut repeated) = (0, 0);
    for seed in seeds.clone() {
        let checked = catch_unwind(AssertUnwindSafe(|| check(&on_a_paused_clock(schedule(seed)))));
        let (dead, repeats) = checked.unwrap_or_else(|_| panic!("repeat this failure with SIMULATION_SEED={seed}"));
        (died, repeated) = (died + dead, repeated + repeats);
    }
    assert!(seeds.count() < 100 || died > 0 && repeated > 0, "the faults did not bite");
}

#[test]
fn a_seed_gives_one_schedule() {
    let sent = || on_a_paused_clock(schedule(7)).state().accepted.iter().map(|sent| sent.0).collect::<Vec<_>>();
    assert_eq!(sent(), sent());
}

/// Plays a story beside two relays with the default options and no faults. The first relay is in the story's process
/// and leads. Returns how long after the story's end the next message was sent.
fn delay_after(story: impl AsyncFnOnce(&World, &Signals, &CancellationToken, &CancellationToken)) -> Duration {
    on_a_paused_clock(async {
        let (world, options) = (World::new(0, false), OutboxOptions::default());
        let [(here, stop), (elsewhere, kill)] = [(); 2].map(|()| (Signals::default(), CancellationToken::new()));
        let first = kill.run_until_cancelled(relay(&world, &options, &here, &stop));
        let second = async {
            sleep(millis(1)).await;
            relay(&world, &options, &elsewhere, &CancellationToken::new()).await;
        };
        let timed = async {
            sleep(millis(60_300)).await;
            story(&world, &here, &stop, &kill).await;
            let end = Instant::now();
            sleep(millis(60_000)).await;
            world.state().accepted[0].1 - end
        };
        tokio::select! {
            delay = timed => delay,
            _ = futures::future::join(first, second) => unreachable!("the second relay is never stopped"),
        }
    })
}

#[test]
fn a_commit_in_the_relays_process_is_picked_up_in_milliseconds() {
    for (open_for, last_was_told) in [0, 3, 150, 1900].into_iter().flat_map(|time| [(time, false), (time, true)]) {
        let delay = delay_after(async |world, signals, _, _| {
            if last_was_told {
                signals.committed();
                sleep(millis(1)).await;
            }
            let row = world.write_row(0, signals);
            sleep(millis(open_for)).await;
            world.commit(row);
        });
        assert!(delay <= millis(10), "{delay:?} after {open_for} ms");
    }
}

#[test]
fn a_commit_elsewhere_is_picked_up_at_once_if_announced_and_else_within_the_poll_interval() {
    let commit = |world: &World| world.commit(world.write_row(0, &Signals::default()));
    assert!((millis(100)..=millis(1000)).contains(&delay_after(async |world, _, _, _| commit(world))));
    let announced = delay_after(async |world, _, _, _| {
        commit(world);
        world.announcements.notify_one();
    });
    assert_eq!(announced, Duration::ZERO);
}

#[test]
fn another_relay_takes_over_within_a_second_after_a_stop_and_within_the_lease_after_a_kill() {
    for (killed, limit) in [(false, millis(1000)), (true, millis(15_000))] {
        let delay = delay_after(async |world, _, stop, kill| {
            if killed { kill } else { stop }.cancel();
            sleep(millis(1)).await;
            world.commit(world.write_row(0, &Signals::default()));
        });
        assert!(delay <= limit, "{delay:?}");
    }
}

#[test]
fn an_idle_relay_asks_about_once_a_second_whether_it_works_or_stands_by() {
    delay_after(async |world, _, _, _| {
        world.state().tables.calls = 0;
        sleep(millis(60_000)).await;
        let (surveys, renewals, cleanings, claims) = (60, 12, 6, 60);
        assert_eq!(world.state().tables.calls, surveys + renewals + cleanings + claims);
        world.schedule(Duration::ZERO);
    });
}

#[test]
fn a_stream_of_single_commits_is_sent_at_once_and_marked_in_few_writes() {
    delay_after(async |world, signals, _, _| {
        for _ in 0..200 {
            world.commit(world.write_row(0, signals));
            signals.committed();
            sleep(millis(1)).await;
            let state = world.state();
            assert_eq!(state.accepted.len(), state.messages.len());
        }
        sleep(millis(20)).await;
        assert!(world.state().tables.is_empty());
        assert_eq!(world.state().tables.writes, 11);
        world.state().accepted.clear();
        world.schedule(Duration::ZERO);
    });
}

#[test]
fn a_scheduled_message_is_sent_when_it_falls_due() {
    assert_eq!(delay_after(async |world, _, _, _| world.schedule(millis(5432))), millis(5432));
}
