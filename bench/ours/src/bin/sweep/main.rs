//! Times every way of using the bus on one transport, and fails if a message is lost or a goal is missed.
//!
//! The cases and goals are in `cases.rs`. A rate counts deliveries, so a message to ten subscribers counts ten times.

mod arrivals;
mod cases;
mod consume;
mod freight;
mod publish;
mod run;
mod site;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use messaging_core::Uuid;

use self::cases::{CASES, Call, Case, Codec, Flow, Handler, IDLE_PERCENT_OF_A_CORE, IDLE_QUERIES_A_SECOND, Load};
use self::freight::{Ask, Event, Freight, Packed};
use self::run::Figures;
use self::site::Site;

#[derive(Parser)]
struct Args {
    /// The transport. The PostgreSQL schema `bench_transport` is dropped, and an SQLite file is deleted.
    #[arg(long)]
    url: String,
    /// A peer's binary, which is given the same messages in the same calls.
    #[arg(long)]
    peer: Option<PathBuf>,
    #[arg(long, default_value_t = 1)]
    rounds: usize,
    /// Runs the first case once in this process, as for a profile.
    #[arg(long)]
    here: bool,
    /// Makes this a consumer process of the first case, on this topic.
    #[arg(long, hide = true)]
    consume: Option<String>,
    /// Names, which may end in `*`. What a case is held against is run too. The default is all but the steady loads.
    cases: Vec<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let chosen = choose(&args.cases)?;
    if !args.here {
        return sweep(&args, &chosen);
    }
    let load = chosen[0].load;
    let topic = args.consume.clone().unwrap_or_else(|| format!("sweep.{:08x}", Uuid::now_v7().as_u128() as u32));
    let site = Site::new(&args.url, topic, load);
    match (load.call, load.codec) {
        (Call::Request, _) => run_here::<Ask>(&args, &site),
        (_, Codec::Protobuf) => run_here::<Packed>(&args, &site),
        _ => run_here::<Event>(&args, &site),
    }
}

fn run_here<M: Freight>(args: &Args, site: &Site) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    if args.consume.is_some() {
        return runtime.block_on(consume::serve::<M>(site));
    }
    println!("{}", serde_json::to_string(&runtime.block_on(run::measure::<M>(site))?)?);
    runtime.shutdown_background();
    Ok(())
}

fn choose(patterns: &[String]) -> Result<Vec<&'static Case>> {
    let mut chosen = Vec::new();
    for pattern in patterns {
        let fits = |name: &str| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
        let names: Vec<_> = CASES.iter().map(|case| case.name).collect();
        ensure!(names.iter().any(|name| fits(name)), "no case is called {pattern}; there are {}", names.join(", "));
        chosen.extend(CASES.iter().filter(|case| fits(case.name)));
    }
    if patterns.is_empty() {
        chosen.extend(CASES.iter().filter(|case| !matches!(case.load.flow, Flow::Steady(_))));
    }
    Ok(chosen)
}

/// Each round's figures, by case or by the peer's arguments.
#[derive(Default)]
struct Rounds(HashMap<String, Vec<Figures>>);

impl Rounds {
    fn median(&self, of: &str, figure: &str) -> Option<f64> {
        let mut values: Vec<_> = self.0.get(of)?.iter().filter_map(|round| round.get(figure).copied()).collect();
        values.sort_by(f64::total_cmp);
        Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
    }
}

fn sweep(args: &Args, chosen: &[&Case]) -> Result<()> {
    let needed = |case: &&Case| chosen.iter().any(|one| one.name == case.name || one.against == Some(case.name));
    let (mut rounds, mut missed) = (Rounds::default(), Vec::new());
    for round in 1..=args.rounds {
        for case in CASES.iter().filter(needed) {
            match time(args, case, round, &mut rounds) {
                Err(error) => missed.push(format!("{}: {error:#}", case.name)),
                Ok(()) if round == args.rounds && !report(args, case, &rounds) => missed.push(case.name.to_owned()),
                Ok(()) => {}
            }
        }
    }
    if !missed.is_empty() {
        println!("missed: {}", missed.join("; "));
        std::process::exit(1);
    }
    Ok(())
}

fn time(args: &Args, case: &Case, round: usize, rounds: &mut Rounds) -> Result<()> {
    let figures = figures_of(&std::env::current_exe()?, &args.url, &format!("--here {}", case.name))?;
    let rate = figures.get("rate").copied();
    rounds.0.entry(case.name.to_owned()).or_default().push(figures);
    if let (Some(peer), Some(arguments), Some(rate)) = (&args.peer, peer_arguments(&case.load), rate)
        && let runs = rounds.0.entry(arguments.clone()).or_default()
        && runs.len() < round
    {
        let messages = (rate as usize / case.load.subscribers).max(20 * case.load.batch());
        let size = if case.load.flow == Flow::Stream { format!(" --messages {messages}") } else { String::new() };
        runs.push(figures_of(peer, &args.url, &(arguments + &size))?);
    }
    Ok(())
}

/// How a peer carries the same messages through one queue, which is the least that the case's job needs.
fn peer_arguments(load: &Load) -> Option<String> {
    let scenario = match load.flow {
        Flow::Stream if load.handler != Handler::Slow => "end-to-end".to_owned(),
        Flow::Drain(messages) => format!("drain --messages {messages}"),
        Flow::Replay(_) | Flow::Redrive(_) => "drain --messages 100000".to_owned(),
        _ => return None,
    };
    Some(format!(
        "--scenario {scenario} --bytes {} --batch {} --publishers {}",
        load.bytes,
        load.batch(),
        load.publishers
    ))
}

fn figures_of(program: &Path, url: &str, arguments: &str) -> Result<Figures> {
    let output =
        Command::new(program).args(["--url", url]).args(arguments.split(' ')).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{} {arguments} failed", program.display());
    Ok(serde_json::from_str(str::from_utf8(&output.stdout)?.lines().last().context("a run printed nothing")?)?)
}

/// Prints a case's line, and says whether it met its goal.
fn report(args: &Args, case: &Case, rounds: &Rounds) -> bool {
    let own = |figure| rounds.median(case.name, figure);
    let (mut line, mut met) = (format!("{:18}", case.name), true);
    if let Some(rate) = own("rate") {
        line += &format!("{rate:9.0}/s");
        let peer_rate = peer_arguments(&case.load).and_then(|arguments| rounds.median(&arguments, "per_second"));
        if let Some((name, peer_rate)) = args.peer.as_deref().and_then(Path::file_name).zip(peer_rate) {
            line += &format!("  {:5.2}x {} ({peer_rate:.0})", rate / peer_rate, name.display());
        }
        let baseline = case.against.map_or_else(|| own("first"), |other| rounds.median(other, "rate"));
        if let Some(baseline) = baseline {
            line += &format!("  {:5.2}x {}", rate / baseline, case.against.unwrap_or("its first period"));
        }
        if let Some(goal) = case.goal {
            line += &format!(", goal {goal}");
            met = baseline.is_some_and(|baseline| rate >= goal * baseline);
        }
    } else if let Some(cpu) = own("cpu") {
        line += &format!("{cpu:.1}% of a core, limit {IDLE_PERCENT_OF_A_CORE}");
        met = cpu < IDLE_PERCENT_OF_A_CORE;
        if let Some(queries) = own("queries") {
            line += &format!("; {queries:.1} queries/s, limit {IDLE_QUERIES_A_SECOND}");
            met &= queries < IDLE_QUERIES_A_SECOND;
        }
    } else {
        line += "does not apply";
    }
    println!("{line}{}", if met { "" } else { "  MISSED" });
    met
}
