//! RabbitMQ, in two releases: the one that the system installed, and a 4.x under the folder that
//! `TEST_RABBITMQ4_HOME` names.

use std::env;
use std::io;
use std::path::PathBuf;
use std::process::Command;

use crate::need::setting;
use crate::{Need, Port, Recipe, Server, Site, blocking, find_program, output_of};

const HOME_VARIABLE: &str = "TEST_RABBITMQ4_HOME";

/// Without busy-waiting, which would starve the tests beside it.
const ERLANG_FLAGS: &str = "+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}";

/// Which installation to run.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Release {
    /// The system's package.
    #[default]
    System,
    /// The installation under `TEST_RABBITMQ4_HOME`, which has Erlang in `bin` and RabbitMQ in `lib/rabbitmq`.
    Four,
}

impl Release {
    /// The releases to test, with a name for each. `Four` is among them only if its variable is set.
    pub fn chosen() -> impl Iterator<Item = (&'static str, Self)> {
        [("system", Self::System)].into_iter().chain(setting(HOME_VARIABLE).map(|_| ("four", Self::Four)))
    }

    /// What a broker of this release needs.
    pub fn need(self) -> Need {
        Need::found(self.program("rabbitmq-server"))
    }

    /// A private broker with the usual settings.
    pub async fn server(self) -> io::Result<Server> {
        Server::start(RabbitMq::new(self)?).await
    }

    /// Runs `rabbitmqctl` on a private broker of this release, and returns what it printed.
    pub async fn control(self, server: &Server, arguments: &[&str]) -> io::Result<String> {
        let mut command = self.command(server.site(), "rabbitmqctl")?;
        command.arg("--quiet").args(arguments);
        blocking(move || output_of(&mut command)).await
    }

    fn home(self) -> io::Result<Option<PathBuf>> {
        let unset = || io::Error::new(io::ErrorKind::NotFound, format!("{HOME_VARIABLE} is not set"));
        (self == Self::Four).then(|| setting(HOME_VARIABLE).map(PathBuf::from).ok_or_else(unset)).transpose()
    }

    /// The scripts on the `PATH` are wrappers that switch to the system's own account and data, so they come last.
    fn program(self, name: &str) -> io::Result<PathBuf> {
        let Some(home) = self.home()? else { return find_program(name, &["/usr/lib/rabbitmq/bin".into()]) };
        let program =
            ["lib/rabbitmq/sbin", "bin"].iter().map(|folder| home.join(folder).join(name)).find(|p| p.is_file());
        program.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("{HOME_VARIABLE} holds no `{name}`")))
    }

    fn command(self, site: &Site, name: &str) -> io::Result<Command> {
        let mut command = site.command(self.program(name)?);
        if let Some(home) = self.home()? {
            let path = env::var_os("PATH").unwrap_or_default();
            let folders = [home.join("bin")].into_iter().chain(env::split_paths(&path));
            command.env("PATH", env::join_paths(folders).map_err(io::Error::other)?);
        }
        let folder = site.folder();
        command
            .env("HOME", folder)
            .env("ERL_EPMD_PORT", std::fs::read_to_string(folder.join("mapper-port"))?)
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("RABBITMQ_NODENAME", format!("test{}@localhost", site.port()))
            .env("RABBITMQ_CONF_ENV_FILE", "/dev/null")
            .env("RABBITMQ_CTL_ERL_ARGS", ERLANG_FLAGS);
        Ok(command)
    }
}

/// A broker's settings, for [`Server::start`].
#[derive(Debug)]
pub struct RabbitMq {
    release: Release,
    settings: String,
    files: Vec<(PathBuf, Vec<u8>)>,
    mapper: Port,
    distribution: Port,
}

impl RabbitMq {
    /// A single node with no plugins.
    pub fn new(release: Release) -> io::Result<Self> {
        let (mapper, distribution) = (Port::reserve()?, Port::reserve()?);
        Ok(Self { release, settings: String::new(), files: Vec::new(), mapper, distribution })
    }

    /// Adds a line to `rabbitmq.conf`.
    #[must_use]
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings += &format!("{name} = {value}\n");
        self
    }

    /// Puts a file in the broker's folder. A setting refers to it as `{folder}/name`.
    #[must_use]
    pub fn file(mut self, name: impl Into<PathBuf>, content: Vec<u8>) -> Self {
        self.files.push((name.into(), content));
        self
    }
}

impl Recipe for RabbitMq {
    fn prepare(&self, site: &Site) -> io::Result<()> {
        let listener = format!("listeners.tcp.default = 127.0.0.1:{}\n", site.port());
        let settings = self.settings.replace("{folder}", &site.folder().to_string_lossy());
        site.write("node.conf", listener + "log.console.level = warning\n" + &settings)?;
        self.files.iter().try_for_each(|(name, content)| site.write(name, content).map(drop))?;
        site.write("mapper-port", self.mapper.number().to_string())?;
        site.write("plugins", "[].").map(drop)
    }

    fn commands(&self, site: &Site) -> io::Result<Vec<Command>> {
        let mut mapper = site.command(self.release.program("epmd")?);
        mapper.args(["-address", "127.0.0.1", "-port", &self.mapper.number().to_string()]);
        let folder = site.folder();
        let mut node = self.release.command(site, "rabbitmq-server")?;
        node.env("RABBITMQ_DIST_PORT", self.distribution.number().to_string())
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", ERLANG_FLAGS)
            .env("RABBITMQ_CONFIG_FILE", folder.join("node.conf"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", folder.join("advanced.config"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", folder.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", folder.join("data"))
            .env("RABBITMQ_LOG_BASE", folder)
            .env("RABBITMQ_LOGS", "-");
        Ok(vec![mapper, node])
    }

    fn url(&self, site: &Site) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/%2f", site.port())
    }
}
