use std::env;
use std::io;
use std::path::PathBuf;

/// Something that a test cannot run without, and whether this machine has it.
#[derive(Clone, Debug, Default)]
pub struct Need {
    missing: Option<String>,
}

impl Need {
    /// Always met.
    pub fn nothing() -> Self {
        Self::default()
    }

    /// Met if the search, such as [`find_program`], succeeded.
    pub fn found<T>(search: io::Result<T>) -> Self {
        Self { missing: search.err().map(|error| error.to_string()) }
    }

    /// Also met if `variable` names an existing server.
    #[must_use]
    pub fn or_variable(self, variable: &str) -> Self {
        let missing = self.missing.filter(|_| setting(variable).is_none());
        Self { missing: missing.map(|reason| format!("{reason}, and {variable} is not set")) }
    }

    /// Met if both are.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self { missing: self.missing.or(other.missing) }
    }

    /// What is missing.
    pub fn missing(&self) -> Option<&str> {
        self.missing.as_deref()
    }

    /// Why a test should be ignored. With `CI` set there is never a reason, so that the test runs and fails.
    pub fn reason_to_ignore(&self) -> Option<String> {
        self.missing.clone().filter(|_| setting("CI").is_none())
    }
}

pub(crate) fn setting(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.is_empty())
}

/// Looks for a program in `first`, then on the `PATH`, then where daemons are installed.
pub fn find_program(name: &str, first: &[PathBuf]) -> io::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let daemons = ["/usr/sbin", "/usr/local/sbin", "/usr/libexec"].map(PathBuf::from);
    let folders = first.iter().cloned().chain(env::split_paths(&path)).chain(daemons);
    folders
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
        .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("`{name}` is not installed")))
}
