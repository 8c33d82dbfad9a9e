use std::fmt::Write;

use messaging_core::{Envelope, HeaderValue};
use messaging_outbox::Entry;
use messaging_ports::{Body, Unreadable};
use serde::de::IgnoredAny;

use super::{counted, escape, line};

/// More than this of a payload is of no use to a reader.
const MOST_TEXT_BYTES: usize = 64 << 10;
const MOST_BINARY_BYTES: usize = 4 << 10;
const LONGEST_NAME: usize = 120;
const DEEPEST_INDENT: usize = 16;

/// All of one message, as text.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct MessageText {
    /// Attributes, extensions and headers; or, of what is no envelope, the reason and the broker's headers.
    pub attributes: Vec<(String, String)>,
    /// The W3C trace id.
    pub trace_id: Option<String>,
    /// The data, as [`payload`] lays it out.
    pub payload: String,
}

impl MessageText {
    /// Lays out `body`.
    pub fn of(body: &Body) -> Self {
        let (attributes, data) = match body {
            Body::Envelope(envelope) => (attributes(envelope), envelope.data()),
            Body::Unreadable(unreadable) => {
                let reason = ("unreadable".to_owned(), unreadable.reason.clone());
                let headers = unreadable.properties.iter();
                let headers = headers.map(|(name, value)| (name.clone(), String::from_utf8_lossy(value).into_owned()));
                ([reason].into_iter().chain(headers).collect(), Some(&unreadable.bytes))
            }
        };
        let whole = |text: &str| line(text, usize::MAX);
        Self {
            attributes: attributes.iter().map(|(name, value)| (whole(name), whole(value))).collect(),
            trace_id: body.envelope().and_then(|envelope| envelope.traceparent()?.split('-').nth(1)).map(whole),
            payload: data.map(|data| payload(data)).unwrap_or_default(),
        }
    }
}

/// What names a message in a list.
pub fn id_and_type(body: &Body) -> (String, String) {
    let (id, ty) = body.envelope().map_or(("(unreadable)", "-"), |envelope| (envelope.id(), envelope.ty()));
    (line(id, LONGEST_NAME), line(ty, LONGEST_NAME))
}

/// The first `most` characters of a message's data, on one line.
pub fn preview(body: &Body, most: usize) -> String {
    let data = match body {
        Body::Envelope(envelope) => envelope.data().map_or(&[][..], |data| data),
        Body::Unreadable(unreadable) => &unreadable.bytes,
    };
    // A character takes four bytes at most.
    line(&String::from_utf8_lossy(&data[..data.len().min(4 * (most + 1))]), most)
}

/// An outbox's row in the form that a transport gives.
pub fn body_of(entry: Entry) -> Body {
    let reason = "the stored row does not decode".to_owned();
    let unreadable = || Body::Unreadable(Box::new(Unreadable { bytes: entry.body, properties: Vec::new(), reason }));
    entry.envelope.map_or_else(unreadable, Body::Envelope)
}

fn attributes(envelope: &Envelope) -> Vec<(String, String)> {
    let time = envelope.time().map(|time| time.to_string());
    let core = [
        ("id", Some(envelope.id())),
        ("type", Some(envelope.ty())),
        ("source", Some(envelope.source())),
        ("time", time.as_deref()),
        ("subject", envelope.subject()),
        ("datacontenttype", envelope.content_type()),
        ("dataschema", envelope.data_schema()),
    ];
    let mut all: Vec<_> = core.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
    all.extend(envelope.extensions().map(|(name, value)| (name.to_owned(), value.to_string())));
    match envelope.headers().decode() {
        Ok(headers) => all.extend(headers.into_iter().map(|(name, value)| (format!("header {name}"), header(value)))),
        Err(error) => all.push(("headers".into(), error.to_string())),
    }
    all
}

