use std::convert::Infallible;
use std::io;
use std::time::Duration;

use sqlx::Executor;
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::time::{Instant, sleep, timeout};

use super::connection::Source;
use crate::hub::Hub;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn run(hub: &Hub, source: &Source, channel: &str) {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let Err(error) = listen(hub, source, channel).await;
        hub.set_listening(false);
        tracing::debug!(error = messaging_db::describe(&error), "polling until PostgreSQL's notifications are back");
        pause = if began.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
        sleep(pause).await;
    }
}

async fn listen(hub: &Hub, source: &Source, channel: &str) -> sqlx::Result<Infallible> {
    let patience = hub.options.timeout;
    let silent = |_| io::Error::from(io::ErrorKind::TimedOut);
    // A new pool each time, because a stalled connection never returns to the old one.
    let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
    let pool = pool.connect_lazy_with(source.options());
    let mut listener = timeout(patience, PgListener::connect_with(&pool)).await.map_err(silent)??;
    listener.eager_reconnect(false);
    timeout(patience, listener.listen(channel)).await.map_err(silent)??;
    hub.set_listening(true);
    loop {
        match timeout(patience / 2, listener.try_recv()).await {
            Ok(received) => hub.take_hint(received?.ok_or(io::Error::from(io::ErrorKind::ConnectionReset))?.payload()),
            // A connection that died without a word looks just like a quiet one.
            Err(_) => _ = timeout(patience / 2, listener.execute("SELECT 1")).await.map_err(silent)??,
        }
    }
}
