//! Schedules on a test clock.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::roll::LatestRoll;
use super::turn::{MOST_AT_ONCE, Player, Turn};
use super::{Missed, Schedule, timestamp};
use crate::tables::recurring::Standing;

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const LEASE: i64 = 15 * SECOND;

/// The database: its clock, the row, and what was published.
#[derive(Default)]
struct World {
    now: i64,
    row: Option<Standing>,
    fired: Vec<i64>,
    writes: usize,
}

impl World {
    fn at(time: &str) -> Self {
        Self { now: time.parse::<Timestamp>().unwrap().as_microsecond(), ..Self::default() }
    }

    /// Has each player act until it waits, then moves to the soonest time that one asks for.
    fn run(&mut self, players: &mut [Player<'_>], length: i64) {
        let end = self.now + length;
        while self.now < end {
            self.now = players.iter_mut().map(|player| self.act(player)).fold(end, i64::min);
        }
    }

    fn act(&mut self, player: &mut Player<'_>) -> i64 {
        loop {
            match player.turn(self.row.as_ref(), self.now) {
                Turn::Wait(until) => return until,
                Turn::Write(row, fired) => {
                    assert!(fired.iter().all(|time| *time <= self.now) && fired.len() <= MOST_AT_ONCE);
                    (self.row, self.writes) = (Some(row), self.writes + 1);
                    self.fired.extend(fired);
                }
            }
        }
    }

    fn start(&mut self, schedule: &Schedule, length: i64) {
        self.run(&mut [Player::new(schedule, LEASE)], length);
    }

    fn times(&self) -> Vec<String> {
        self.fired.iter().map(|time| timestamp(*time).strftime("%d %H:%M").to_string()).collect()
    }
}

fn every(seconds: u64) -> Schedule {
    Schedule::every(Duration::from_secs(seconds)).unwrap()
}

fn berlin(expression: &str) -> Schedule {
    Schedule::cron(expression, "Europe/Berlin").unwrap()
}

fn three_days(start: &str, schedule: &Schedule) -> World {
    let mut world = World::at(start);
    world.start(schedule, 72 * HOUR);
    world
}

/// In 2026 Berlin's clocks skip from 2:00 to 3:00 on 29 March, and go back from 3:00 to 2:00 on 25 October.
const BEFORE_SPRING: &str = "2026-03-27T12:00:01Z";
const BEFORE_AUTUMN: &str = "2026-10-23T12:00:01Z";

#[test]
fn an_hourly_schedule_fires_every_real_hour_through_both_changes() {
    for start in [BEFORE_SPRING, BEFORE_AUTUMN] {
        for (schedule, count) in [(berlin("0 * * * *"), 72), (berlin("30 * * * *"), 72), (every(3600), 71)] {
            let fired = three_days(start, &schedule).fired;
            assert_eq!(fired.len(), count, "{start} {}", schedule.rule);
            assert!(fired.windows(2).all(|pair| pair[1] - pair[0] == HOUR), "{start} {}", schedule.rule);
        }
    }
}

#[test]
fn a_daily_schedule_in_the_missing_hour_fires_as_that_ends() {
    assert_eq!(three_days(BEFORE_SPRING, &berlin("30 2 * * *")).times(), ["28 01:30", "29 01:00", "30 00:30"]);
}

#[test]
fn a_daily_schedule_in_the_repeated_hour_fires_in_its_first_pass() {
    assert_eq!(three_days(BEFORE_AUTUMN, &berlin("30 2 * * *")).times(), ["24 00:30", "25 00:30", "26 01:30"]);
    assert_eq!(three_days(BEFORE_AUTUMN, &berlin("30 2,9 25 * *")).times(), ["25 00:30", "25 08:30"]);
}

#[test]
fn restarts_every_twenty_seconds_do_not_shift_a_minutely_schedule() {
    let mut world = World::default();
    for _ in 0..16 {
        world.start(&every(60), 17 * SECOND);
        world.now += 3 * SECOND;
    }
    assert_eq!(world.fired, [1, 2, 3, 4, 5].map(|n| n * MINUTE));
}

#[test]
fn downtime_is_followed_by_one_none_or_all() {
    let expected: [(_, &[i64]); 3] =
        [(Missed::FireOnce, &[1, 4, 5]), (Missed::Skip, &[1, 5]), (Missed::CatchUp, &[1, 2, 3, 4, 5])];
    for (missed, hours) in expected {
        for schedule in [every(3600), berlin("0 * * * *")].map(|schedule| schedule.when_missed(missed)) {
            let mut world = World::default();
            world.start(&schedule, 90 * MINUTE);
            world.now += 3 * HOUR;
            world.start(&schedule, HOUR);
            assert_eq!(world.fired.iter().map(|time| time / HOUR).collect::<Vec<_>>(), hours, "{missed:?}");
        }
    }
}

#[test]
fn skipping_allows_a_minute() {
    for (late, fired) in [(59, 1), (60, 0)] {
        let (mut world, schedule) = (World::default(), every(3600).when_missed(Missed::Skip));
        world.start(&schedule, SECOND);
        world.now = HOUR + late * SECOND;
        world.start(&schedule, SECOND);
        assert_eq!(world.fired.len(), fired);
    }
}

#[test]
fn a_long_catch_up_comes_in_parts() {
    let (mut world, schedule) = (World::default(), every(1).when_missed(Missed::CatchUp));
    world.start(&schedule, 1);
    world.now = HOUR;
    world.start(&schedule, 1);
    assert!(world.fired.into_iter().eq((1..=3600).map(|n| n * SECOND)));
}

#[test]
fn the_last_to_start_sets_the_rule_and_the_other_takes_over_if_it_goes() {
    let (old, new, mut world) = (berlin("* * * * *"), every(100), World::default());
    let mut players = vec![Player::new(&old, LEASE)];
    world.run(&mut players, 70 * SECOND);
    players.push(Player::new(&new, LEASE));
    world.run(&mut players, 228 * SECOND);
    players.pop();
    world.run(&mut players, 70 * SECOND);
    assert_eq!(world.fired, [60, 170, 270, 300, 360].map(|n| n * SECOND));
}

#[test]
fn an_occurrence_that_falls_between_two_rules_is_not_lost() {
    let (daily, weekdays) = (berlin("0 6 * * *"), berlin("0 6 * * MON-FRI"));
    let mut world = World::at("2026-01-05T04:58:00Z");
    world.start(&daily, MINUTE);
    world.now += 2 * MINUTE;
    world.start(&weekdays, HOUR);
    assert_eq!(world.times(), ["05 05:00"], "the service was down for the deploy");

    let (mut world, mut players) = (World::at("2026-01-05T04:58:00Z"), vec![Player::new(&daily, LEASE)]);
    world.run(&mut players, MINUTE);
    players.push(Player::new(&weekdays, LEASE));
    world.run(&mut players, MINUTE - SECOND);
    players.pop();
    world.now += 2 * SECOND;
    world.run(&mut players, HOUR);
    assert_eq!(world.times(), ["05 05:00"], "the deploy was called off");
}

#[test]
fn instances_that_agree_write_only_for_an_occurrence() {
    let (mut world, schedule) = (World::default(), every(3600));
    world.run(&mut [(); 3].map(|()| Player::new(&schedule, LEASE)), 150 * MINUTE);
    assert_eq!((world.fired.len(), world.writes), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn idle_schedules_share_their_reads() {
    let (latest, reads) = (&LatestRoll::default(), &Cell::new(0));
    let schedule = async |started_after| {
        sleep(Duration::from_millis(started_after)).await;
        let mut known = Instant::now();
        loop {
            let read = async {
                reads.set(reads.get() + 1);
                sleep(Duration::from_millis(1)).await;
                Ok(Default::default())
            };
            let roll = latest.after(known, read).await.unwrap();
            assert!(roll.asked >= known);
            known = roll.asked;
            sleep_until(roll.answered + Duration::from_secs(5)).await;
        }
    };
    let mut all = std::pin::pin!(join_all((0..50).map(|n| schedule(n * 77))));
    _ = timeout(Duration::from_secs(10), &mut all).await;
    reads.set(0);
    _ = timeout(Duration::from_secs(60), &mut all).await;
    assert_eq!(reads.get(), 12);
}

#[test]
fn the_latest_missed_occurrence_is_the_last_that_catching_up_finds() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..400 {
        let expression = random.choice(["30 2 * * *", "0 * * * *", "*/20 2 * * *", "15,45 1-3 * * *"]).unwrap();
        let (schedule, start) = (berlin(expression), World::at(random.choice([BEFORE_SPRING, BEFORE_AUTUMN]).unwrap()));
        let (due, now) = (schedule.after(start.now), start.now + 35 * HOUR + random.i64(0..4 * HOUR));
        let forward = std::iter::successors(Some(due), |time| Some(schedule.after(*time)));
        let last = forward.take_while(|time| *time <= now).last();
        assert_eq!(Some(schedule.latest(due, now)), last, "{expression} at {}", timestamp(now));
    }
}

#[test]
fn a_bad_schedule_is_refused_with_the_reason() {
    let cases = [
        (Schedule::every(Duration::ZERO), "from 10 ms"),
        (Schedule::every(Duration::MAX), "to 100 years"),
        (Schedule::cron("", "UTC"), "not a cron expression"),
        (Schedule::cron("61 * * * *", "UTC"), "not a cron expression"),
        (Schedule::cron("0 0 0 1 1 * 2030", "UTC"), "not a cron expression"),
        (Schedule::cron(&"1,".repeat(600), "UTC"), "longer than"),
        (Schedule::cron("0 0 30 2 *", "UTC"), "matches no date"),
        (Schedule::cron("* * * * *", "Mars/Olympus"), "no time zone"),
    ];
    for (refused, reason) in cases {
        assert!(refused.unwrap_err().message().contains(reason), "{reason}");
    }
}
