//! This program can also be a worker, for a test to kill.

use std::env;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Result;
use messaging_core::Envelope;
use messaging_runtime::{Bus, BusOptions, Runtime, RuntimeOptions, Subscription};
use test_servers::eventually;

use crate::rig::{Cli, Running};

const INSTANCE: &str = "OPERATING_WORKER";
const HEALTHY: &str = "new-name";

pub(crate) fn run_if_asked() -> Option<ExitCode> {
    let instance = env::var(INSTANCE).ok()?;
    tokio::runtime::Runtime::new().unwrap().block_on(work(&instance)).unwrap();
    Some(ExitCode::SUCCESS)
}

/// Prints each id that it is given. Only the healthy instance then finishes with it.
async fn work(instance: &str) -> Result<()> {
    let (mut bus_options, mut options) = (BusOptions::default(), RuntimeOptions::default());
    (bus_options.instance, options.lease) = (Some(instance.parse()?), Duration::from_secs(2));
    let transport = messaging_connect::connect(&env::var("MESSAGING_URL")?).await?;
    let bus = Bus::builder("shop", transport).options(bus_options).build().await?;
    let is_healthy = instance == HEALTHY;
    let handler = move |envelope: Envelope| async move {
        println!("{}", envelope.id());
        if !is_healthy {
            std::future::pending::<()>().await;
        }
        anyhow::Ok(())
    };
    let mail = Subscription::new("mail").topic("orders").on(handler);
    let runtime = Runtime::builder(&bus).options(options).subscription(mail).build().await?;
    Ok(runtime.run_until(std::future::pending()).await?)
}

pub(crate) async fn a_killed_workers_messages_stay_in_sight_and_are_reclaimed(cli: Cli) -> Result<()> {
    cli.ok("subscriber create orders shop.mail");
    cli.publish("orders --type placed", "{}");
    let open = || {
        let queue = cli.queue("shop.mail");
        queue["waiting"].as_u64().unwrap() + queue["in_flight"].as_u64().unwrap_or(0)
    };
    let mut ids = Vec::new();
    for instance in ["same-name", "same-name", HEALTHY] {
        eventually("status shows the message", async || open() == 1).await?;
        let mut command = Command::new(env::current_exe()?);
        let mut worker = Running::start(command.env(INSTANCE, instance).env("MESSAGING_URL", &cli.url));
        ids.push(worker.out().next().unwrap());
        if instance == HEALTHY {
            eventually("the queue is empty", async || open() == 0).await?;
        } else {
            // A broker that cannot tell says so.
            assert!(cli.queue("shop.mail")["in_flight"].as_u64().is_none_or(|count| count == 1));
        }
    }
    assert!(ids.iter().all(|id| *id == ids[0]));
    Ok(())
}
