//! Paces the traffic, causes the faults, and reports.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use tokio::time::sleep;

use crate::books::{Books, PRODUCERS};
use crate::crew::{Worker, hire};
use crate::ledger::{Audit, audit};
use crate::memory;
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
    /// Has the consumers lose one effect, double one and swap two, to show that the audit notices
    #[arg(long)]
    sabotage: bool,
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
        vec![Kill, Kill, Kill, Pause, Pause, Pause, Cut, Cut, Stall, Restart]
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
    faults: BTreeMap<Fault, usize>,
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
    let crew = hire(&stage, &mut random, plan.sabotage)?;
    let mut soak = Soak { crew, books, stage, random, faults: BTreeMap::new(), revived: 0, memory: BTreeMap::new() };

    let began = Instant::now();
    let kept_moving = soak.drive(plan).await?;
    for worker in &mut soak.crew {
        worker.awake().await?;
    }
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
        let (mut hand, began) = (Vec::new(), Instant::now());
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
            // Later steps are released first, so that everybody is busy, also while a fault holds up part of this one.
            self.books.allow((round + 2).min(plan.faults.into()) * step).await?;
            sleep(Duration::from_millis(self.random.u64(50..200))).await;
            if let Some(fault) = hand.pop() {
                let seconds = began.elapsed().as_secs();
                eprintln!("fault {round} of {}: {fault:?}, after {amid} effects and {seconds} s", plan.faults);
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
        let count = self.faults.entry(fault).or_default();
        *count += 1;
        // In turn, so that each server meets each kind of fault.
        let (server, past_the_lease) = (self.stage.servers.iter().cycle().nth(*count), self.stage.past_the_lease);
        let victims = self.crew.iter_mut().filter(|worker| fault != Fault::Kill || !worker.is_veteran);
        let victim = self.random.choice(victims.collect::<Vec<_>>());
        match (fault, victim, server) {
            (Fault::Kill, Some(worker), _) => worker.replace()?,
            (Fault::Pause, Some(worker), _) => worker.pause(past_the_lease).await?,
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

    /// Prints each veteran's peaks, and says whether they are level.
    fn report_memory(&self) -> bool {
        let mut is_level = true;
        for (name, samples) in &self.memory {
            let Some(peaks) = memory::peaks(samples) else {
                println!("{name}: the run is too short to judge its memory");
                continue;
            };
            println!("{name}: peak resident MiB by quarter: {:.1?}", peaks.map(|kib| kib as f64 / 1024.0));
            is_level &= memory::is_level(peaks);
        }
        is_level
    }
}
