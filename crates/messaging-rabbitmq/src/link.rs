use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lapin::options::ConfirmSelectOptions;
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::{Channel, Connection};
use messaging_ports::Fault;
use parking_lot::Mutex;

use crate::call::{CallError, Called, within};
use crate::endpoint::Endpoint;

const IDLE_CHANNELS: usize = 32;
const CLOSE_WITHIN: Duration = Duration::from_secs(5);

/// An alarm blocks any connection that publishes, acknowledgements included, so the two jobs never share one.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Purpose {
    Publishing,
    Consuming,
}

/// A connection that is made anew when it is lost, and its idle channels.
pub(crate) struct Link {
    endpoint: Arc<Endpoint>,
    purpose: Purpose,
    name: String,
    current: Mutex<Option<Arc<Connection>>>,
    connecting: tokio::sync::Mutex<()>,
    last_failure: Mutex<Option<String>>,
    idle: Mutex<Vec<Channel>>,
    closed: AtomicBool,
}

impl Link {
    pub(crate) fn new(endpoint: Arc<Endpoint>, purpose: Purpose, name: String) -> Self {
        Self {
            endpoint,
            purpose,
            name,
            current: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            last_failure: Mutex::default(),
            idle: Mutex::default(),
            closed: AtomicBool::new(false),
        }
    }

    fn live(&self) -> Option<Arc<Connection>> {
        self.current.lock().clone().filter(|connection| connection.status().connected())
    }

    pub(crate) async fn connection(&self) -> Called<Arc<Connection>> {
        if let Some(connection) = self.live() {
            return Ok(connection);
        }
        let _turn = self.connecting.lock().await;
        if self.is_closed() {
            return Err(CallError::new("the transport has stopped"));
        }
        if let Some(connection) = self.live() {
            return Ok(connection);
        }
        let connected = self.endpoint.connect(&self.name).await;
        *self.last_failure.lock() = connected.as_ref().err().map(|error| error.text.clone());
        let connection = Arc::new(connected?);
        let mut current = self.current.lock();
        if self.is_closed() {
            return Err(CallError::new("the transport has stopped"));
        }
        Ok(current.insert(connection).clone())
    }

    /// A channel for the caller to keep.
    pub(crate) async fn channel(&self) -> Called<Channel> {
        within(self.endpoint.options.timeout, async {
            // A login that worked before and fails now is an outage, not a verdict on the call.
            let connection = self.connection().await.map_err(|error| CallError { code: None, ..error })?;
            let channel = connection.create_channel().await?;
            if self.purpose == Purpose::Publishing {
                channel.confirm_select(ConfirmSelectOptions::default()).await?;
            }
            Called::Ok(channel)
        })
        .await
    }

    /// A channel for one caller at a time, so that an error or a returned message concerns nobody else.
    pub(crate) async fn borrow(&self) -> Called<Channel> {
        let idle = {
            let mut idle = self.idle.lock();
            idle.retain(|channel| channel.status().connected());
            idle.pop()
        };
        match idle {
            Some(channel) => Ok(channel),
            None => self.channel().await,
        }
    }

    /// Takes back a borrowed channel that has nothing pending.
    pub(crate) fn give_back(&self, channel: Channel) {
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CHANNELS {
            idle.push(channel);
        }
    }

    pub(crate) fn is_blocked(&self) -> bool {
        self.live().is_some_and(|connection| connection.status().blocked())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    pub(crate) fn health(&self) -> Result<(), Fault> {
        let broker = &self.endpoint;
        match self.live() {
            Some(connection) if connection.status().blocked() => Err(Fault::transient(format!(
                "RabbitMQ at {broker} has a memory or disk alarm, and takes no messages until it clears"
            ))),
            Some(_) => Ok(()),
            None => {
                let why = self.last_failure.lock().clone().unwrap_or_else(|| "the connection was lost".to_owned());
                Err(Fault::transient(format!("not connected to RabbitMQ at {broker}: {why}")))
            }
        }
    }

    pub(crate) async fn close(&self) {
        self.closed.store(true, Ordering::Release);
        let connection = self.current.lock().take();
        if let Some(connection) = connection.filter(|connection| !connection.status().blocked()) {
            // If this fails the connection is gone already, or goes at the next missed heartbeat.
            let _ = within(CLOSE_WITHIN, connection.close(REPLY_SUCCESS, "stopped".into())).await;
        }
        self.idle.lock().clear();
    }
}
