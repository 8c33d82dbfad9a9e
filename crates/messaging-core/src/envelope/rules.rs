//! What attributes may be called and may hold.

use fluent_uri::{Uri, UriRef};

use super::{Slot, Value};
use crate::time::{self, Spelling};
use crate::{Error, Result, media_type};

pub(crate) const SPEC_VERSION: &str = "specversion";
pub(crate) const DATA: &str = "data";
pub(crate) const DATA_BASE64: &str = "data_base64";
/// The extension that carries the header block, in base64.
pub(crate) const HEADERS: &str = "messageheaders";

pub(crate) const NOT_A_TIME: &str = "must be an RFC 3339 time with an offset, such as 2025-01-31T12:00:00Z";

/// Whether `name` has a meaning of its own in some format.
pub(crate) fn is_reserved(name: &str) -> bool {
    Slot::named(name).is_some() || [SPEC_VERSION, DATA, DATA_BASE64, HEADERS].contains(&name)
}

/// Tests eight bytes at once. The last eight may overlap the others, which spares a loop over what is left.
#[inline]
pub(crate) fn any_byte(text: &str, matches: impl Fn(u8) -> bool) -> bool {
    any_byte_in_blocks::<8>(text, matches)
}

/// [`any_byte`] with blocks of another size: larger ones suit text that is known to be long.
#[inline]
pub(crate) fn any_byte_in_blocks<const BLOCK: usize>(text: &str, matches: impl Fn(u8) -> bool) -> bool {
    let any = |bytes: &[u8]| bytes.iter().fold(false, |found, &byte| found | matches(byte));
    let bytes = text.as_bytes();
    match bytes.last_chunk::<BLOCK>() {
        Some(last) => any(last) || bytes.as_chunks::<BLOCK>().0.iter().any(|chunk| any(chunk)),
        None => any(bytes),
    }
}

fn is_printable_ascii(text: &str) -> bool {
    !any_byte(text, |byte| !(b' '..=b'~').contains(&byte))
}

/// Whether `text` is a CloudEvents string: no control characters and no Unicode noncharacters.
pub(crate) fn is_spec_string(text: &str) -> bool {
    let is_noncharacter = |c: char| matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xfffe == 0xfffe;
    is_printable_ascii(text) || !text.chars().any(|c| c.is_control() || is_noncharacter(c))
}

pub(crate) fn is_uri_reference(text: &str) -> bool {
    UriRef::parse(text).is_ok()
}

/// Checks a value against the letter of the spec: what this crate creates, and what strict reading accepts.
pub(crate) fn check_strictly(slot: Slot, value: Value<'_>) -> Result<()> {
    let text = value.text;
    check_extension_strictly(slot.name(), value)?;
    let problem = match slot {
        _ if text.is_empty() && (slot == Slot::Key || !slot.is_extension()) => "must not be empty",
        Slot::Source if !is_uri_reference(text) => "must be a URI reference",
        Slot::DataSchema if Uri::parse(text).is_err() => "must be an absolute URI",
        Slot::ContentType if !media_type::is_valid(text) => "must be a media type, such as application/json",
        Slot::Time | Slot::Expiry if time::parse(text).is_none_or(|(_, how)| how == Spelling::Loose) => NOT_A_TIME,
        _ => return Ok(()),
    };
    Err(Error::attribute(slot.name(), problem))
}

pub(crate) fn check_extension_strictly(name: &str, value: Value<'_>) -> Result<()> {
    if !value.quoted && !matches!(value.text, "true" | "false") && value.text.parse::<i32>().is_err() {
        Err(Error::attribute(name, "must be a string, a boolean or a 32-bit integer"))
    } else if !is_spec_string(value.text) {
        Err(Error::attribute(name, "must not contain control characters or Unicode noncharacters"))
    } else {
        Ok(())
    }
}

pub(crate) fn check_name_strictly(name: &str) -> Result<()> {
    if name.is_empty() || any_byte(name, |byte| !matches!(byte, b'a'..=b'z' | b'0'..=b'9')) {
        return Err(Error::attribute(name, "must be named with a-z and 0-9 only"));
    }
    Ok(())
}

/// Checks what holds for every envelope, however tolerantly it was read.
pub(crate) fn check_tolerantly(slot: Slot, value: Value<'_>) -> Result<()> {
    let text = value.text;
    let problem = match slot {
        _ if !slot.is_extension() && !value.quoted => "must be a string",
        _ if !slot.is_extension() && text.is_empty() => "must not be empty",
        // These end up in logs, database keys and protocol headers.
        Slot::Id | Slot::Source | Slot::Type | Slot::ContentType => {
            if is_printable_ascii(text) || !text.chars().any(char::is_control) {
                return Ok(());
            }
            "must not contain control characters"
        }
        Slot::Time | Slot::Expiry if time::parse(text).is_none() => NOT_A_TIME,
        _ => return check_extension_tolerantly(slot.name(), value),
    };
    Err(Error::attribute(slot.name(), problem))
}

pub(crate) fn check_extension_tolerantly(name: &str, value: Value<'_>) -> Result<()> {
    if !value.quoted && !is_json_scalar(value.text) {
        Err(Error::attribute(name, "must be a string, a boolean or a number"))
    } else if any_byte(value.text, |byte| byte == 0) {
        Err(Error::attribute(name, "must not contain a NUL character"))
    } else {
        Ok(())
    }
}

/// Allows the names that every protocol binding can carry.
pub(crate) fn check_name_tolerantly(name: &str) -> Result<()> {
    if name.is_empty() || any_byte(name, |byte| !(byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))) {
        return Err(Error::attribute(name, "must be named with letters, digits, `_`, `-` and `.` only"));
    }
    Ok(())
}

fn is_json_scalar(text: &str) -> bool {
    let is_number = || {
        text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            && text.ends_with(|c: char| c.is_ascii_digit())
            && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
    };
    matches!(text, "true" | "false") || is_number()
}
