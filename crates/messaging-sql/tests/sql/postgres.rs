//! Schemas, pools, isolation levels and TLS.

use std::path::Path;
use std::process::Command;

use messaging_ports::Transport;
use messaging_sql::{Setup, SqlOptions, SqlTransport};
use sqlx::postgres::PgPoolOptions;
use test_servers::postgres::{Postgres, need_private};
use test_servers::{Need, Server, Tests, find_program, output_of};

use crate::support::*;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, POSTGRES;
        everything_is_in_the_schema,
        a_pool_of_one_connection_is_enough_and_stays_as_it_was,
        a_stricter_isolation_level_is_overridden_or_refused,
        rights_on_the_tables_are_enough,
        a_missing_database_is_refused_without_the_password,
    );
    let need = need_private().and(Need::found(find_program("openssl", &[])));
    tests.add("postgres::tls_is_verified", &need, tls_is_verified);
}

async fn round_trip(bus: &SqlTransport) -> Outcome {
    let queue = bus.open(&spec("orders", "a")).await?;
    publish(bus, "orders", 0..3).await?;
    drop(receive(&*queue, 3).await?);
    queue.settle().await?;
    assert_eq!(consume(&*queue, 3).await?, [0, 1, 2]);
    Ok(queue.close().await?)
}

async fn everything_is_in_the_schema(place: &Place) -> Outcome {
    // A reserved word.
    round_trip(&place.start_with(|options| options.schema = Some("order".into())).await?).await?;
    assert_eq!(place.count("\"order\".messaging_segments").await?, 1);
    assert_eq!(place.count("pg_class WHERE relnamespace = 'public'::regnamespace").await?, 0);
    assert_eq!(place.count("pg_proc WHERE pronamespace = 'public'::regnamespace").await?, 0);
    Ok(())
}

async fn a_pool_of_one_connection_is_enough_and_stays_as_it_was(place: &Place) -> Outcome {
    let pool = PgPoolOptions::new().max_connections(1).connect(&place.url).await?;
    let settings = async || {
        let read = "SELECT name || setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%' ORDER BY name";
        sqlx::query_scalar::<_, String>(read).fetch_all(&pool).await
    };
    let before = settings().await?;
    let bus = SqlTransport::postgres_pool(pool.clone(), SqlOptions::default())?;
    bus.start(&node()).await?;
    round_trip(&bus).await?;
    assert_eq!(settings().await?, before);
    bus.stop().await;
    assert!(!pool.is_closed());
    Ok(())
}

async fn a_stricter_isolation_level_is_overridden_or_refused(place: &Place) -> Outcome {
    let name = &place.texts("SELECT current_database()::text").await?[0];
    place.execute(&format!("ALTER DATABASE {name} SET default_transaction_isolation = 'serializable'")).await?;
    round_trip(&place.start().await?).await?;

    let borrowing =
        SqlTransport::postgres_pool(PgPoolOptions::new().connect(&place.url).await?, SqlOptions::default())?;
    let fault = borrowing.start(&node()).await.unwrap_err();
    assert!(fault.is_permanent() && fault.to_string().contains("read committed"), "{fault}");
    Ok(())
}

async fn rights_on_the_tables_are_enough(place: &Place) -> Outcome {
    place.start().await?;
    // A built-in role that owns nothing, so that the test leaves no role behind.
    place
        .execute("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO pg_read_all_settings")
        .await?;
    let mut url = url::Url::parse(&place.url)?;
    url.query_pairs_mut().append_pair("options[role]", "pg_read_all_settings");
    round_trip(&start(url.as_str(), |options| options.setup = Setup::Check).await?).await
}

async fn a_missing_database_is_refused_without_the_password(place: &Place) -> Outcome {
    let mut url = url::Url::parse(&place.url)?;
    url.set_path("missing");
    url.set_password(Some("secret")).unwrap();
    let fault = refusal(url.as_str(), |_| {}).await;
    assert!(fault.is_permanent() && !format!("{fault:?}").contains("secret"), "{fault:?}");
    Ok(())
}

async fn tls_is_verified() -> Outcome {
    let folder = tempfile::tempdir()?;
    for name in ["server", "stranger"] {
        make_certificate(folder.path(), name)?;
    }
    let read = |name: &str| std::fs::read(folder.path().join(name));
    let recipe = Postgres::default()
        .setting("ssl", "on")
        .file("server.crt", read("server.crt")?)
        .file("server.key", read("server.key")?)
        .file("pg_hba.conf", "hostssl all all 127.0.0.1/32 trust\n");
    let server = Server::start(recipe).await?;
    let trusting =
        |name| format!("{}?sslmode=verify-full&sslrootcert={}/{name}.crt", server.url(), folder.path().display());

    // Only a hint can wake this consumer, so the listening connection has TLS too.
    let consumer = start(&trusting("server"), |options| options.poll_interval = NEVER).await?;
    let queue = consumer.open(&spec("orders", "a")).await?;
    crate::hints::each_message_wakes(&*queue, &start(&trusting("server"), |_| {}).await?, 0..3).await?;

    let fault = refusal(&trusting("stranger"), |_| {}).await;
    assert!(fault.is_permanent() && fault.to_string().contains("certificate"), "{fault}");
    assert!(refusal(&format!("{}?sslmode=disable", server.url()), |_| {}).await.is_permanent());
    Ok(())
}

fn make_certificate(folder: &Path, name: &str) -> Outcome {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name} \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -keyout {name}.key -out {name}.crt"
    );
    output_of(Command::new("openssl").args(arguments.split(' ')).current_dir(folder))?;
    Ok(())
}
