//! The service as its user runs it.

use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use test_servers::{Tests, eventually, postgres};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

async fn http(address: &str, request: &str, body: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    let headers = "host: shop\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-language: de";
    stream
        .write_all(
            format!("{request} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )
        .await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    Ok(response)
}

async fn an_order_is_shipped_and_the_service_is_ready() -> Result<()> {
    let database = postgres::database().await?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_web-shop"));
    command.env("DATABASE_URL", database.url()).env("LISTEN", "127.0.0.1:0").stdout(Stdio::piped()).kill_on_drop(true);
    let mut service = command.spawn()?;
    let line = BufReader::new(service.stdout.take().context("no output")?).lines().next_line().await?;
    let address = line.as_deref().and_then(|line| line.strip_prefix("listening on ")).context("it did not start")?;

    let created = http(address, "POST /orders", r#"{"sku": "tea"}"#).await?;
    ensure!(created.starts_with("HTTP/1.1 201") && created.ends_with(r#"{"order":1}"#), "{created}");
    let shipped =
        async || database.execute("SELECT order_id || locale FROM shipments").await.is_ok_and(|rows| rows == "1de");
    eventually("the order is shipped", shipped).await?;
    let health = http(address, "GET /health", "").await?;
    ensure!(health.starts_with("HTTP/1.1 200") && health.contains("shop.shipping"), "{health}");
    Ok(())
}

fn main() -> ExitCode {
    let name = "an_order_is_shipped_and_the_service_is_ready";
    Tests::new().add(name, &postgres::need(), an_order_is_shipped_and_the_service_is_ready).run()
}