fn header(value: HeaderValue) -> String {
    match value {
        HeaderValue::Null => "null".into(),
        HeaderValue::Bool(value) => value.to_string(),
        HeaderValue::I64(value) => value.to_string(),
        HeaderValue::F64(value) => value.to_string(),
        HeaderValue::String(text) => text,
        HeaderValue::Bytes(bytes) => bytes.escape_ascii().to_string(),
        HeaderValue::Uuid(id) => id.to_string(),
        HeaderValue::Timestamp(time) => time.to_string(),
        other => format!("{other:?}"),
    }
}

/// Data as lines: JSON indented, other text as it is, and anything else in hexadecimal. Text is cut after 64 KiB and
/// binary data after 4 KiB, with a note.
pub fn payload(data: &[u8]) -> String {
    let (mut text, shown) = match str::from_utf8(data) {
        Ok(text) => {
            let start = &text[..text.floor_char_boundary(MOST_TEXT_BYTES)];
            let is_json = serde_json::from_str::<IgnoredAny>(text).is_ok();
            let laid_out = if is_json { indent(start) } else { start.replace("\r\n", "\n") };
            (escape(&laid_out, "\n\t"), start.len())
        }
        Err(_) => {
            let start = &data[..data.len().min(MOST_BINARY_BYTES)];
            (hexadecimal(start), start.len())
        }
    };
    if shown < data.len() {
        _ = write!(text, "\n… and {}", counted((data.len() - shown) as u64, "more byte"));
    }
    text
}

/// Changes only white space. A parser would round numbers and drop repeated names, which may be the very fault.
fn indent(json: &str) -> String {
    let (mut out, mut depth, mut in_string, mut escaped) = (String::new(), 0_usize, false, false);
    let mut previous = ' ';
    for character in json.chars() {
        if in_string {
            in_string = escaped || character != '"';
            escaped = !escaped && character == '\\';
        } else if character.is_ascii_whitespace() {
            continue;
        } else {
            let (opened, closes) = (matches!(previous, '{' | '['), matches!(character, '}' | ']'));
            depth = (depth + usize::from(opened)).saturating_sub(usize::from(closes));
            if opened != closes || previous == ',' {
                out.push('\n');
                out.push_str(&"  ".repeat(depth.min(DEEPEST_INDENT)));
            } else if previous == ':' {
                out.push(' ');
            }
            (in_string, previous) = (character == '"', character);
        }
        out.push(character);
    }
    out
}

fn hexadecimal(data: &[u8]) -> String {
    let row = |(number, bytes): (usize, &[u8])| {
        let digits: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let text: String = bytes.iter().map(|&byte| if byte.is_ascii_graphic() { byte.into() } else { '.' }).collect();
        format!("{:04x}  {:47}  {text}", number * 16, digits.join(" "))
    };
    data.chunks(16).enumerate().map(row).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;
    use crate::display::steers_display;

    #[test]
    fn json_is_indented_and_otherwise_untouched() {
        let shown = payload(br#"{"n":1.10, "n":[1e400,{}],"s":"a\\\",{"}"#);
        assert_eq!(shown, "{\n  \"n\": 1.10,\n  \"n\": [\n    1e400,\n    {}\n  ],\n  \"s\": \"a\\\\\\\",{\"\n}");
    }

    #[test]
    fn binary_and_long_data_are_marked() {
        assert_eq!(payload(b"\xffA"), format!("0000  ff 41{}  .A", " ".repeat(42)));
        assert!(payload("é".repeat(MOST_TEXT_BYTES).as_bytes()).ends_with("é\n… and 65,536 more bytes"));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn nothing_steers_a_display(text in r"(?s).*", bytes in any::<Vec<u8>>()) {
            let shown = [payload(text.as_bytes()), payload(json!([text]).to_string().as_bytes()), payload(&bytes)];
            prop_assert!(!shown.concat().replace(['\n', '\t'], "").contains(steers_display));
            prop_assert!(!line(&text, 9).contains(steers_display));
        }

        #[test]
        fn indenting_agrees_with_serde(name in r#"[\\",:{}\[\] a]*"#, text in r#"[\\",:{}\[\] a]*"#) {
            let value = json!({ name: [text, [], { "a": null }] });
            prop_assert_eq!(indent(&value.to_string()), format!("{value:#}"));
        }
    }
}
