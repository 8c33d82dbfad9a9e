//! The messages of one queue that are in memory, and every decision about which runs next. It does no I/O and reads
//! no clock.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::mem;
use std::time::Duration;

use foldhash::HashMap;
use messaging_ports::{Body, Budget, DeadReason, Delivery, History, HoldState, Lease};
use tokio::time::Instant;

use super::intake::{Appetite, Intake, Load};
use crate::backoff::Backoff;

const PROBE: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));
const CONFLICT: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
/// After this many crashes a message runs alone.
const SUSPECT_AFTER: u32 = 2;

/// What follows an attempt.
#[derive(Debug)]
pub(crate) enum Decision {
    Ack,
    Dead(DeadReason),
    /// The only decision after which the message comes again with an attempt spent.
    Retry(Duration),
    Conflict,
    Unavailable,
    /// It did not get a fair run, as at shutdown.
    Postponed,
}

/// A message in the window.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) body: Body,
    pub(crate) lease: Lease,
    /// Whether it has waited already, for its key or a retry.
    pub(crate) waited: bool,
    /// Two keys with one hash merely take turns.
    key: Option<u64>,
    size: usize,
    session: u32,
    pub(crate) conflicts: u32,
    probe: bool,
    /// Its last attempt said that something is unavailable.
    stalled: bool,
}

impl Job {
    pub(crate) fn is_suspect(&self) -> bool {
        let history = self.lease.history();
        history.crashes >= SUSPECT_AFTER || history.solo_crashes > 0
    }
}

/// Something that handlers need is down, so one message at a time finds out whether it is back.
#[derive(Clone, Copy, Debug)]
enum Probe {
    At(Instant),
    Due,
    Running,
}

#[derive(Debug)]
pub(crate) struct Window {
    ready: VecDeque<Job>,
    /// An entry means that the key's first message is ready, running or delayed. It holds those behind that one.
    keys: HashMap<u64, VecDeque<Job>>,
    delayed: BTreeMap<(Instant, u64), Job>,
    delays: u64,
    /// How many of `ready` are stalled. They leave room for fresh messages, which may well get through.
    stalled: usize,
    running: usize,
    most_running: usize,
    held: usize,
    bytes: usize,
    alone: bool,
    gave_verdicts: bool,
    probe: Option<Probe>,
    failed_probes: u32,
    session: u32,
    /// Until when the leases are known to last. `None` between sessions.
    valid_until: Option<Instant>,
    paused: bool,
    retry_in_place: bool,
    intake: Intake,
    random: fastrand::Rng,
}

impl Window {
    /// `retry_in_place` keeps unkeyed retries here too, for a queue that has no other consumer.
    pub(crate) fn new(intake: Intake, retry_in_place: bool, random: fastrand::Rng) -> Self {
        Self {
            ready: VecDeque::new(),
            keys: HashMap::default(),
            delayed: BTreeMap::new(),
            delays: 0,
            stalled: 0,
            running: 0,
            most_running: usize::MAX,
            held: 0,
            bytes: 0,
            alone: false,
            gave_verdicts: false,
            probe: None,
            failed_probes: 0,
            session: 0,
            valid_until: None,
            paused: false,
            retry_in_place,
            intake,
            random,
        }
    }

    /// For workers that run several messages at once, so that their number is no limit.
    pub(crate) fn limit_running(&mut self, most: usize) {
        self.most_running = most;
    }

    /// Begins a session with a newly opened consumer.
    pub(crate) fn open(&mut self, valid_until: Instant) {
        self.valid_until = Some(valid_until);
    }

    /// Starts nothing more in this session.
    pub(crate) fn shut(&mut self) {
        self.valid_until = None;
    }

    /// Ends the session and releases what is not running. What is running is released if it needs another turn.
    pub(crate) fn clear(&mut self) {
        self.shut();
        self.session = self.session.wrapping_add(1);
        self.sweep();
    }

    pub(crate) fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// Notes a renewal, and lets go of whatever the transport has recalled or lost.
    pub(crate) fn renewed(&mut self, valid_until: Instant) {
        self.extend(valid_until);
        self.sweep();
    }

    /// Takes in a fetch, whose leases last until `valid_until`.
    pub(crate) fn admit(&mut self, deliveries: Vec<Delivery>, valid_until: Instant) {
        if self.held == 0 {
            self.extend(valid_until);
        }
        for Delivery { body, lease } in deliveries {
            let key = body.envelope().and_then(|envelope| envelope.key()).map(|key| self.keys.hasher().hash_one(key));
            let size = body.size();
            let job = Job {
                body,
                lease,
                waited: false,
                key,
                size,
                session: self.session,
                conflicts: 0,
                probe: false,
                stalled: false,
            };
            self.held += 1;
            self.bytes += size;
            match key.map(|key| self.keys.entry(key)) {
                Some(Entry::Occupied(behind)) => behind.into_mut().push_back(job),
                Some(Entry::Vacant(free)) => {
                    free.insert(VecDeque::new());
                    self.ready.push_back(job);
                }
                None => self.ready.push_back(job),
            }
        }
    }

    /// Whether [`take`](Self::take) is worth a call.
    pub(crate) fn has_work(&self, now: Instant) -> bool {
        self.ready.front().is_some_and(|next| self.running == 0 || !next.is_suspect())
            && self.is_live(now)
            && !self.alone
            && self.running < self.most_running
            && matches!(self.probe, None | Some(Probe::Due))
    }

