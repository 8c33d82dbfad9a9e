//! Every instance of a service hears the same message: `cargo run -p basics --bin broadcast`.

use messaging_connect::connect;
use messaging_runtime::{Bus, Context, Message, Runtime, Subscription};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

#[derive(Serialize, Deserialize, Message)]
struct PriceChanged {
    sku: String,
}

struct Instance {
    number: u32,
    log: mpsc::Sender<String>,
}

async fn forget(changed: PriceChanged, cx: Context<Instance>) -> anyhow::Result<()> {
    let Instance { number, log } = cx.state();
    Ok(log.send(format!("instance {number} forgets its cached price of {}", changed.sku)).await?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (log, mut lines) = mpsc::channel(3);
    for number in 1..=3 {
        let bus = Bus::builder("shop", connect("memory://town").await?).build().await?;
        // Without `broadcast`, the instances would compete and only one would hear.
        let cache = Subscription::new("cache").on(forget).broadcast();
        let runtime = Runtime::builder(&bus).state(Instance { number, log: log.clone() }).subscription(cache);
        tokio::spawn(runtime.build().await?.run_until(std::future::pending::<()>()));
    }

    let catalog = Bus::builder("catalog", connect("memory://town").await?).build().await?;
    catalog.publish(&PriceChanged { sku: "tea".into() }).await?;
    for _ in 1..=3 {
        println!("{}", lines.recv().await.unwrap_or_default());
    }
    Ok(())
}
