//! Faults that need an application's database and a real transport together.

mod outbox;
mod sql;

use std::process::ExitCode;

use test_servers::rabbitmq::Release;
use test_servers::{Need, Server, Tests, kafka, postgres};

fn main() -> ExitCode {
    let mut tests = Tests::new();
    for (name, release) in Release::chosen() {
        tests.add(format!("rabbitmq_{name}::outbox_through_trouble"), &release.need(), async move || {
            on_server(release.server().await?, "?lanes=2").await
        });
    }
    if cfg!(feature = "kafka") {
        tests.add("kafka::outbox_through_trouble", &kafka::need_private(), async || {
            on_server(kafka::server().await?, "?partitions=2").await
        });
    }
    tests.add("postgres::outbox_through_trouble", &postgres::need_private(), async || {
        on_server(postgres::server().await?, "").await
    });
    tests.add("sqlite::outbox_through_trouble", &Need::nothing(), async || {
        let folder = tempfile::tempdir()?;
        outbox::what_is_refused_is_kept(&format!("sqlite://{}", folder.path().join("bus.db").display())).await
    });
    tests.add("postgres::a_request_ends_when_cut_off", &postgres::need(), sql::a_request_ends_when_cut_off);
    tests.add("postgres::migrations_run_in_either_order", &postgres::need(), sql::migrations_on_postgres);
    tests.add("sqlite::migrations_run_in_either_order", &Need::nothing(), sql::migrations_on_sqlite);
    tests.run_many(4)
}

/// One server for both scenarios, because some are slow to start.
async fn on_server(server: Server, options: &str) -> anyhow::Result<()> {
    let url = format!("{}{options}", server.url());
    outbox::what_is_refused_is_kept(&url).await?;
    outbox::it_empties_after_an_outage(&url, &server).await
}

async fn connect(url: &str) -> anyhow::Result<messaging_runtime::Bus> {
    Ok(messaging_runtime::Bus::builder("shop", messaging_connect::connect(url).await?).build().await?)
}