    /// The next message to run. Each must come back through [`finish`](Self::finish).
    pub(crate) fn take(&mut self, now: Instant) -> Option<Job> {
        while self.has_work(now) {
            let mut job = self.ready.pop_front()?;
            self.stalled -= usize::from(mem::take(&mut job.stalled));
            if !self.owns(&job) {
                self.retire(job).release();
                continue;
            }
            self.running += 1;
            self.alone = job.is_suspect();
            job.probe = self.probe.is_some();
            self.probe = job.probe.then_some(Probe::Running);
            return Some(job);
        }
        None
    }

    /// Whether a job that was taken a while ago may still start.
    pub(crate) fn may_start(&self, job: &Job, now: Instant) -> bool {
        self.is_live(now) && self.owns(job)
    }

    pub(crate) fn finish(&mut self, mut job: Job, decision: Decision, now: Instant) {
        self.running -= 1;
        self.alone = false;
        self.follow_outage(&job, &decision, now);
        match decision {
            Decision::Ack => self.complete(job).ack(),
            Decision::Dead(reason) => self.complete(job).dead_letter(reason),
            Decision::Retry(delay) if job.key.is_none() && !self.retry_in_place => self.complete(job).retry(delay),
            Decision::Retry(delay) => {
                let history = job.lease.history();
                job.lease.record(History { failures: history.failures.saturating_add(1), ..history });
                self.gave_verdicts = true;
                self.delay(job, now + delay);
            }
            Decision::Conflict => {
                job.conflicts = job.conflicts.saturating_add(1);
                let delay = CONFLICT.delay_with(job.conflicts, self.random.f64());
                self.delay(job, now + delay);
            }
            // To the back, so that one message that always says so cannot hold up the rest.
            Decision::Unavailable => {
                self.stalled += 1;
                self.ready.push_back(Job { waited: true, stalled: true, ..job });
            }
            Decision::Postponed => self.ready.push_front(job),
        }
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub(crate) fn next_tick(&self) -> Option<Instant> {
        let probe = if let Some(Probe::At(time)) = self.probe { Some(time) } else { None };
        self.delayed.keys().next().map(|(time, _)| *time).into_iter().chain(probe).min()
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        if matches!(self.probe, Some(Probe::At(time)) if time <= now) {
            self.probe = Some(Probe::Due);
        }
        while let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            self.ready.push_front(first.remove());
        }
    }

    pub(crate) fn appetite(&self) -> Appetite {
        self.intake.appetite(self.load())
    }

    pub(crate) fn budget(&mut self, now: Instant) -> Option<Budget> {
        self.intake.budget(self.load(), now)
    }

    /// Whether there have been verdicts since the last call.
    pub(crate) fn take_verdict_mark(&mut self) -> bool {
        mem::take(&mut self.gave_verdicts)
    }

    pub(crate) fn running(&self) -> usize {
        self.running
    }

    #[cfg(any(test, feature = "testing"))]
    pub(crate) fn held(&self) -> usize {
        self.held
    }

    pub(crate) fn in_outage(&self) -> bool {
        self.probe.is_some() && self.held > 0
    }

    fn load(&self) -> Load {
        Load { runnable: self.ready.len() - self.stalled + self.running, held: self.held, bytes: self.bytes }
    }

    fn is_live(&self, now: Instant) -> bool {
        !self.paused && self.valid_until.is_some_and(|end| now < end)
    }

    fn owns(&self, job: &Job) -> bool {
        job.session == self.session && job.lease.state() == HoldState::Held
    }

    fn extend(&mut self, valid_until: Instant) {
        self.valid_until = self.valid_until.map(|old| old.max(valid_until));
    }

    fn follow_outage(&mut self, job: &Job, decision: &Decision, now: Instant) {
        match decision {
            Decision::Unavailable if job.probe || self.probe.is_none() => {
                self.failed_probes = if job.probe { self.failed_probes.saturating_add(1) } else { 1 };
                self.probe = Some(Probe::At(now + PROBE.delay_with(self.failed_probes, self.random.f64())));
            }
            Decision::Postponed if job.probe => self.probe = Some(Probe::Due),
            _ if job.probe => self.probe = None,
            _ => {}
        }
    }

    fn delay(&mut self, job: Job, until: Instant) {
        if self.owns(&job) {
            self.delays += 1;
            self.delayed.insert((until, self.delays), Job { waited: true, ..job });
        } else {
            self.retire(job).release();
        }
    }

    fn complete(&mut self, job: Job) -> Lease {
        self.intake.count_completion();
        self.retire(job)
    }

    /// Takes out the first message of a key, or an unkeyed one, and lets the next of its key move up.
    fn retire(&mut self, job: Job) -> Lease {
        self.gave_verdicts = true;
        self.held -= 1;
        self.bytes -= job.size;
        if let Some(Entry::Occupied(mut behind)) = job.key.map(|key| self.keys.entry(key)) {
            match behind.get_mut().pop_front() {
                Some(next) => self.ready.push_back(Job { waited: true, ..next }),
                None => drop(behind.remove()),
            }
        }
        job.lease
    }

    /// Releases what is no longer this session's, each key in its order.
    fn sweep(&mut self) {
        for (time, job) in mem::take(&mut self.delayed) {
            if self.owns(&job) {
                self.delayed.insert(time, job);
            } else {
                self.retire(job).release();
            }
        }
        let mut kept = VecDeque::with_capacity(self.ready.len());
        while let Some(job) = self.ready.pop_front() {
            if self.owns(&job) { kept.push_back(job) } else { self.retire(job).release() }
        }
        self.stalled = kept.iter().filter(|job| job.stalled).count();
        self.ready = kept;
    }
}
