use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use crate::limits::{self, MAX_NESTING};
use crate::{Error, Result};

pub(crate) fn encode<T: Serialize>(message: &T, out: &mut Vec<u8>) -> Result<()> {
    super::long_strings::write(message, out).map_err(|error| Error::envelope(super::describe(&error.to_string())))?;
    check_nesting(out)
}

/// `data` must have passed [`check_nesting`]: serde_json's own limit is one level short of ours, and is turned off.
pub(crate) fn decode<T: DeserializeOwned>(data: &[u8]) -> Result<T> {
    let mut deserializer = serde_json::Deserializer::from_str(text(data)?);
    deserializer.disable_recursion_limit();
    T::deserialize(&mut deserializer).and_then(|message| deserializer.end().map(|()| message)).map_err(problem)
}

/// The text of a JSON document, without the byte order mark that some Windows libraries write.
pub(crate) fn text(document: &[u8]) -> Result<&str> {
    match simdutf8::compat::from_utf8(document) {
        Ok(text) => Ok(text.strip_prefix('\u{feff}').unwrap_or(text)),
        Err(error) => Err(Error::envelope(format!("the JSON is not UTF-8 at byte {}", error.valid_up_to()))),
    }
}

/// The kind of problem and its position, without any of the payload.
#[cold]
pub(crate) fn problem(error: serde_json::Error) -> Error {
    Error::envelope(match error.classify() {
        // These texts are fixed, and end with the position.
        Category::Syntax | Category::Eof | Category::Io => format!("the JSON is malformed: {error}"),
        Category::Data if error.line() == 0 => super::describe(&error.to_string()),
        Category::Data => {
            let position = format!(" at line {} column {}", error.line(), error.column());
            super::describe(error.to_string().trim_end_matches(&position)) + &position
        }
    })
}

/// Refuses JSON that nests too deeply. Whether it is well formed is left to the parser.
pub(crate) fn check_nesting(json: &[u8]) -> Result<()> {
    if json.len() <= MAX_NESTING || memchr::memchr2_iter(b'[', b'{', json).nth(MAX_NESTING).is_none() {
        return Ok(());
    }
    let mut depth = 0_usize;
    let mut rest = json;
    while let Some(byte) = rest.split_off_first() {
        match byte {
            b'"' => rest = after_string(rest),
            b'[' | b'{' if depth == MAX_NESTING => return Err(limits::too_deep()),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}
