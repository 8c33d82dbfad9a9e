//! What happens at each bound. These run under a paused clock, so a send's timeout takes no time.

use std::time::Duration;

use futures::TryStreamExt;
use messaging_core::{BoxError, Destination, Envelope, ErrorKind, InstanceId, Timestamp, Topic};
use messaging_inmemory::{InMemoryOptions, InMemoryTransport};
use messaging_ports::{
    Admin, Budget, Cause, DeadFilter, DeadReason, Delivery, Due, Inbound, Node, Outbound, Outgoing, Queue, QueueSpec,
    Replay, Transport,
};
use tokio::time::{Instant, sleep};

pub(crate) type Outcome = Result<(), BoxError>;

const ALL: Budget = Budget { messages: 100, bytes: usize::MAX };
const HOUR: Duration = Duration::from_secs(3600);

/// A started broker with room for two messages in each queue, and a history of three.
struct Tiny {
    broker: InMemoryTransport,
    topic: Topic,
}

impl Tiny {
    async fn new() -> Result<Self, BoxError> {
        let mut options = InMemoryOptions::default();
        (options.capacity, options.history) = (2, 3);
        let broker = InMemoryTransport::with_options(options);
        broker.start(&Node::new("test".parse()?, InstanceId::generate())).await?;
        Ok(Self { broker, topic: "topic".parse()? })
    }

    async fn open(&self, kind: fn(Topic, messaging_core::Subscriber) -> Queue) -> Result<Box<dyn Inbound>, BoxError> {
        let spec = QueueSpec::new(kind(self.topic.clone(), "test.queue".parse()?), InstanceId::generate());
        Ok(self.broker.open(&spec).await?)
    }

    /// Sends a message for each letter, and returns those that were accepted.
    async fn send(&self, letters: &str, due: Option<Due>) -> Result<String, BoxError> {
        let mut batch = Vec::new();
        for letter in letters.chars() {
            let mut envelope = Envelope::new(&(&self.topic).into(), &"letter".parse()?);
            envelope.set_id(&letter.to_string())?;
            batch.push(Outgoing::new(envelope, due));
        }
        let receipts = self.broker.send(&Destination::Topic(self.topic.clone()), &batch).await;
        Ok(letters.chars().zip(receipts).filter_map(|(letter, receipt)| receipt.ok().map(|()| letter)).collect())
    }
}

fn letters(deliveries: &[Delivery]) -> String {
    deliveries.iter().filter_map(|delivery| delivery.body.envelope()).map(Envelope::id).collect()
}

pub(crate) async fn a_send_waits_for_room_and_then_gives_up() -> Outcome {
    let tiny = Tiny::new().await?;
    let (consumer, began) = (tiny.open(Queue::Shared).await?, Instant::now());
    let (accepted, fetched) = tokio::join!(tiny.send("abcde", None), async {
        sleep(Duration::from_secs(4)).await;
        consumer.fetch(ALL).await
    });
    assert_eq!((&*accepted?, &*letters(&fetched?)), ("abcd", "ab"));
    assert_eq!(began.elapsed().as_secs(), 4 + 5);
    Ok(())
}

pub(crate) async fn dead_letters_push_back_until_purged() -> Outcome {
    let tiny = Tiny::new().await?;
    let consumer = tiny.open(Queue::Shared).await?;
    tiny.send("ab", None).await?;
    consumer.fetch(ALL).await?.into_iter().for_each(|each| each.lease.dead_letter(DeadReason::new(Cause::Failed, "")));
    consumer.settle().await?;
    assert_eq!(tiny.send("c", None).await?, "");
    tiny.broker.purge(&DeadFilter::default()).await?;
    assert_eq!(tiny.send("c", None).await?, "c");
    Ok(())
}

pub(crate) async fn scheduled_messages_are_bounded_and_follow_the_paused_clock() -> Outcome {
    let tiny = Tiny::new().await?;
    let (consumer, began) = (tiny.open(Queue::Shared).await?, Instant::now());
    assert_eq!(tiny.send("abc", Some(Due::After(HOUR))).await?, "ab");
    consumer.wait().await;
    assert_eq!(letters(&consumer.fetch(ALL).await?), "");
    consumer.wait().await;
    assert_eq!((&*letters(&consumer.fetch(ALL).await?), began.elapsed().as_secs()), ("ab", 3600));
    Ok(())
}

pub(crate) async fn a_topic_without_subscribers_keeps_its_latest() -> Outcome {
    let tiny = Tiny::new().await?;
    assert_eq!(tiny.send("abcde", None).await?, "abcde");
    assert_eq!(letters(&tiny.open(Queue::Shared).await?.fetch(ALL).await?), "de");
    Ok(())
}

pub(crate) async fn history_keeps_its_latest() -> Outcome {
    let tiny = Tiny::new().await?;
    let (consumer, mut held) = (tiny.open(Queue::Shared).await?, Vec::new());
    for pair in ["ab", "cd", "ef"] {
        tiny.send(pair, None).await?;
        held.extend(consumer.fetch(ALL).await?);
    }
    let history: Vec<_> = tiny.broker.read(&tiny.topic, Timestamp::MIN).await?.try_collect().await?;
    assert_eq!(history.iter().map(Envelope::id).collect::<String>(), "def");
    Ok(())
}

pub(crate) async fn a_silent_broadcast_queue_stops_pushing_back() -> Outcome {
    let tiny = Tiny::new().await?;
    let _silent = tiny.open(Queue::Broadcast).await?;
    assert_eq!(tiny.send("abc", None).await?, "ab");
    sleep(HOUR).await;
    assert_eq!(tiny.send("c", None).await?, "c");
    Ok(())
}

pub(crate) async fn no_capacity_is_refused_at_the_start() -> Outcome {
    let mut options = InMemoryOptions::default();
    options.capacity = 0;
    let started =
        InMemoryTransport::with_options(options).start(&Node::new("test".parse()?, InstanceId::generate())).await;
    assert_eq!(started.map_err(|fault| fault.error().kind()), Err(ErrorKind::InvalidConfiguration));
    Ok(())
}
