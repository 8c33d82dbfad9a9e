//! Code around publishing and around handling: `cargo run -p basics --bin middleware`.

use std::time::Duration;

use anyhow::Context as _;
use messaging_connect::connect;
use messaging_runtime::core::Destination;
use messaging_runtime::middleware::{CircuitBreaker, Middleware, Next, PublishMiddleware};
use messaging_runtime::{Bus, Context, Delivery, Envelope, Failure, HandlerError, Message, Runtime, Scope};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, Message)]
#[message(reply = String)]
struct Greet;

/// Marks each message with the version that sent it.
struct Stamp;

impl PublishMiddleware for Stamp {
    fn before(&self, _: &Destination, envelope: &mut Envelope) -> messaging_runtime::Result<()> {
        envelope.set_header("version", "1.4")
    }
}

#[derive(Clone)]
struct Account {
    name: String,
}

/// Looks up the account of the message's tenant, once for all handlers.
struct LoadAccount;

impl Middleware for LoadAccount {
    async fn handle(&self, delivery: &Delivery, next: Next<'_>) -> Result<(), HandlerError> {
        let tenant = delivery.envelope().tenant().ok_or_else(|| Failure::permanent("the message names no tenant"))?;
        delivery.insert(Account { name: tenant.to_uppercase() });
        next.run().await
    }
}

async fn greet(_: Greet, cx: Context) -> anyhow::Result<String> {
    let account: Account = cx.get().context("no account was loaded")?;
    let version = cx.envelope().headers().get_str("version").unwrap_or("unknown");
    Ok(format!("hello, {}, on version {version}", account.name))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let bus = Bus::builder("shop", connect("memory://").await?).publish_middleware(Stamp).build().await?;
    let runtime = Runtime::builder(&bus)
        .middleware(CircuitBreaker::new(5, Duration::from_secs(30)))
        .middleware(LoadAccount)
        .subscribe("greeter", greet)
        .build()
        .await?;
    let ask = Scope::new().with_tenant("acme").run(async { bus.request(&Greet).await });
    println!("{}", runtime.run_until(ask).await??);
    Ok(())
}
