//! Paces the traffic, causes the faults, and reports.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use tokio::time::sleep;

use crate::books::{Books, PRODUCERS};
use crate::crew::{Worker, hire};
use crate::ledger::{Audit, audit};
use crate::stage::{Backend, Stage};
use crate::worker::LEASE;

/// After this long without a new effect, what is missing counts as lost.
const STUCK_AFTER: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub(crate) struct Plan {
    backend: Backend,
    /// The least number of messages
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1..))]
    messages: u32,
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    faults: u32,
    /// Chooses the faults and their victims; random by default
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Fault {
    Kill,
    Pause,
    Cut,
    Stall,
    Restart,
}

/// Shuffled and dealt again and again, so that even a short run has each kind.
fn deck(has_servers: bool) -> Vec<Fault> {
    use Fault::{Cut, Kill, Pause, Restart, Stall};
    if has_servers {
        vec![Kill, Kill, Kill, Pause, Pause, Cut, Cut, Stall, Stall, Restart]
    } else {
        vec![Kill, Kill, Pause]
    }
}

struct Soak {
    // Declared first, so that the workers end before their servers.
    crew: Vec<Worker>,
    books: Books,
    stage: Stage,
    random: Rng,
    faults: BTreeMap<Fault, u32>,
    revived: u32,
    /// Each veteran's resident KiB, before each fault.
    memory: BTreeMap<&'static str, Vec<u64>>,
}

pub(crate) async fn run(plan: &Plan) -> Result<()> {
    let seed = plan.seed.unwrap_or_else(|| fastrand::u64(..));
    println!("{:?}, seed {seed}", plan.backend);
    let (stage, mut random) = (Stage::set(plan.backend).await?, Rng::with_seed(seed));
    let books = Books::open(&stage.database_direct).await?;
    books.create().await?;
    let crew = hire(&stage, &mut random)?;
    let mut soak = Soak { crew, books, stage, random, faults: BTreeMap::new(), revived: 0, memory: BTreeMap::new() };

    let began = Instant::now();
    let kept_moving = soak.drive(plan).await?;
    // Time for a late repeat to show.
    sleep(3 * LEASE).await;
    let produced = soak.books.produced().await?;
    let audit = audit(&produced, &soak.books.effects().await?);
    let Audit { lost, doubled, out_of_order, uncommitted } = audit;
    println!("{} messages in {} s", produced.iter().sum::<i64>(), began.elapsed().as_secs());
    println!("faults: {:?}; workers that ended by themselves: {}", soak.faults, soak.revived);
    println!(
        "{lost} lost, {doubled} doubled, {out_of_order} out of order, {uncommitted} from rolled-back transactions"
    );
    let is_level = soak.report_memory();
    ensure!(kept_moving, "nothing was handled for {STUCK_AFTER:?}");
    ensure!(audit == Audit::default(), "the ledger does not balance");
    ensure!(is_level, "memory grew");
    Ok(())
}

impl Soak {
    /// Releases the messages in steps, with a fault while each step is under way. Says whether all were handled.
    async fn drive(&mut self, plan: &Plan) -> Result<bool> {
        let step = i64::from(plan.messages.div_ceil(plan.faults)) / PRODUCERS + 1;
        let mut hand = Vec::new();
        self.books.allow(step).await?;
        for round in 1..=i64::from(plan.faults) {
            // A random way into this step, so that the fault meets work in every stage.
            let amid = (round - 1) * step * PRODUCERS + self.random.i64(1..=step);
            if !self.await_effects(amid).await? {
                return Ok(false);
            }
            for veteran in self.crew.iter().filter(|worker| worker.is_veteran) {
                self.memory.entry(veteran.name).or_default().push(veteran.resident_kib()?);
            }
            if hand.is_empty() {
                hand = deck(!self.stage.servers.is_empty());
                self.random.shuffle(&mut hand);
            }
            // The next step is released first, so that the producers are busy too.
            self.books.allow((round + 1).min(plan.faults.into()) * step).await?;
            sleep(Duration::from_millis(self.random.u64(50..200))).await;
            if let Some(fault) = hand.pop() {
                eprintln!("fault {round} of {}: {fault:?}, after {amid} effects", plan.faults);
                self.cause(fault).await?;
            }
        }
        if !self.await_effects(i64::from(plan.faults) * step * PRODUCERS).await? {
            return Ok(false);
        }
        self.books.allow(0).await?;
        let produced = self.books.produced().await?.iter().sum();
        self.await_effects(produced).await
    }

    async fn await_effects(&mut self, wanted: i64) -> Result<bool> {
        let (mut count, mut changed) = (0, Instant::now());
        while changed.elapsed() < STUCK_AFTER {
            for worker in &mut self.crew {
                self.revived += u32::from(worker.revive()?);
            }
            let latest = self.books.count_effects().await?;
            if latest >= wanted {
                return Ok(true);
            }
            if latest > count {
                (count, changed) = (latest, Instant::now());
            }
            sleep(Duration::from_millis(200)).await;
        }
        Ok(false)
    }

    async fn cause(&mut self, fault: Fault) -> Result<()> {
        *self.faults.entry(fault).or_default() += 1;
        let past_the_lease = LEASE * 3 / 2;
        let victims = self.crew.iter_mut().filter(|worker| fault != Fault::Kill || !worker.is_veteran);
        let victim = self.random.choice(victims.collect::<Vec<_>>());
        match (fault, victim, self.random.choice(&self.stage.servers)) {
            (Fault::Kill, Some(worker), _) => worker.replace()?,
            (Fault::Pause, Some(worker), _) => {
                worker.signal("STOP")?;
                sleep(past_the_lease).await;
                worker.signal("CONT")?;
            }
            (Fault::Cut, _, Some((_, proxy))) => proxy.cut(),
            (Fault::Stall, _, Some((_, proxy))) => {
                proxy.stall();
                sleep(past_the_lease).await;
                proxy.resume();
            }
            (Fault::Restart, _, Some((server, _))) => {
                server.kill().await?;
                server.restart().await?;
            }
            _ => bail!("there is nothing to which {fault:?} applies"),
        }
        Ok(())
    }

    /// Prints each veteran's peak in each quarter of the run. Level means that the last is close to the second.
    fn report_memory(&self) -> bool {
        let mut is_level = true;
        for (name, samples) in &self.memory {
            let quarters = samples.chunks(samples.len().div_ceil(4));
            let peaks: Vec<_> = quarters.filter_map(|quarter| quarter.iter().max()).map(|kib| kib / 1024).collect();
            println!("{name}: peak resident MiB by quarter: {peaks:?}");
            is_level &= peaks.get(1).zip(peaks.last()).is_none_or(|(warm, last)| *last <= warm + warm / 4 + 8);
        }
        is_level
    }
}
