//! One service asks, and another answers: `cargo run -p basics --bin request-reply`.

use messaging_connect::connect;
use messaging_runtime::{Bus, Failure, Message, Runtime};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, Message)]
#[message(reply = Quote)]
struct AskPrice {
    sku: String,
}

#[derive(Serialize, Deserialize, Message)]
struct Quote {
    cents: u64,
}

async fn price(ask: AskPrice) -> Result<Quote, Failure> {
    match ask.sku.as_str() {
        "tea" => Ok(Quote { cents: 350 }),
        other => Err(Failure::permanent(format!("we do not sell {other}"))),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let catalog = Bus::builder("catalog", connect("memory://town").await?).build().await?;
    let runtime = Runtime::builder(&catalog).subscribe("prices", price).build().await?;

    // Asking needs no runtime.
    let shop = Bus::builder("shop", connect("memory://town").await?).build().await?;
    let ask = async {
        for sku in ["tea", "rockets"] {
            match shop.request(&AskPrice { sku: sku.into() }).await {
                Ok(quote) => println!("{sku}: {} cents", quote.cents),
                Err(error) => println!("{sku}: {error}"),
            }
        }
    };
    Ok(runtime.run_until(ask).await?)
}
