use std::fmt::Debug;
use std::panic::Location;

use messaging_core::{BoxError, Error, ErrorKind};
use messaging_ports::Fault;

/// How a case ended.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Finding {
    /// The transport keeps the rule.
    Passed,
    /// The case does not apply, for this reason.
    Ignored(String),
    /// The transport broke the rule. The text states it, what was expected and what happened.
    Failed(String),
}

/// Why a case ended early.
#[derive(Debug)]
pub(crate) enum Stop {
    Ignored(String),
    Broken { expected: String, happened: String },
}

pub(crate) type Checked<T = ()> = Result<T, Stop>;

impl Stop {
    pub(crate) fn broken(expected: impl Into<String>, happened: impl Into<String>) -> Self {
        Self::Broken { expected: expected.into(), happened: happened.into() }
    }

    pub(crate) fn into_finding(self, rule: &str) -> Finding {
        match self {
            Self::Ignored(reason) => Finding::Ignored(reason),
            Self::Broken { expected, happened } => {
                Finding::Failed(format!("rule:     {rule}\nexpected: {expected}\nhappened: {happened}"))
            }
        }
    }
}

macro_rules! stop_from {
    ($($error:ty),+) => {$(
        impl From<$error> for Stop {
            #[track_caller]
            fn from(error: $error) -> Self {
                Self::broken(format!("the call at {} succeeds", Location::caller()), error.to_string())
            }
        }
    )+};
}

stop_from!(Fault, Error, BoxError);

/// Fails unless `holds`, and shows `seen` as what happened.
pub(crate) fn ensure(holds: bool, expected: &str, seen: impl Debug) -> Checked {
    if holds { Ok(()) } else { Err(Stop::broken(expected, shown(seen))) }
}

pub(crate) fn same<A: PartialEq<B> + Debug, B: Debug>(what: &str, actual: A, expected: B) -> Checked {
    if actual == expected { Ok(()) } else { Err(Stop::broken(format!("{what}: {}", shown(expected)), shown(actual))) }
}

/// Fails unless `result` is a permanent fault of this kind.
pub(crate) fn refused<T>(what: &str, result: Result<T, Fault>, kind: ErrorKind) -> Checked {
    let expected = format!("{what} fails with a permanent {kind:?}");
    match result {
        Ok(_) => Err(Stop::broken(expected, "it succeeded")),
        Err(fault) => ensure(fault.is_permanent() && fault.error().kind() == kind, &expected, fault),
    }
}

/// Ignores the case if the transport says that it cannot do this.
pub(crate) fn if_supported<T>(result: Result<T, Fault>) -> Checked<T> {
    match result {
        Err(fault) if fault.error().kind() == ErrorKind::Unsupported => Err(Stop::Ignored(fault.to_string())),
        other => Ok(other?),
    }
}

pub(crate) fn shown(value: impl Debug) -> String {
    let text = format!("{value:?}");
    let start = &text[..text.floor_char_boundary(1000)];
    if start.len() < text.len() { format!("{start}…") } else { text }
}
