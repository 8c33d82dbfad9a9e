use std::fmt::Debug;
use std::fs::{self, File};
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::need::setting;
use crate::process::{POLL, Processes};
use crate::{Site, blocking};

const READY_WITHIN: Duration = Duration::from_secs(180);
const LAUNCHES: u32 = 5;
const LOG: &str = "server.log";

/// How to run one kind of server. The methods may block.
pub trait Recipe: Debug + Send + Sync + 'static {
    /// Whether it must run as another account when the tests run as root.
    fn refuses_root(&self) -> bool {
        false
    }

    /// Creates its data and configuration, once.
    fn prepare(&self, site: &Site) -> io::Result<()>;

    /// The processes to start, in order. Each must stay in the foreground.
    fn commands(&self, site: &Site) -> io::Result<Vec<Command>>;

    /// Whether it serves clients yet.
    fn is_ready(&self, site: &Site) -> bool {
        site.is_listening()
    }

    /// The URL that clients use.
    fn url(&self, site: &Site) -> String;

    /// The signal for a clean shutdown.
    fn stop_signal(&self) -> &'static str {
        "TERM"
    }

    /// The signal for when its data is no longer wanted.
    fn discard_signal(&self) -> &'static str {
        "KILL"
    }
}

/// A private server. It ends, and its data goes, when the last clone is dropped or this process ends in any way.
#[derive(Clone, Debug)]
pub struct Server(Arc<Running>);

#[derive(Debug)]
struct Running {
    processes: Mutex<Processes>,
    recipe: Box<dyn Recipe>,
    site: Site,
    url: String,
}

impl Server {
    /// Starts a server, and waits until it is ready.
    pub async fn start(recipe: impl Recipe) -> io::Result<Self> {
        blocking(|| Self::create(Box::new(recipe))).await
    }

    fn create(recipe: Box<dyn Recipe>) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("test-server-").tempdir()?;
        let processes = Mutex::new(Processes::new(folder.path(), recipe.discard_signal())?);
        let site = Site::new(folder.keep(), recipe.refuses_root())?;
        recipe.prepare(&site)?;
        let running = Running { processes, url: recipe.url(&site), recipe, site };
        running.restart()?;
        Ok(Self(Arc::new(running)))
    }

    /// The URL that clients use. A restart keeps it.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// Its folder and port.
    pub fn site(&self) -> &Site {
        &self.0.site
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        self.0.log()
    }

    /// Shuts it down cleanly.
    pub async fn stop(&self) -> io::Result<()> {
        self.end(self.0.recipe.stop_signal()).await
    }

    /// Kills all of its processes with SIGKILL.
    pub async fn kill(&self) -> io::Result<()> {
        self.end("KILL").await
    }

    /// Stops it if it is running, starts it on the same port and data, and waits until it is ready.
    pub async fn restart(&self) -> io::Result<()> {
        let running = self.0.clone();
        blocking(move || running.restart()).await
    }

    async fn end(&self, signal: &'static str) -> io::Result<()> {
        let running = self.0.clone();
        blocking(move || running.processes.lock().end(signal)).await
    }
}

impl Running {
    fn restart(&self) -> io::Result<()> {
        let mut processes = self.processes.lock();
        processes.end(self.recipe.stop_signal())?;
        // Just after a kill, the old processes may still hold the port or a lock.
        for launch in 1..=LAUNCHES {
            if self.launch(&mut processes)? {
                return Ok(());
            }
            processes.end("KILL")?;
            thread::sleep(Duration::from_millis(100) * launch);
        }
        Err(self.failure("ended while starting"))
    }

    fn launch(&self, processes: &mut Processes) -> io::Result<bool> {
        let log = File::options().create(true).append(true).open(self.site.folder().join(LOG))?;
        for command in self.recipe.commands(&self.site)? {
            processes.spawn(command, &log)?;
        }
        let deadline = Instant::now() + READY_WITHIN;
        while Instant::now() < deadline {
            thread::sleep(POLL);
            if processes.any_ended() {
                return Ok(false);
            }
            if self.site.is_listening() && self.recipe.is_ready(&self.site) {
                return Ok(true);
            }
        }
        Err(self.failure("did not become ready"))
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.site.folder().join(LOG)).unwrap_or_default()).into_owned()
    }

    fn failure(&self, what: &str) -> io::Error {
        io::Error::other(format!("the server on port {} {what}:\n{}", self.site.port(), self.log()))
    }
}

/// The server that a process's tests share, for keeping in a `static`. Tests must not stop it.
#[derive(Debug)]
pub struct Shared {
    variable: &'static str,
    server: Mutex<Option<Server>>,
}

impl Shared {
    /// Uses the server that `variable` names, if it is set.
    pub const fn new(variable: &'static str) -> Self {
        Self { variable, server: Mutex::new(None) }
    }

    /// Whether the variable is set, so that the server outlives the tests.
    pub fn is_external(&self) -> bool {
        setting(self.variable).is_some()
    }

    /// The server's URL. The first call starts it, if need be.
    pub async fn url(&'static self, recipe: impl Recipe) -> io::Result<String> {
        if let Some(url) = setting(self.variable) {
            return Ok(url);
        }
        blocking(move || {
            let mut slot = self.server.lock();
            let server = slot.take().map_or_else(|| Server::create(Box::new(recipe)), Ok)?;
            Ok(slot.insert(server).url().to_owned())
        })
        .await
    }
}
