use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::scan::{Scanner, needs_escape};
use crate::envelope::rules::{DATA, DATA_BASE64, any_byte};
use crate::envelope::{Contents, DataForm, Slot};
use crate::{Envelope, ExtensionNames, media_type, wire};

/// Room for the names and punctuation of a usual event.
const FRAMING_BYTES: usize = 224;

pub(crate) fn event(envelope: &Envelope, names: &ExtensionNames, out: &mut Vec<u8>) {
    out.reserve(envelope.size() + FRAMING_BYTES);
    let contents = envelope.contents();
    let mut separator = b'{';
    wire::each_attribute(contents, names, |name, value| {
        write_name(std::mem::replace(&mut separator, b','), name, out);
        if value.quoted {
            write_string(value.text, out);
        } else {
            out.extend_from_slice(value.text.as_bytes());
        }
    });
    if let Some(data) = &contents.data {
        write_data(contents, data, out);
    }
    out.push(b'}');
}

pub(super) fn batch<'a>(envelopes: impl IntoIterator<Item = &'a Envelope>, names: &ExtensionNames, out: &mut Vec<u8>) {
    out.push(b'[');
    for (at, envelope) in envelopes.into_iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        event(envelope, names, out);
    }
    out.push(b']');
}

/// Whatever would not be read back as the same bytes from `data` goes into `data_base64`.
fn write_data(contents: &Contents, data: &[u8], out: &mut Vec<u8>) {
    let content_type = contents.get(Slot::ContentType).unwrap_or(media_type::JSON);
    let labelled_json = media_type::is_json(content_type);
    let (as_json, as_text) = match contents.data_form {
        DataForm::Base64 => (false, false),
        _ if labelled_json => (true, false),
        DataForm::Json => (!data.starts_with(b"\""), false),
        DataForm::Text => (false, true),
        DataForm::ByContentType => (false, media_type::is_text(content_type)),
    };
    if as_json && (contents.data_is_checked_json || is_embeddable(data)) {
        write_name(b',', DATA, out);
        out.extend_from_slice(data);
    } else if let Some(text) = as_text.then(|| str::from_utf8(data).ok()).flatten() {
        write_name(b',', DATA, out);
        write_string(text, out);
    } else {
        write_name(b',', DATA_BASE64, out);
        write_string(&STANDARD.encode(data), out);
    }
}

/// Whether `data` is exactly one JSON value that a reader will accept.
fn is_embeddable(data: &[u8]) -> bool {
    str::from_utf8(data).is_ok_and(|text| Scanner::new(text).value().is_ok_and(|value| value.json.len() == text.len()))
}

/// Names need no escaping: an envelope holds none that would.
#[inline]
fn write_name(separator: u8, name: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(&[separator, b'"']);
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

#[inline]
fn write_string(text: &str, out: &mut Vec<u8>) {
    if any_byte(text, needs_escape) {
        // Writing a string to a vector cannot fail.
        let _ = serde_json::to_writer(out, text);
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}
