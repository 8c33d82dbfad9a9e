use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::codec::json::{check_nesting, problem, text};
use crate::envelope::rules::{DATA, DATA_BASE64};
use crate::envelope::{Contents, DataForm, Slot, Value};
use crate::wire::{Intake, Policy, decode_base64};
use crate::{Envelope, Error, Result, media_type};

const NULL: &str = "null";

/// Reads one event. If `document` is part of `shared`, the data is sliced from that instead of copied.
pub(crate) fn event(document: &[u8], shared: Option<&Bytes>, policy: &Policy) -> Result<Envelope> {
    from_text(document_text(document, policy)?, shared, policy)
}

pub(crate) fn batch(document: &[u8], policy: &Policy) -> Result<Vec<Envelope>> {
    let document = document_text(document, policy)?;
    if !document.trim_ascii_start().starts_with('[') {
        return Err(Error::envelope("a batch must be a JSON array"));
    }
    let events: Vec<&RawValue> = serde_json::from_str(document).map_err(problem)?;
    let read = |(event, number): (&RawValue, usize)| {
        from_text(event.get(), None, policy).map_err(|error| error.context(format_args!("event {number}")))
    };
    events.into_iter().zip(1..).map(read).collect()
}

fn document_text<'a>(document: &'a [u8], policy: &Policy) -> Result<&'a str> {
    let text = text(document)?;
    if policy.strict && text.len() < document.len() {
        return Err(Error::envelope("JSON must not start with a byte order mark"));
    }
    Ok(text)
}

fn from_text(document: &str, shared: Option<&Bytes>, policy: &Policy) -> Result<Envelope> {
    if !document.trim_ascii_start().starts_with('{') {
        return Err(Error::envelope("an event must be a JSON object"));
    }
    let mut members =
        Members { intake: Intake::new(policy), strict: policy.strict, data: None, base64: None, refusal: None };
    let mut deserializer = serde_json::Deserializer::from_str(document);
    if let Err(error) = deserializer.deserialize_map(&mut members).and_then(|()| deserializer.end()) {
        return Err(members.refusal.unwrap_or_else(|| problem(error)));
    }
    members.read_data(shared)?;
    members.intake.finish()
}

/// The members of one event. The data is held back as raw JSON until the content type is known.
struct Members<'a> {
    intake: Intake<'a>,
    strict: bool,
    data: Option<&'a str>,
    base64: Option<&'a str>,
    /// Why parsing was stopped, which serde can carry only as text.
    refusal: Option<Error>,
}

impl<'a> Visitor<'a> for &mut Members<'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an event")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((name, json)) = map.next_entry::<&RawValue, &RawValue>()? {
            if let Err(refusal) = self.accept(name.get(), json.get()) {
                self.refusal = Some(refusal);
                return Err(serde::de::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

impl<'a> Members<'a> {
    fn accept(&mut self, quoted_name: &str, json: &'a str) -> Result<()> {
        let name = &*unquote(quoted_name, quoted_name)?;
        let is = |member: &str| name == member || !self.strict && name.eq_ignore_ascii_case(member);
        let held = if is(DATA) {
            &mut self.data
        } else if is(DATA_BASE64) {
            &mut self.base64
        } else if json == NULL {
            return self.intake.accept(name, None);
        } else {
            return self.intake.accept(name, Some(Value { text: &unquote(name, json)?, quoted: is_string(json) }));
        };
        held.replace(json).map_or(Ok(()), |_| Err(Error::attribute(name, "is given twice")))
    }

    fn read_data(&mut self, shared: Option<&Bytes>) -> Result<()> {
        let contents = &mut self.intake.contents;
        match (self.data, self.base64.filter(|&json| json != NULL)) {
            (None, None) => Ok(()),
            (Some(json), None) => read_value(json, shared, self.strict, contents),
            (Some(json), Some(_)) if json != NULL || self.strict => {
                Err(Error::attribute(DATA_BASE64, "must not be given together with `data`"))
            }
            (_, Some(json)) => {
                let value = Value { text: &unquote(DATA_BASE64, json)?, quoted: is_string(json) };
                contents.data = Some(decode_base64(DATA_BASE64, value, self.strict)?.into());
                contents.data_form = DataForm::Base64;
                Ok(())
            }
        }
    }
}

fn read_value(json: &str, shared: Option<&Bytes>, strict: bool, contents: &mut Contents) -> Result<()> {
    let keep = |text: &str| match shared {
        Some(document) => document.slice_ref(text.as_bytes()),
        None => Bytes::copy_from_slice(text.as_bytes()),
    };
    if !contents.get(Slot::ContentType).is_none_or(media_type::is_json) {
        if is_string(json) {
            contents.data_form = DataForm::Text;
            contents.data = Some(match unquote(DATA, json)? {
                Cow::Borrowed(text) => keep(text),
                Cow::Owned(text) => text.into(),
            });
            return Ok(());
        }
        if strict && json != NULL {
            return Err(Error::attribute(DATA, "must be a string when `datacontenttype` is not JSON"));
        }
        contents.data_form = DataForm::Json;
    }
    check_nesting(json.as_bytes())?;
    contents.data = Some(keep(json));
    contents.data_is_checked_json = true;
    Ok(())
}

fn is_string(json: &str) -> bool {
    json.starts_with('"')
}

/// The content of a well-formed JSON string. Any other value is given back as it is.
#[inline]
fn unquote<'a>(name: &str, json: &'a str) -> Result<Cow<'a, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(json.into()),
        Some(content) if memchr::memchr(b'\\', content.as_bytes()).is_none() => Ok(content.into()),
        Some(_) => serde_json::from_str(json)
            .map(Cow::Owned)
            .map_err(|_| Error::attribute(name, "holds half of a surrogate pair, which is not text")),
    }
}
