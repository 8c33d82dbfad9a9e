//! Seeded schedules of two windows on one model queue: crashes, lost and recalled leases, broken consumers, outages and
//! completions in any order. `SIMULATION_SEED` repeats one schedule, and `SIMULATION_RUNS` sets how many are tried.

use std::time::Duration;

use fastrand::Rng;
use messaging_core::{Envelope, Identity, Source};
use messaging_ports::{Body, Cause, DeadReason, Delivery, History, Hold, HoldState, Outcome, Verdicts};
use tokio::time::Instant;

use super::intake::Intake;
use super::window::{Decision, Job, Window};

const MESSAGES: usize = 16;
const KEYS: usize = 4;
const LANES: usize = 3;
const WORKERS: usize = 3;
const PREFETCH: usize = 6;
const ATTEMPTS: u32 = 3;
const LEASE: Duration = Duration::from_secs(15);

fn key_of(message: usize) -> Option<usize> {
    Some(message % (KEYS + 1)).filter(|key| *key < KEYS)
}

fn lane_of(message: usize) -> usize {
    key_of(message).unwrap_or(message) % LANES
}

fn number_of(job: &Job) -> usize {
    job.body.envelope().unwrap().id().parse().unwrap()
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Waiting(Instant),
    Out(u64),
    Gone,
}

#[derive(Clone)]
struct Stored {
    place: Place,
    history: History,
    /// What the handlers really did, which the stored history is checked against.
    failed: u32,
    succeeded: bool,
    given_up: bool,
}

struct Instance {
    window: Window,
    verdicts: Verdicts,
    running: Vec<Job>,
    expires: Instant,
    /// Holds that the queue has taken away, which the instance learns of at its next call.
    taken: Vec<Hold>,
}

impl Instance {
    fn new(now: Instant, random: Rng) -> Self {
        let mut window = Window::new(Intake::new(WORKERS, PREFETCH, 1 << 20), false, random);
        window.open(now + LEASE);
        Self { window, verdicts: Verdicts::default(), running: Vec::new(), expires: now + LEASE, taken: Vec::new() }
    }
}

struct World<'a> {
    random: Rng,
    now: Instant,
    envelopes: &'a [Envelope],
    stored: Vec<Stored>,
    holders: [Option<(usize, Hold)>; LANES],
    instances: [Instance; 2],
    tags: u64,
    faults: bool,
}

