//! The lease of `messaging-db`, tested here because this binary has both databases.

use std::time::Duration;

use futures::future::try_join_all;
use messaging_db::{Backend, Dialect, NamedLease, Namespace, Setup};
use sqlx::{Connection, PgConnection, Postgres, Sqlite};
use test_servers::{Tests, eventually};

use crate::support::*;

pub(crate) fn add(tests: &mut Tests) {
    on!(tests, BOTH; one_holder_at_a_time_and_old_terms_are_fenced);
}

async fn one_holder_at_a_time_and_old_terms_are_fenced(place: &Place) -> Outcome {
    match place.dialect {
        Dialect::Postgres => {
            check::<Postgres>(try_join_all((0..4).map(|_| PgConnection::connect(&place.url))).await?).await
        }
        _ => check::<Sqlite>(try_join_all((0..4).map(|_| place.sqlite())).await?).await,
    }
}

async fn check<DB: Backend>(mut connections: Vec<DB::Connection>) -> Outcome {
    let names = Namespace::new(DB::DIALECT, Namespace::DEFAULT_PREFIX, None)?;
    NamedLease::migrations(DB::DIALECT).run::<DB>(&mut connections[0], &names, Setup::Migrate).await?;
    let lease = NamedLease::new(&names, "relay");

    let racing = connections.iter_mut().map(|connection| lease.acquire::<DB>(connection, "me", NEVER));
    let [old] = try_join_all(racing).await?.into_iter().flatten().collect::<Vec<_>>()[..] else {
        panic!("not one winner")
    };
    let connection = &mut connections[0];
    assert!(lease.renew::<DB>(connection, old, Duration::from_millis(1)).await?);
    eventually("the term ends", async || lease.holder::<DB>(connection).await.unwrap().is_none()).await?;
    assert!(!lease.renew::<DB>(connection, old, NEVER).await?);

    let new = lease.acquire::<DB>(connection, "me", NEVER).await?.unwrap();
    assert!(new > old && !lease.renew::<DB>(connection, old, NEVER).await?);
    lease.release::<DB>(connection, old).await?;
    assert_eq!(lease.holder::<DB>(connection).await?.map(|holder| holder.term), Some(new));
    lease.release::<DB>(connection, new).await?;
    assert!(lease.acquire::<DB>(connection, "another", NEVER).await?.is_some());
    Ok(())
}
