use messaging_runtime::{Bus, Context, HandlerError, Runtime};

async fn borrows(_: &u32) -> Result<(), HandlerError> {
    Ok(())
}

async fn returns_no_result(_: u32) {}

async fn wants_other_state(_: u32, _: Context<String>) -> Result<(), HandlerError> {
    Ok(())
}

fn host(bus: &Bus) {
    _ = Runtime::builder(bus).subscribe("a", borrows);
    _ = Runtime::builder(bus).subscribe("b", returns_no_result);
    _ = Runtime::builder(bus).subscribe("c", wants_other_state);
}

fn main() {}
