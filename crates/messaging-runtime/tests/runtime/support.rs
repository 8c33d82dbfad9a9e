use std::sync::Arc;
use std::time::Duration;

use messaging_ports::{DeadFilter, DeadLetter};
use messaging_runtime::core::Topic;
use messaging_runtime::testing::TestKit;
use messaging_runtime::{Bus, HandlerError, IntoTransport, Message, RuntimeBuilder, RuntimeHandle};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub(crate) type Handled<T = ()> = Result<T, HandlerError>;

#[derive(Clone, Debug, Deserialize, Message, PartialEq, Serialize)]
#[message(topic = "jobs")]
pub(crate) struct Job(pub(crate) u32);

#[derive(Clone, Debug, Deserialize, Message, PartialEq, Serialize)]
#[message(topic = "notes")]
pub(crate) struct Note(pub(crate) u32);

#[derive(Clone, Debug, Deserialize, Message, PartialEq, Serialize)]
#[message(topic = "steps")]
pub(crate) struct Step {
    #[message(key)]
    pub(crate) key: u32,
    pub(crate) number: u32,
}

#[derive(Debug, Deserialize, Message, Serialize)]
#[message(topic = "doubles", reply = u32)]
pub(crate) struct Double(pub(crate) u32);

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn topic(name: &str) -> Topic {
    Topic::new(name).unwrap()
}

pub(crate) async fn accept<M>(_: M) -> Handled {
    Ok(())
}

/// A list that handlers add to and tests wait on.
pub(crate) struct Seen<T>(Arc<watch::Sender<Vec<T>>>);

impl<T: Clone> Seen<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(watch::Sender::new(Vec::new())))
    }

    pub(crate) fn add(&self, item: T) {
        self.0.send_modify(|items| items.push(item));
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.borrow().clone()
    }

    pub(crate) async fn at_least(&self, count: usize) -> Vec<T> {
        let mut items = self.0.subscribe();
        let enough = tokio::time::timeout(secs(600), items.wait_for(|items| items.len() >= count)).await;
        enough.unwrap_or_else(|_| panic!("saw {} of {count}", self.all().len())).unwrap().clone()
    }
}

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Adds each message to the state.
pub(crate) async fn note<M: Clone>(message: M, cx: messaging_runtime::Context<Seen<M>>) -> Handled {
    cx.state().add(message);
    Ok(())
}

pub(crate) async fn until(what: &str, holds: impl Fn() -> bool) {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(secs(600), poll).await.unwrap_or_else(|_| panic!("never: {what}"));
}

pub(crate) async fn kit<S: Send + Sync + 'static>(host: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder<S>) -> TestKit {
    let mut kit = TestKit::new("shop").await.unwrap();
    kit.start(host(messaging_runtime::Runtime::builder(kit.bus()))).await.unwrap();
    kit
}

pub(crate) async fn bus<Form>(transport: impl IntoTransport<Form>) -> Bus {
    Bus::builder("shop", transport).build().await.unwrap()
}

pub(crate) async fn dead_letters(bus: &Bus) -> Vec<DeadLetter> {
    bus.transport().admin().unwrap().dead_letters(&DeadFilter::default(), None, 1000).await.unwrap()
}

pub(crate) struct Running {
    pub(crate) handle: RuntimeHandle,
    stop: CancellationToken,
    pub(crate) task: JoinHandle<messaging_runtime::Result<()>>,
}

impl Running {
    pub(crate) async fn start<S: Send + Sync + 'static>(runtime: RuntimeBuilder<S>) -> Self {
        let (runtime, stop) = (runtime.build().await.unwrap(), CancellationToken::new());
        Self { handle: runtime.handle(), task: tokio::spawn(runtime.run_until(stop.clone().cancelled_owned())), stop }
    }

    pub(crate) async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap().unwrap();
    }
}
