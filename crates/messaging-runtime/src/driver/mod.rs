//! One queue's driver. [`Window`] decides, `session` talks to the transport, and `worker` runs the handlers.

mod intake;
mod session;
#[cfg(test)]
mod simulation;
mod window;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use messaging_core::{Error, ErrorKind, Result};
use messaging_ports::{Fault, Inbound, Queue, QueueSpec, Transport};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::intake::{Appetite, Intake};
use self::window::Window;
pub(crate) use self::window::{Decision, Job};
pub(crate) use self::worker::share_thread;
use crate::backoff::RECONNECT;

/// A session that lasted this long is not part of a run of failures.
const STEADY: Duration = Duration::from_secs(5);
/// How long the last verdicts may take to write.
pub(crate) const CLOSING: Duration = Duration::from_secs(5);

/// What a driver does with its messages.
pub(crate) trait Consumer: Send + Sync + 'static {
    fn consume(&self, job: &Job) -> impl Future<Output = Decision> + Send;
}

/// What the drivers of one runtime share.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signals {
    /// Start nothing more.
    pub(crate) stopping: CancellationToken,
    /// Drop whatever still runs.
    pub(crate) abort: CancellationToken,
    /// Held while a message that is suspected of crashes runs, so that two never share the blame.
    trial: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// How many messages may run at once.
    pub(crate) workers: usize,
    /// How many messages meet in one handler call.
    pub(crate) batch: usize,
    /// How many messages to hold even while few are being finished.
    pub(crate) least: usize,
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

/// How the driver stands with its transport.
#[derive(Clone, Debug)]
pub(crate) enum Link {
    Closed,
    Open,
    Failed(Fault),
}

struct State {
    window: Window,
    spawned: usize,
    idle: usize,
    /// Workers wake one another in a chain, so that a burst wakes only as many as it keeps busy.
    waking: bool,
    /// The appetite at which the fetch loop wants to be told.
    fetch_at: Option<Appetite>,
    /// The number of the next settle call, and whether it has been asked for.
    settle_round: u64,
    settle_asked: bool,
    draining: bool,
    /// The turn at [`Signals::trial`], kept until the settle round that stores the suspect's verdict.
    trial: Option<(OwnedMutexGuard<()>, u64)>,
}

pub(crate) struct Driver<C> {
    pub(crate) consumer: C,
    pub(crate) spec: QueueSpec,
    transport: Arc<dyn Transport>,
    signals: Signals,
    most_workers: usize,
    batch: usize,
    state: Mutex<State>,
    work: Notify,
    room: Notify,
    verdicts: Notify,
    timers: Notify,
    drained: Notify,
    /// The last settle round that has ended.
    settled: watch::Sender<u64>,
    link: watch::Sender<Link>,
    /// The standing fault of each loop of the session.
    faults: Mutex<[Option<Fault>; 3]>,
    paused: watch::Sender<bool>,
    workers: TaskTracker,
    dismissed: CancellationToken,
    worker_died: CancellationToken,
}

impl<C: Consumer> Driver<C> {
    pub(crate) fn new(
        consumer: C,
        transport: Arc<dyn Transport>,
        spec: QueueSpec,
        limits: Limits,
        signals: Signals,
    ) -> Arc<Self> {
        let intake = Intake::new(limits.least, limits.messages, limits.bytes);
        let mut window = Window::new(intake, !matches!(spec.queue, Queue::Shared(..)), fastrand::Rng::new());
        if limits.batch > 1 {
            window.limit_running(limits.workers);
        }
        Arc::new(Self {
            consumer,
            spec,
            transport,
            most_workers: limits.workers,
            batch: limits.batch,
            state: Mutex::new(State {
                window,
                spawned: 0,
                idle: 0,
                waking: false,
                fetch_at: None,
                settle_round: 1,
                settle_asked: false,
                draining: false,
                trial: None,
            }),
            work: Notify::new(),
            room: Notify::new(),
            verdicts: Notify::new(),
            timers: Notify::new(),
            drained: Notify::new(),
            settled: watch::Sender::new(0),
            link: watch::Sender::new(Link::Closed),
            faults: Mutex::default(),
            paused: watch::Sender::new(false),
            workers: TaskTracker::new(),
            dismissed: signals.abort.child_token(),
            worker_died: CancellationToken::new(),
            signals,
        })
    }

