use std::ffi::OsStr;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Port, output_of};

/// Where one server lives: its folder, its port, and the account that runs it.
#[derive(Debug)]
pub struct Site {
    folder: PathBuf,
    port: Port,
    account: Option<Account>,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(unix), allow(dead_code))]
struct Account {
    user: u32,
    group: u32,
}

impl Site {
    pub(crate) fn new(folder: PathBuf, refuses_root: bool) -> io::Result<Self> {
        let account = if refuses_root && id(&["-u"])? == 0 {
            Some(Account { user: id(&["-u", "nobody"])?, group: id(&["-g", "nobody"])? })
        } else {
            None
        };
        let site = Self { folder, port: Port::reserve()?, account };
        site.hand_over(&site.folder, 0o700)?;
        Ok(site)
    }

    /// The server's own folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The loopback port that it is to listen on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Whether something accepts connections on the port.
    pub fn is_listening(&self) -> bool {
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port())).is_ok()
    }

    /// A command that runs in the folder, as the server's account.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder);
        #[cfg(unix)]
        if let Some(Account { user, group }) = self.account {
            use std::os::unix::process::CommandExt;
            command.uid(user).gid(group);
        }
        command
    }

    /// Writes a file in the folder that only the server can read, and returns its path.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> io::Result<PathBuf> {
        let path = self.folder.join(name);
        fs::write(&path, content)?;
        self.hand_over(&path, 0o600)?;
        Ok(path)
    }

    #[cfg(unix)]
    fn hand_over(&self, path: &Path, mode: u32) -> io::Result<()> {
        use std::os::unix::fs::{PermissionsExt, chown};
        fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
        self.account.map_or(Ok(()), |account| chown(path, Some(account.user), Some(account.group)))
    }

    #[cfg(not(unix))]
    fn hand_over(&self, _: &Path, _: u32) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "private servers run on Unix only"))
    }
}

fn id(arguments: &[&str]) -> io::Result<u32> {
    output_of(Command::new("id").args(arguments))?.trim().parse().map_err(io::Error::other)
}
