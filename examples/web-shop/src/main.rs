//! An axum service on PostgreSQL, with an outbox and a health route.
//!
//! ```text
//! DATABASE_URL=postgres://localhost/shop cargo run -p web-shop
//! curl --json '{"sku": "tea"}' localhost:3000/orders
//! curl localhost:3000/health
//! ```

use std::env;

use anyhow::{Context as _, Result};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use messaging_outbox::{Outbox, Tx};
use messaging_runtime::{Bus, Context, Health, Message, Runtime, RuntimeHandle, Scope};
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, Postgres};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, sku text NOT NULL);
    CREATE TABLE IF NOT EXISTS shipments (order_id bigint NOT NULL, locale text)";

#[derive(Deserialize)]
struct NewOrder {
    sku: String,
}

#[derive(Serialize, Deserialize, Message)]
struct OrderPlaced {
    order: i64,
}

async fn place(outbox: &Outbox<Postgres>, sku: &str) -> Result<OrderPlaced> {
    let mut tx = outbox.pool().begin().await?;
    let insert = sqlx::query_scalar("INSERT INTO orders (sku) VALUES ($1) RETURNING id").bind(sku);
    let placed = OrderPlaced { order: insert.fetch_one(&mut *tx).await? };
    outbox.publish(&mut tx, &placed).await?;
    outbox.commit(tx).await?;
    Ok(placed)
}

async fn ship(placed: OrderPlaced, tx: &mut Tx<Postgres>, cx: Context) -> Result<()> {
    let insert = sqlx::query("INSERT INTO shipments VALUES ($1, $2)").bind(placed.order).bind(cx.envelope().locale());
    insert.execute(&mut **tx).await?;
    Ok(())
}

async fn post_order(
    State(outbox): State<Outbox<Postgres>>,
    headers: HeaderMap,
    Json(order): Json<NewOrder>,
) -> Result<(StatusCode, Json<OrderPlaced>), StatusCode> {
    // The scope's values travel with the message, and with whatever its handlers publish.
    let locale = headers.get("content-language").and_then(|value| value.to_str().ok()).unwrap_or("en");
    match Scope::new().with_locale(locale).run(place(&outbox, &order.sku)).await {
        Ok(placed) => Ok((StatusCode::CREATED, Json(placed))),
        Err(error) => {
            tracing::error!("cannot place an order: {error:#}");
            Err(StatusCode::INTERNAL_SERVER_ERROR)
        }
    }
}

async fn get_health(State(runtime): State<RuntimeHandle>) -> (StatusCode, Json<Health>) {
    let health = runtime.health();
    (if health.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let url = env::var("DATABASE_URL").context("set DATABASE_URL, as in postgres://localhost/shop")?;
    let pool = PgPool::connect(&url).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;

    let bus = Bus::builder("shop", messaging_connect::connect(&url).await?).build().await?;
    let outbox = Outbox::open(pool, &bus).await?;
    let runtime =
        Runtime::builder(&bus).task(outbox.relay()).subscribe("shipping", outbox.transactional(ship)).build().await?;

    let routes = Router::new()
        .route("/orders", post(post_order).with_state(outbox))
        .route("/health", get(get_health).with_state(runtime.handle()));
    let listener = tokio::net::TcpListener::bind(env::var("LISTEN").as_deref().unwrap_or("127.0.0.1:3000")).await?;
    println!("listening on {}", listener.local_addr()?);

    // On Ctrl-C the server finishes its requests, and then the runtime its messages.
    let server = axum::serve(listener, routes).with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await });
    runtime.run_until(server).await??;
    bus.close().await;
    Ok(())
}
