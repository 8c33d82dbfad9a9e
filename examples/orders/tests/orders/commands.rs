//! How the commands begin and end.

use anyhow::{Context, Result, ensure};
use test_servers::eventually;
use tokio::process::Command;

use crate::world::{PROGRAM, World};

pub(crate) async fn demo() -> Result<()> {
    let output = Command::new(PROGRAM).kill_on_drop(true).output().await?;
    let text = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for line in ["100 invoices", "order 42 succeeded on attempt 2", "199 invoices, 1 dead letter", "no billing address"]
    {
        ensure!(text.contains(line), "{line:?} is missing from:\n{text}");
    }
    Ok(())
}

pub(crate) async fn signals() -> Result<()> {
    let world = World::new(None)?;
    for (signal, orders) in [("-INT", 10), ("-TERM", 20)] {
        world.succeeds(&mut world.place(orders)?).await?;
        let mut bill = world.bill(u32::MAX)?;
        eventually("the orders are billed", async || world.invoices().await == orders).await?;
        let id = bill.id().context("bill ended by itself")?;
        Command::new("sh").args(["-c", &format!("kill {signal} {id}")]).status().await?;
        world.succeeds(&mut bill).await.with_context(|| world.log())?;
    }
    Ok(())
}

pub(crate) async fn not_durable() -> Result<()> {
    let world = World::new(Some("memory://".into()))?;
    ensure!(!world.place(1)?.wait().await?.success());
    ensure!(world.log().contains("not durable"), "{}", world.log());
    Ok(())
}
