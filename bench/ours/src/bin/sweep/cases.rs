//! What is timed, and what each case is held against.

use std::time::Duration;

pub struct Case {
    pub name: &'static str,
    pub load: Load,
    /// Another case, whose rate this one's is divided by.
    pub against: Option<&'static str>,
    /// The least share of that rate, or for a steady load of its own first period's.
    pub goal: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub flow: Flow,
    pub call: Call,
    pub publishers: usize,
    pub codec: Codec,
    pub bytes: usize,
    /// 0 for messages without a key.
    pub keys: u64,
    pub subscribers: usize,
    /// Consumer processes of their own. With 0 the consumer is in the publisher's process.
    pub processes: usize,
    pub handler: Handler,
    pub twist: Twist,
    /// How long messages flow before the clock starts.
    pub warm_up: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    /// Publishers stay a little ahead of the handlers for a second.
    Stream,
    /// The same for ten periods of this length, with history kept for a sixth of one.
    Steady(Duration),
    /// This many are stored beforehand, and then handled, replayed, or redriven from the dead letters.
    Drain(u64),
    Replay(u64),
    Redrive(u64),
    /// Nothing is sent, and each subscriber has a topic of its own.
    Idle,
    /// No bus: as many tasks as the default concurrency, which do nothing but a slow handler's wait.
    BareWaits,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    PublishMany(usize),
    Publish,
    Send,
    Request,
    Schedule,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Codec {
    Json,
    Xml,
    Protobuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Handler {
    Plain,
    Batch,
    /// Waits for 10 ms.
    Slow,
    /// Fails the first attempt of one message in a hundred.
    Failing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Twist {
    None,
    Broadcast,
    /// One layer around publishing and one around handling, which pass everything on.
    Middleware,
    /// A subscriber that records the fields of every span.
    Tracing,
    /// Another connection keeps a PostgreSQL snapshot, so no dead row can be removed.
    Snapshot,
    /// Retention is zero, and clean-up runs five times a second so that the clock sees it.
    NoRetention,
    /// Sixteen times the default prefetch, in messages and in bytes.
    WideWindow,
}

const BATCHES: Load = Load {
    flow: Flow::Stream,
    call: Call::PublishMany(1000),
    publishers: 2,
    codec: Codec::Json,
    bytes: 256,
    keys: 0,
    subscribers: 1,
    processes: 0,
    handler: Handler::Plain,
    twist: Twist::None,
    warm_up: Duration::from_millis(250),
};
const SINGLES: Load = Load { call: Call::Publish, publishers: 16, ..BATCHES };
const SLOW: Load = Load { handler: Handler::Slow, call: Call::PublishMany(100), ..BATCHES };
/// The first retries come after a second, and must be on the clock. A server's pace changes in that time, so the
/// baseline warms up for as long.
const FAILING: Load = Load { handler: Handler::Failing, warm_up: Duration::from_millis(1300), ..BATCHES };
const APART: Load = Load { processes: 1, warm_up: Duration::from_millis(500), ..BATCHES };

const fn case(name: &'static str, load: Load) -> Case {
    Case { name, load, against: None, goal: None }
}

impl Case {
    const fn against(self, other: &'static str) -> Self {
        Self { against: Some(other), ..self }
    }

    const fn goal(self, share: f64) -> Self {
        Self { goal: Some(share), ..self }
    }
}

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    case("publish-many", BATCHES),
    case("keys-1", Load { keys: 1, ..BATCHES }).against("publish-many"),
    case("keys-1000", Load { keys: 1000, ..BATCHES }).against("publish-many").goal(0.7),
    case("keys-100000", Load { keys: 100_000, ..BATCHES }).against("publish-many").goal(0.7),
    case("unfailing", Load { handler: Handler::Plain, ..FAILING }),
    case("failing", FAILING).against("unfailing").goal(0.8),
    case("unfailing-keyed", Load { keys: 100_000, handler: Handler::Plain, ..FAILING }),
    case("failing-keyed", Load { keys: 100_000, ..FAILING }).against("unfailing-keyed").goal(0.8),
    case("failing-keyed-wide", Load { keys: 100_000, twist: Twist::WideWindow, ..FAILING }).against("unfailing-keyed"),
    case("broadcast", Load { twist: Twist::Broadcast, ..BATCHES }).against("publish-many"),
    case("batch-handler", Load { handler: Handler::Batch, ..BATCHES }).against("publish-many"),
    case("xml", Load { codec: Codec::Xml, ..BATCHES }).against("publish-many"),
    case("protobuf", Load { codec: Codec::Protobuf, ..BATCHES }).against("publish-many"),
    case("middleware", Load { twist: Twist::Middleware, ..BATCHES }).against("publish-many"),
    case("tracing", Load { twist: Twist::Tracing, ..BATCHES }).against("publish-many"),
    case("retention-0", Load { twist: Twist::NoRetention, ..BATCHES }).against("publish-many"),
    case("bytes-64", Load { bytes: 64, ..BATCHES }),
    case("bytes-4k", Load { bytes: 4 << 10, call: Call::PublishMany(100), ..BATCHES }),
    case("bytes-1m", Load { bytes: 1 << 20, call: Call::PublishMany(1), ..BATCHES }),
    case("subscribers-10", Load { subscribers: 10, ..BATCHES }).against("publish-many"),
    case("subscribers-100", Load { subscribers: 100, call: Call::PublishMany(100), ..BATCHES }).against("publish-many"),
    case("processes-1", APART).against("publish-many"),
    case("processes-4", Load { processes: 4, ..APART }).against("processes-1"),
    case("processes-4-keyed", Load { processes: 4, keys: 1000, ..APART }).against("processes-4"),

    case("publish", SINGLES),
    case("publish-keyed", Load { keys: 1000, ..SINGLES }).against("publish").goal(0.7),
    case("publish-to-10", Load { subscribers: 10, ..SINGLES }).against("publish"),
    case("send", Load { call: Call::Send, ..SINGLES }).against("publish"),
    case("request", Load { call: Call::Request, ..SINGLES }).against("publish"),
    case("schedule", Load { call: Call::Schedule, ..SINGLES }).against("publish"),

    case("bare-waits", Load { flow: Flow::BareWaits, ..SLOW }),
    case("slow", SLOW).against("bare-waits").goal(0.9),
    case("slow-keyed", Load { keys: 1000, ..SLOW }).against("bare-waits").goal(0.9),

    case("backlog-100k", Load { flow: Flow::Drain(100_000), ..BATCHES }),
    case("backlog-1m", Load { flow: Flow::Drain(1_000_000), ..BATCHES }).against("backlog-100k").goal(0.9),
    case("replay", Load { flow: Flow::Replay(100_000), ..BATCHES }).against("backlog-100k"),
    case("redrive", Load { flow: Flow::Redrive(20_000), ..BATCHES }).against("backlog-100k"),

    case("idle", Load { flow: Flow::Idle, subscribers: 50, ..BATCHES }),
    case("steady-1min", Load { flow: Flow::Steady(Duration::from_secs(6)), ..SINGLES }).goal(0.8),
    case("steady-snapshot", Load { flow: Flow::Steady(Duration::from_secs(6)), twist: Twist::Snapshot, ..SINGLES }).against("steady-1min"),
    case("steady-batches", Load { flow: Flow::Steady(Duration::from_secs(6)), ..BATCHES }).goal(0.8),
    case("steady-10min", Load { flow: Flow::Steady(Duration::from_secs(60)), ..SINGLES }).goal(0.8),
];

/// What an idle service must stay under.
pub const IDLE_PERCENT_OF_A_CORE: f64 = 1.0;
pub const IDLE_QUERIES_A_SECOND: f64 = 5.0;

impl Load {
    /// Messages in one call.
    pub fn batch(&self) -> usize {
        if let Call::PublishMany(messages) = self.call { messages } else { 1 }
    }
}