impl World<'_> {
    fn step(&mut self) {
        let who = self.random.usize(..2);
        match self.random.u8(..if self.faults { 100 } else { 94 }) {
            0..12 => self.fetch(who),
            12..42 => self.start(who),
            42..68 => self.finish(who),
            68..78 => self.settle(who),
            78..86 => self.renew(who),
            86..94 => self.pass(Duration::from_secs(1)),
            94 => self.pass(LEASE),
            95 => self.crash(who),
            96 => self.reopen(who),
            _ => self.holders[self.random.usize(..LANES)].iter().for_each(|(_, hold)| hold.recall()),
        }
    }

    fn call(&mut self, who: usize) {
        let instance = &mut self.instances[who];
        instance.taken.drain(..).for_each(|hold| hold.lose());
        instance.expires = self.now + LEASE;
    }

    fn fetch(&mut self, who: usize) {
        let Some(budget) = self.instances[who].window.budget(self.now) else { return };
        self.call(who);
        let instance = &mut self.instances[who];
        let mut deliveries = Vec::new();
        for (number, stored) in self.stored.iter_mut().enumerate() {
            if deliveries.len() < budget.messages && matches!(stored.place, Place::Waiting(due) if due <= self.now) {
                let (holder, hold) =
                    self.holders[lane_of(number)].get_or_insert_with(|| (who, instance.verdicts.hold()));
                if *holder == who && hold.state() == HoldState::Held {
                    self.tags += 1;
                    stored.place = Place::Out(self.tags);
                    let body = Body::Envelope(self.envelopes[number].clone());
                    deliveries.push(Delivery { body, lease: hold.lease(self.tags, stored.history) });
                }
            }
        }
        instance.window.admit(deliveries, self.now + LEASE);
        assert!(instance.window.held() <= PREFETCH, "the window outgrew its limit");
    }

    fn start(&mut self, who: usize) {
        let instance = &mut self.instances[who];
        if instance.running.len() == WORKERS {
            return;
        }
        let Some(job) = instance.window.take(self.now) else { return };
        let number = number_of(&job);
        assert!(
            matches!(self.holders[lane_of(number)], Some((holder, _)) if holder == who),
            "started without the lease"
        );
        let same_key = |other: usize| key_of(number).is_some() && key_of(other) == key_of(number);
        for other in &instance.running {
            assert!(!same_key(number_of(other)), "two messages of one key ran at once");
            assert!(!job.is_suspect() && !other.is_suspect(), "a suspect did not run alone");
        }
        let decided = |other: usize| self.stored[other].succeeded || self.stored[other].given_up;
        assert!(
            (0..number).filter(|other| same_key(*other)).all(decided),
            "a message overtook an earlier one of its key"
        );
        instance.running.push(job);
    }

    fn finish(&mut self, who: usize) {
        let instance = &mut self.instances[who];
        if instance.running.is_empty() {
            return;
        }
        let job = instance.running.swap_remove(self.random.usize(..instance.running.len()));
        let stored = &mut self.stored[number_of(&job)];
        let roll = self.random.u8(..if self.faults { 10 } else { 6 });
        let decision = match roll {
            0..4 => Decision::Ack,
            4..6 if job.lease.history().failures + 1 < ATTEMPTS => Decision::Retry(Duration::from_secs(2)),
            4..6 => Decision::Dead(DeadReason::new(Cause::Failed, "no")),
            6 | 7 => Decision::Unavailable,
            8 => Decision::Conflict,
            _ => Decision::Postponed,
        };
        stored.succeeded |= matches!(decision, Decision::Ack);
        stored.given_up |= matches!(decision, Decision::Dead(_));
        stored.failed += u32::from(matches!(decision, Decision::Retry(_) | Decision::Dead(_)));
        instance.window.finish(job, decision, self.now);
    }

    fn settle(&mut self, who: usize) {
        for verdict in self.instances[who].verdicts.take() {
            let Some(stored) = self.stored.iter_mut().find(|one| one.place == Place::Out(verdict.tag)) else {
                continue;
            };
            stored.history = verdict.history;
            assert!(stored.history.failures <= stored.failed, "something other than a failure spent an attempt");
            assert!(verdict.outcome != Outcome::Ack || stored.succeeded, "acknowledged without a success");
            assert!(!matches!(verdict.outcome, Outcome::Dead(_)) || stored.failed >= ATTEMPTS, "dead too early");
            stored.place = match verdict.outcome {
                Outcome::Ack | Outcome::Dead(_) => Place::Gone,
                Outcome::Retry(delay) => Place::Waiting(self.now + delay),
                Outcome::Release => Place::Waiting(self.now),
                Outcome::Keep => stored.place,
            };
        }
        for (lane, holder) in self.holders.iter_mut().enumerate() {
            let is_out =
                |(number, one): (usize, &Stored)| lane_of(number) == lane && matches!(one.place, Place::Out(_));
            holder.take_if(|_| !self.stored.iter().enumerate().any(is_out));
        }
    }

    fn renew(&mut self, who: usize) {
        self.call(who);
        self.instances[who].window.renewed(self.now + LEASE);
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        for who in 0..2 {
            self.instances[who].window.tick(self.now);
            if self.instances[who].expires <= self.now {
                self.take_lanes(who, 1);
            }
        }
    }

    fn crash(&mut self, who: usize) {
        self.take_lanes(who, 1);
        self.instances[who] = Instance::new(self.now, self.random.fork());
    }

    /// A permanent fault: the handlers go on running while a new consumer opens.
    fn reopen(&mut self, who: usize) {
        self.instances[who].window.clear();
        self.take_lanes(who, 0);
        let instance = &mut self.instances[who];
        instance.taken.clear();
        instance.expires = self.now + LEASE;
        instance.window.open(self.now + LEASE);
    }

    fn take_lanes(&mut self, who: usize, crashes: u32) {
        for (lane, holder) in self.holders.iter_mut().enumerate() {
            let Some((_, hold)) = holder.take_if(|(holder, _)| *holder == who) else { continue };
            self.instances[who].taken.push(hold);
            for (number, stored) in self.stored.iter_mut().enumerate() {
                if lane_of(number) == lane && matches!(stored.place, Place::Out(_)) {
                    stored.place = Place::Waiting(self.now);
                    stored.history.crashes += crashes;
                }
            }
        }
    }
}

fn simulate(seed: u64, envelopes: &[Envelope]) {
    let (mut random, now) = (Rng::with_seed(seed), Instant::now());
    let new = Stored {
        place: Place::Waiting(now),
        history: History::default(),
        failed: 0,
        succeeded: false,
        given_up: false,
    };
    let instances = [Instance::new(now, random.fork()), Instance::new(now, random.fork())];
    let stored = vec![new; MESSAGES];
    let mut world =
        World { random, now, envelopes, stored, holders: [None, None, None], instances, tags: 0, faults: true };
    for step in 0..20_000 {
        world.faults = step < 400;
        world.step();
        if world.stored.iter().all(|stored| stored.place == Place::Gone) {
            return;
        }
    }
    panic!("some messages were never handled or dead-lettered");
}

#[test]
fn no_schedule_loses_or_reorders_a_message_or_spends_an_attempt_on_an_outage() {
    let envelope = |number: usize| {
        let mut envelope = Envelope::new(&Source::new("/simulation").unwrap(), &Identity::new("numbered").unwrap());
        envelope.set_id(&number.to_string()).unwrap();
        key_of(number).inspect(|key| envelope.set_key(&key.to_string()).unwrap());
        envelope
    };
    let envelopes: Vec<_> = (0..MESSAGES).map(envelope).collect();
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    for seed in setting("SIMULATION_SEED").map_or(0..setting("SIMULATION_RUNS").unwrap_or(2000), |one| one..one + 1) {
        let run = std::panic::AssertUnwindSafe(|| simulate(seed, &envelopes));
        assert!(std::panic::catch_unwind(run).is_ok(), "repeat this failure with SIMULATION_SEED={seed}");
    }
}
