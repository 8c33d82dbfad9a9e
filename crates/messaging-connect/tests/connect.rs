//! What each kind of URL gives.
#![cfg(test)]

use messaging_connect::connect;
use messaging_core::ErrorKind;

async fn problem(url: &str) -> String {
    let Err(error) = connect(url).await else { panic!("{url} was accepted") };
    assert_eq!(error.kind(), ErrorKind::InvalidConfiguration);
    format!("{error:?}")
}

#[cfg(any(feature = "memory", feature = "sqlite"))]
async fn started(url: &str) -> messaging_core::Result<std::sync::Arc<dyn messaging_connect::Transport>> {
    let transport = connect(url).await?;
    transport.start(&messaging_ports::Node::new("test".parse()?, messaging_core::InstanceId::generate())).await?;
    Ok(transport)
}

#[tokio::test]
async fn an_unknown_or_missing_scheme_lists_the_known_ones() {
    for url in ["nats://127.0.0.1", "bus.db", "", "://"] {
        let problem = problem(url).await;
        assert!(problem.contains("memory://, sqlite://, postgres://"), "{problem}");
    }
}

#[tokio::test]
async fn no_error_repeats_a_password() {
    let urls = [
        "nats://user:hunter2@127.0.0.1",
        "user:hunter2@127.0.0.1/a://b",
        "host=127.0.0.1 password=hunter2",
        "memory://user:hunter2@name",
        "postgres://user:hunter2@127.0.0.1:port/db",
        "postgres://127.0.0.1/db?password=hunter2&mistake=1",
    ];
    for url in urls {
        let problem = problem(url).await;
        assert!(!problem.contains("hunter2"), "{problem}");
    }
}

#[cfg(feature = "memory")]
#[tokio::test]
async fn only_a_name_shares_a_memory_broker() -> messaging_core::Result<()> {
    use messaging_ports::{Queue, QueueSpec};

    let queue = Queue::Shared("topic".parse()?, "test.queue".parse()?);
    let spec = QueueSpec::new(queue, messaging_core::InstanceId::generate());
    for (first, second, queues) in [("", "", 0), ("one", "one", 1), ("two", "three", 0)] {
        started(&format!("memory://{first}")).await?.open(&spec).await?;
        let second = started(&format!("memory://{second}")).await?;
        assert_eq!(second.admin().unwrap().queues().await?.len(), queues);
    }
    Ok(())
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_creates_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("bus.db");
    started(&format!("sqlite://{}", file.display())).await.unwrap().stop().await;
    assert!(file.is_file());
}
