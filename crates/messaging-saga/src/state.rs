//! A saga's state as JSON.

use messaging_core::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Well within the statement size of any server, which would answer a larger one by closing the connection.
const LARGEST: usize = 1 << 20;

pub(crate) fn decode<T: DeserializeOwned>(stored: &[u8]) -> Result<T> {
    serde_json::from_slice(stored).map_err(|error| {
        let problem = format!(
            "an instance's stored state no longer deserializes ({}), and was left untouched; \
             make the type read it again",
            describe(&error)
        );
        Error::new(ErrorKind::Storage, problem)
    })
}

/// Refuses a state that the next step could not read, such as one with a NaN.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(state: &T) -> Result<String> {
    let unfit = |error| {
        let problem = format!("the state after this step does not survive as JSON ({})", describe(&error));
        Error::new(ErrorKind::Storage, problem)
    };
    let json = serde_json::to_string(state).map_err(unfit)?;
    if json.len() > LARGEST {
        let problem = format!("the state after this step has {} bytes, and may have {LARGEST}", json.len());
        return Err(Error::new(ErrorKind::TooLarge, problem));
    }
    serde_json::from_str::<T>(&json).map_err(unfit)?;
    Ok(json)
}

/// serde's other texts may quote a value.
fn describe(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let harmless = !error.is_data() || text.starts_with("missing field");
    if harmless { text } else { format!("a value at byte {} does not fit", error.column()) }
}
