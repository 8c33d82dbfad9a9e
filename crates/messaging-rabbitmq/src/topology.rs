//! Creating and inspecting exchanges, queues and bindings.

use std::time::{Duration, Instant};

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{Channel, ExchangeKind};
use messaging_core::{ErrorKind, Topic};
use messaging_ports::Fault;

use crate::call::{Called, NOT_FOUND, unless};
use crate::catalog::Entry;
use crate::layout::{Home, in_lane, short, text, topic_key};
use crate::session::Session;

/// A quorum queue that takes this long to count is reported by the broker as empty.
const COUNT_GIVES_UP_AFTER: Duration = Duration::from_millis(250);

/// What the broker tells of a queue.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Depth {
    /// Messages that no consumer has.
    pub(crate) ready: u32,
    /// With cancelled ones that still have messages, and without those that wait to be the single active one.
    pub(crate) consumers: u32,
}

impl Depth {
    pub(crate) async fn of(channel: &Channel, queue: &str) -> lapin::Result<Self> {
        let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        loop {
            let asked = Instant::now();
            let found = channel.queue_declare(short(queue), passive, FieldTable::default()).await?;
            let depth = Self { ready: found.message_count(), consumers: found.consumer_count() };
            if depth != Self::default() || asked.elapsed() < COUNT_GIVES_UP_AFTER {
                return Ok(depth);
            }
        }
    }
}

impl Session {
    /// `None` if there is no such queue.
    pub(crate) async fn depth(&self, queue: &str) -> Result<Option<Depth>, Fault> {
        let depth = self.control(|channel| async move { Depth::of(&channel, queue).await }).await;
        unless(NOT_FOUND, depth).map_err(|error| error.fault(format_args!("look at queue `{queue}`")))
    }

    pub(crate) async fn queue_exists(&self, queue: &str) -> Result<bool, Fault> {
        let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        let found = self
            .control(|channel| async move { channel.queue_declare(short(queue), passive, FieldTable::default()).await })
            .await;
        Ok(unless(NOT_FOUND, found).map_err(|error| error.fault(format_args!("look for queue `{queue}`")))?.is_some())
    }

    pub(crate) async fn exchange_exists(&self, name: &str) -> Result<bool, Fault> {
        let passive = ExchangeDeclareOptions { passive: true, ..ExchangeDeclareOptions::default() };
        let found = unless(NOT_FOUND, self.exchange(name, ExchangeKind::Direct, passive, None).await);
        Ok(found.map_err(|error| error.fault(format_args!("look for exchange `{name}`")))?.is_some())
    }

    pub(crate) async fn exchange(
        &self,
        name: &str,
        kind: ExchangeKind,
        options: ExchangeDeclareOptions,
        alternate: Option<&str>,
    ) -> Called<()> {
        let mut arguments = FieldTable::default();
        if let Some(alternate) = alternate {
            arguments.insert("alternate-exchange".into(), text(short(alternate).as_str()));
        }
        let options = ExchangeDeclareOptions { durable: true, ..options };
        self.control(|channel| async move { channel.exchange_declare(short(name), kind, options, arguments).await })
            .await
    }

    pub(crate) async fn declare_exchange(
        &self,
        name: &str,
        kind: ExchangeKind,
        alternate: Option<&str>,
    ) -> Result<(), Fault> {
        let declared = self.exchange(name, kind, ExchangeDeclareOptions::default(), alternate).await;
        declared.map_err(|error| error.fault(format_args!("declare exchange `{name}`")))
    }

    pub(crate) fn is_declared(&self, name: &str) -> bool {
        self.declared.lock().contains(name)
    }

    pub(crate) async fn bind(&self, queue: &str, exchange: &str, key: &str) -> Result<(), Fault> {
        let bound = self.control(|channel| async move {
            channel.queue_bind(short(queue), short(exchange), short(key), Default::default(), Default::default()).await
        });
        bound.await.map_err(|error| error.fault(format_args!("bind queue `{queue}` to exchange `{exchange}`")))
    }

    /// Binds a queue to all that an exchange of somebody else's passes on, as far as its type allows.
    pub(crate) async fn bind_to_source(&self, queue: &str, source: &str) -> Result<(), Fault> {
        if !self.exchange_exists(source).await? {
            let text = format!("RabbitMQ has no exchange `{source}` to attach to; create it, or correct the name");
            return Err(Fault::permanent(ErrorKind::InvalidConfiguration, text));
        }
        self.bind(queue, source, "#").await?;
        self.bind(queue, source, "").await
    }

    pub(crate) async fn ready_send_exchange(&self) -> Result<String, Fault> {
        let name = self.layout.send_exchange();
        if !self.is_declared(&name) {
            if self.options().declare {
                self.declare_exchange(&name, ExchangeKind::Direct, None).await?;
            } else if !self.exchange_exists(&name).await? {
                return Err(missing("exchange", &name));
            }
            self.declared.lock().insert(name.clone());
        }
        Ok(name)
    }

    /// Readies a topic for publishing, and returns its exchange.
    pub(crate) async fn ready_topic(&self, topic: &Topic) -> Result<String, Fault> {
        let names = self.layout.topic(topic);
        if !self.is_declared(&names.exchange) {
            if self.options().declare {
                self.declare_topic(topic).await?;
                self.hold_unless_subscribed(topic).await?;
            } else if !self.exchange_exists(&names.exchange).await? {
                return Err(missing("exchange", &names.exchange));
            }
            self.declared.lock().insert(names.exchange.clone());
        }
        Ok(names.exchange)
    }

