use std::collections::BTreeMap;

use messaging_core::Result;
use messaging_inmemory::InMemoryTransport;
use parking_lot::Mutex;

use crate::invalid;

/// A named broker lasts as long as the process, so that a service can be rebuilt on it.
static NAMED: Mutex<BTreeMap<String, InMemoryTransport>> = Mutex::new(BTreeMap::new());

pub(crate) fn broker(url: &str) -> Result<InMemoryTransport> {
    let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    match url.strip_prefix("memory://").filter(is_name) {
        Some("") => Ok(InMemoryTransport::new()),
        Some(name) => Ok(NAMED.lock().entry(name.to_owned()).or_default().clone()),
        None => Err(invalid("memory:// takes only a name, of letters, digits, `.`, `_` and `-`; set options in code")),
    }
}
