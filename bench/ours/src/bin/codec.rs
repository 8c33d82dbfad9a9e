//! messaging-core as a codec for structured JSON, on one thread.
//!
//! The work is that of `brokers/src/bin/cloudevents-sdk.rs`. On top of it, `encode` reads the clock and makes a UUID
//! for each event, as it does for every message, before both are replaced with the prepared ones.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use harness::Order;
use messaging_core::{Contract, Envelope, Foreign, MessageType, Registry, Source, Timestamp, json};
use serde_json::json;

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    Encode,
    Decode,
}

#[derive(Parser)]
struct Args {
    #[arg(long)]
    scenario: Scenario,
    #[arg(long, default_value_t = 100_000)]
    messages: u32,
    /// Approximate size of one order as JSON.
    #[arg(long, default_value_t = 256)]
    bytes: usize,
}

struct Input {
    id: String,
    time: Timestamp,
    order: Foreign<Order>,
}

impl Input {
    fn new(number: u32, bytes: usize) -> Result<Self> {
        let id = u64::from(number);
        Ok(Self {
            id: format!("00000000-0000-7000-8000-{id:012x}"),
            time: "2025-01-01T00:00:00.123456Z".parse::<Timestamp>()?.checked_add(Duration::from_secs(id))?,
            order: Foreign(Order::new(id, bytes)),
        })
    }
}

struct Orders<'a> {
    ty: &'a MessageType<Foreign<Order>>,
    source: Source,
}

impl Orders<'_> {
    fn encode(&self, input: &Input) -> Result<Vec<u8>> {
        let mut event = self.ty.encode(&input.order, &self.source)?;
        event.set_id(&input.id)?;
        event.set_time(input.time)?;
        event.set_subject(&input.order.0.customer)?;
        event.set_traceparent("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")?;
        event.set_correlation_id("checkout-42")?;
        event.set_tenant("acme")?;
        Ok(json::to_vec(&event))
    }

    fn decode(&self, document: &[u8]) -> Result<(Envelope, Order)> {
        let event = json::from_slice(document)?;
        let Foreign(order) = self.ty.decode(&event)?;
        Ok((event, order))
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let contract = Contract::<Foreign<Order>>::new().identity("com.example.order.placed");
    let registry = Registry::builder().message(contract).build()?;
    let orders = Orders { ty: registry.get()?, source: Source::new("/shop/orders")? };

    let inputs = (0..args.messages).map(|number| Input::new(number, args.bytes)).collect::<Result<Vec<_>>>()?;
    let documents = inputs.iter().map(|input| orders.encode(input)).collect::<Result<Vec<_>>>()?;
    for (input, document) in inputs.iter().zip(&documents) {
        let (event, order) = orders.decode(document)?;
        ensure!(event.id() == input.id && event.time() == Some(input.time), "attributes were damaged");
        ensure!(event.extensions().count() == 3, "extensions were lost");
        ensure!(json!(order) == json!(input.order), "an order was damaged");
    }
    let start = Instant::now();
    match args.scenario {
        Scenario::Encode => inputs.iter().try_for_each(|input| black_box(orders.encode(input)).map(drop))?,
        Scenario::Decode => documents.iter().try_for_each(|document| black_box(orders.decode(document)).map(drop))?,
    }
    println!("{}", json!({ "per_second": (f64::from(args.messages) / start.elapsed().as_secs_f64()).round() }));
    Ok(())
}