    pub(crate) async fn declare_topic(&self, topic: &Topic) -> Result<(), Fault> {
        let names = self.layout.topic(topic);
        let (route, rest, hold) = (names.route(), names.rest(), names.hold());
        self.agree_on_settings(true).await?;
        self.declare_exchange(&hold, ExchangeKind::Fanout, None).await?;
        self.declare_exchange(&rest, ExchangeKind::Fanout, Some(&hold)).await?;
        self.declare_exchange(&route, ExchangeKind::Direct, Some(&rest)).await?;
        self.declare_exchange(&names.exchange, ExchangeKind::Fanout, None).await?;
        let (to, from) = (short(&route), short(&names.exchange));
        let bound = self.control(|channel| async move {
            channel.exchange_bind(to, from, "".into(), Default::default(), Default::default()).await
        });
        bound.await.map_err(|error| error.fault(format_args!("bind exchange `{route}`")))
    }

    /// A publisher would not notice that nobody subscribes while a broadcast queue takes its messages.
    pub(crate) async fn hold_unless_subscribed(&self, topic: &Topic) -> Result<(), Fault> {
        let subscribed = self.exchange_exists(&self.layout.topic(topic).first_marker()).await?;
        if subscribed { Ok(()) } else { self.declare_held(topic).await }
    }

    /// Creates the queue that keeps a topic's messages while it has no subscriber.
    pub(crate) async fn declare_held(&self, topic: &Topic) -> Result<(), Fault> {
        let names = self.layout.topic(topic);
        self.list(Entry::Held(topic.clone())).await;
        self.provide(&names.held()).await?;
        self.bind(&names.held().name, &names.hold(), "").await
    }

    /// Gives a queue a copy of all that is published to a topic, without making it a subscriber.
    pub(crate) async fn observe(&self, queue: &str, topic: &Topic) -> Result<(), Fault> {
        let exchange = self.layout.topic(topic).exchange;
        self.declared.lock().remove(&exchange);
        self.ready_topic(topic).await?;
        self.bind(queue, &exchange, "").await
    }

    /// Creates a subscriber's queues, and binds them to `source` or else to its topic.
    pub(crate) async fn declare_home(&self, home: &Home, source: Option<&str>) -> Result<(), Fault> {
        self.list(Entry::Home(home.clone())).await;
        let queues: Vec<_> = home.slots().map(|lane| home.queue(lane)).chain([home.dead()]).collect();
        if let Some(queue) = self.provide_all(&format!("{}:all", home.name), &queues).await? {
            return Err(missing("queue", &queue.name));
        }
        if !self.options().declare {
            return Ok(());
        }
        let sending = async {
            self.declare_exchange(&self.layout.send_exchange(), ExchangeKind::Direct, None).await?;
            self.bind_in_turn(self.send_bindings(home)).await
        };
        let subscribing = async {
            if let Some(source) = source {
                return self.bind_to_source(&home.queue_name(None), source).await;
            }
            self.declare_topic(&home.topic).await?;
            self.bind_in_turn(self.topic_bindings(home)).await
        };
        tokio::try_join!(sending, subscribing).map(drop)
    }

    async fn bind_in_turn(&self, bindings: Vec<[String; 3]>) -> Result<(), Fault> {
        for [queue, exchange, key] in bindings {
            self.bind(&queue, &exchange, &key).await?;
        }
        Ok(())
    }

    /// Each is a queue, an exchange and a key.
    fn send_bindings(&self, home: &Home) -> Vec<[String; 3]> {
        let binding = |lane| [home.queue_name(lane), self.layout.send_exchange(), in_lane(&home.name, lane)];
        (0..self.layout.lanes).map(Some).chain([None]).map(binding).collect()
    }

    /// The catch-all comes last, or keyed messages would reach the main queue for a moment.
    fn topic_bindings(&self, home: &Home) -> Vec<[String; 3]> {
        let names = self.layout.topic(&home.topic);
        let binding = |lane| [home.queue_name(lane), names.route(), topic_key(lane)];
        let rest = [home.queue_name(None), names.rest(), String::new()];
        (0..self.layout.lanes).map(Some).chain([None]).map(binding).chain([rest]).collect()
    }

    pub(crate) async fn unbind_home(&self, home: &Home) -> Result<(), Fault> {
        for [queue, exchange, key] in [self.topic_bindings(home), self.send_bindings(home)].concat() {
            self.unbind(&queue, &exchange, &key).await?;
        }
        Ok(())
    }

    pub(crate) async fn unbind(&self, queue: &str, exchange: &str, key: &str) -> Result<(), Fault> {
        let unbound = self.control(|channel| async move {
            channel.queue_unbind(short(queue), short(exchange), short(key), Default::default()).await
        });
        unless(NOT_FOUND, unbound.await).map(drop).map_err(|error| error.fault(format_args!("unbind queue `{queue}`")))
    }

    pub(crate) async fn delete_queue(&self, name: &str) -> Result<(), Fault> {
        self.declared.lock().remove(name);
        let deleted =
            self.control(|channel| async move { channel.queue_delete(short(name), Default::default()).await });
        deleted.await.map(drop).map_err(|error| error.fault(format_args!("delete queue `{name}`")))
    }

    pub(crate) async fn delete_exchange(&self, name: &str) -> Result<(), Fault> {
        let deleted =
            self.control(|channel| async move { channel.exchange_delete(short(name), Default::default()).await });
        deleted.await.map_err(|error| error.fault(format_args!("delete exchange `{name}`")))
    }
}

pub(crate) fn missing(kind: &str, name: &str) -> Fault {
    let text = format!("RabbitMQ has no {kind} `{name}`; create it, or set the option `declare` to true");
    Fault::permanent(ErrorKind::InvalidConfiguration, text)
}
