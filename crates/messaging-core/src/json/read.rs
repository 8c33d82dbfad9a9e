use std::borrow::Cow;

use bytes::Bytes;

use super::scan::{Scanner, Token};
use crate::codec::json::text;
use crate::envelope::rules::{DATA, DATA_BASE64};
use crate::envelope::{Contents, DataForm, Slot, Value};
use crate::error::Quoted;
use crate::wire::{Intake, Policy, decode_base64};
use crate::{Envelope, Error, Result, media_type};

const NULL: &str = "null";

/// Reads one event. If `document` is part of `shared`, the data is sliced from that instead of copied.
pub(crate) fn event(document: &[u8], shared: Option<&Bytes>, policy: &Policy) -> Result<Envelope> {
    let mut scanner = Scanner::new(document_text(document, policy)?);
    let envelope = next_event(&mut scanner, shared, policy)?;
    scanner.end().map(|()| envelope)
}

pub(crate) fn batch(document: &[u8], policy: &Policy) -> Result<Vec<Envelope>> {
    let mut scanner = Scanner::new(document_text(document, policy)?);
    if scanner.peek() != Some(b'[') {
        return Err(Error::envelope("a batch must be a JSON array"));
    }
    let mut events = Vec::new();
    scanner.array(|scanner| {
        let event = next_event(scanner, None, policy);
        events.push(event.map_err(|error| error.context(format_args!("event {}", events.len() + 1)))?);
        Ok(())
    })?;
    scanner.end().map(|()| events)
}

fn document_text<'a>(document: &'a [u8], policy: &Policy) -> Result<&'a str> {
    let text = text(document)?;
    if policy.strict && text.len() < document.len() {
        return Err(Error::envelope("JSON must not start with a byte order mark"));
    }
    Ok(text)
}

fn next_event<'a>(scanner: &mut Scanner<'a>, shared: Option<&Bytes>, policy: &'a Policy) -> Result<Envelope> {
    if scanner.peek() != Some(b'{') {
        return Err(Error::envelope("an event must be a JSON object"));
    }
    let mut members = Members { intake: Intake::new(policy), strict: policy.strict, data: None, base64: None };
    scanner.object(|scanner, name| members.read(name, scanner))?;
    members.read_data(shared)?;
    members.intake.finish()
}

/// The members of one event. The data is held back as raw JSON until the content type is known.
struct Members<'a> {
    intake: Intake<'a>,
    strict: bool,
    data: Option<Token<'a>>,
    base64: Option<Token<'a>>,
}

impl<'a> Members<'a> {
    #[inline]
    fn read(&mut self, name: Token<'_>, scanner: &mut Scanner<'a>) -> Result<()> {
        let name = &*unquote(name.json, name)?;
        let value = scanner.value().map_err(|error| error.context(format_args!("attribute {}", Quoted(name))))?;
        let is = |member: &str| name == member || !self.strict && name.eq_ignore_ascii_case(member);
        let held = if is(DATA) {
            &mut self.data
        } else if is(DATA_BASE64) {
            &mut self.base64
        } else if value.json == NULL {
            return self.intake.accept(name, None);
        } else {
            return self.intake.accept(name, Some(Value { text: &unquote(name, value)?, quoted: is_string(value) }));
        };
        held.replace(value).map_or(Ok(()), |_| Err(Error::attribute(name, "is given twice")))
    }

    fn read_data(&mut self, shared: Option<&Bytes>) -> Result<()> {
        let contents = &mut self.intake.contents;
        match (self.data, self.base64.filter(|base64| base64.json != NULL)) {
            (None, None) => Ok(()),
            (Some(data), None) => read_value(data, shared, self.strict, contents),
            (Some(data), Some(_)) if data.json != NULL || self.strict => {
                Err(Error::attribute(DATA_BASE64, "must not be given together with `data`"))
            }
            (_, Some(base64)) => {
                let value = Value { text: &unquote(DATA_BASE64, base64)?, quoted: is_string(base64) };
                contents.data = Some(decode_base64(DATA_BASE64, value, self.strict)?.into());
                contents.data_form = DataForm::Base64;
                Ok(())
            }
        }
    }
}

fn read_value(data: Token<'_>, shared: Option<&Bytes>, strict: bool, contents: &mut Contents) -> Result<()> {
    let keep = |text: &str| match shared {
        Some(document) => document.slice_ref(text.as_bytes()),
        None => Bytes::copy_from_slice(text.as_bytes()),
    };
    if !contents.get(Slot::ContentType).is_none_or(media_type::is_json) {
        if is_string(data) {
            contents.data_form = DataForm::Text;
            contents.data = Some(match unquote(DATA, data)? {
                Cow::Borrowed(text) => keep(text),
                Cow::Owned(text) => text.into(),
            });
            return Ok(());
        }
        if strict && data.json != NULL {
            return Err(Error::attribute(DATA, "must be a string when `datacontenttype` is not JSON"));
        }
        contents.data_form = DataForm::Json;
    }
    contents.data = Some(keep(data.json));
    contents.data_is_checked_json = true;
    Ok(())
}

fn is_string(token: Token<'_>) -> bool {
    token.json.as_bytes().first() == Some(&b'"')
}

/// The content of a string. Any other value is given back as it is.
#[inline(always)]
fn unquote<'a>(name: &str, token: Token<'a>) -> Result<Cow<'a, str>> {
    if token.has_escapes {
        return unescape(name, token.json).map(Cow::Owned);
    }
    let content = if is_string(token) { token.json.get(1..token.json.len() - 1) } else { None };
    Ok(content.unwrap_or(token.json).into())
}

fn unescape(name: &str, json: &str) -> Result<String> {
    serde_json::from_str(json).map_err(|_| Error::attribute(name, "holds half of a surrogate pair, which is not text"))
}