    /// Consumes the queue until the stop signal, beginning with `opened` and opening it again whenever it must.
    pub(crate) async fn run(self: Arc<Self>, opened: Option<Box<dyn Inbound>>) -> Result<()> {
        let _dismiss = self.dismissed.clone().drop_guard();
        self.worker_died.run_until_cancelled(self.sessions(opened)).await.ok_or_else(|| {
            Error::new(ErrorKind::TaskFailed, format!("a worker of {} panicked outside its handler", self.spec.queue))
        })
    }

    async fn sessions(self: &Arc<Self>, mut opened: Option<Box<dyn Inbound>>) {
        let stopping = &self.signals.stopping;
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let ended = match opened.take() {
                Some(inbound) => self.session(&*inbound).await,
                None => match self.transport.open(&self.spec).await {
                    Ok(inbound) => self.session(&*inbound).await,
                    Err(fault) => Err(fault),
                },
            };
            self.link.send_replace(ended.clone().map_or_else(Link::Failed, |()| Link::Closed));
            let rest = async {
                if let Err(fault) = ended {
                    failures = if started.elapsed() < STEADY { failures + 1 } else { 1 };
                    if failures == 1 {
                        tracing::warn!(queue = %self.spec.queue, %fault, "the queue is closed, and will be opened again");
                    }
                    sleep(RECONNECT.delay(failures)).await;
                }
                self.until_leaving_is(false).await;
            };
            if stopping.run_until_cancelled(rest).await.is_none() || stopping.is_cancelled() {
                // Handlers from a session that broke still get their grace.
                return self.until_drained().await;
            }
        }
    }

    /// A paused instance leaves a shared queue, so that others take its lanes. It keeps a queue of its own.
    async fn until_leaving_is(&self, leaving: bool) {
        let shared = matches!(self.spec.queue, Queue::Shared(..));
        _ = self.paused.subscribe().wait_for(|paused| (*paused && shared) == leaving).await;
    }

    /// Once this returns, no further message starts until it is called with `false`.
    pub(crate) fn set_paused(&self, paused: bool) {
        let mut state = self.state.lock();
        state.window.set_paused(paused);
        self.paused.send_replace(paused);
        self.timers.notify_one();
    }

    pub(crate) fn is_paused(&self) -> bool {
        *self.paused.borrow()
    }

    pub(crate) fn in_outage(&self) -> bool {
        self.state.lock().window.in_outage()
    }

    #[cfg(feature = "testing")]
    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().window.held() == 0
    }

    pub(crate) fn link(&self) -> Link {
        let fault = self.faults.lock().iter().flatten().next().cloned();
        fault.map_or_else(|| self.link.borrow().clone(), Link::Failed)
    }

    /// Waits until the queue is open, or the transport has refused for good to open it.
    pub(crate) async fn until_open(&self) -> Result<()> {
        let mut link = self.link.subscribe();
        loop {
            match &*link.borrow_and_update() {
                Link::Open => return Ok(()),
                Link::Failed(fault) if refuses_for_good(fault) => return Err(fault.error().clone()),
                _ => {}
            }
            _ = link.changed().await;
        }
    }
}

/// A queue or channel that has gone is a permanent fault too, but only for the consumer that had it.
fn refuses_for_good(fault: &Fault) -> bool {
    let kind = fault.error().kind();
    matches!(kind, ErrorKind::Stopped | ErrorKind::Unsupported | ErrorKind::DuplicateRegistration)
}
