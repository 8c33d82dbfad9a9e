//! Attributes by their names on the wire, which structured and binary mode share.

mod extension_names;
mod intake;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub use extension_names::ExtensionNames;
pub(crate) use intake::{Intake, decode_base64};

use crate::envelope::{Contents, Slot, Value, rules};
use crate::time;

pub(crate) const VERSION: &str = "1.0";

/// Calls `write` with every attribute, `specversion` first.
#[inline]
pub(crate) fn each_attribute(contents: &Contents, names: &ExtensionNames, mut write: impl FnMut(&str, Value<'_>)) {
    write(rules::SPEC_VERSION, Value::string(VERSION));
    for slot in Slot::each_in(contents.present()) {
        write(names.wire_name(slot), contents.value(slot));
    }
    if let (Some(time), None) = (contents.time, contents.get(Slot::Time)) {
        write(Slot::Time.name(), Value::string(&time::format(time)));
    }
    for (name, value) in contents.others() {
        write(name, value);
    }
    if !contents.headers().is_empty() {
        write(rules::HEADERS, Value::string(&STANDARD.encode(contents.headers().as_bytes())));
    }
}

/// How attributes are named and how closely they are checked.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    pub names: ExtensionNames,
    pub strict: bool,
}

pub(crate) static DEFAULT_POLICY: Policy = Policy { names: ExtensionNames::new(), strict: false };
