//! How an envelope is laid out in memory.
//!
//! All attribute text shares one buffer, which for a usual message lies inside the envelope's own allocation. Source
//! and type are copied into it: that costs less than a reference count that two threads contend for.

use arrayvec::ArrayString;
use bytes::Bytes;
use jiff::Timestamp;

use super::{Slot, Value};
use crate::error::Quoted;
use crate::limits::MAX_METADATA_BYTES;
use crate::{Error, ErrorKind, Headers, Result};

const INLINE_BYTES: usize = 216;
/// What the time, flags and lengths count for. It also keeps all text within reach of a `u16`.
const FIXED_BYTES: usize = 32;
const BYTES_PER_EXTENSION: usize = 4;

/// How structured JSON carried the data, so that it is written again in the same way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum DataForm {
    /// To be decided by the content type.
    #[default]
    ByContentType = 0,
    /// A JSON value, although the content type is not JSON.
    Json = 1,
    /// A JSON string that holds the bytes.
    Text = 2,
    /// `data_base64`.
    Base64 = 3,
}

#[derive(Clone, Copy, Default)]
struct Span {
    start: u16,
    end: u16,
}

impl Span {
    fn len(self) -> usize {
        usize::from(self.end - self.start)
    }
}

#[derive(Clone)]
enum Text {
    Inline(ArrayString<INLINE_BYTES>),
    Heap(String),
}

impl Default for Text {
    fn default() -> Self {
        Self::Inline(ArrayString::new())
    }
}

impl Text {
    #[inline]
    fn as_str(&self) -> &str {
        match self {
            Self::Inline(text) => text,
            Self::Heap(text) => text,
        }
    }

    #[inline]
    fn get(&self, span: Span) -> &str {
        self.as_str().get(usize::from(span.start)..usize::from(span.end)).unwrap_or_default()
    }

    /// The caller has made sure that the end fits a `u16`.
    #[inline]
    fn push(&mut self, addition: &str) -> Span {
        let start = self.as_str().len();
        match self {
            Self::Inline(text) => {
                if text.try_push_str(addition).is_err() {
                    let mut spilled = String::with_capacity(start + addition.len() + INLINE_BYTES);
                    spilled.extend([text.as_str(), addition]);
                    *self = Self::Heap(spilled);
                }
            }
            Self::Heap(text) => text.push_str(addition),
        }
        Span { start: start as u16, end: (start + addition.len()) as u16 }
    }
}

#[derive(Clone, Copy)]
struct Extension {
    name: Span,
    value: Span,
    quoted: bool,
}

/// What most messages lack.
#[derive(Clone, Default)]
struct Extras {
    /// Those without a slot, sorted by name.
    extensions: Vec<Extension>,
    headers: Headers,
}

/// An envelope's attributes and data. It enforces the limit on metadata; callers check the values.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    text: Text,
    spans: [Span; Slot::COUNT],
    present: u32,
    unquoted: u32,
    /// The size of all current values. `text` also holds replaced ones.
    used: usize,
    extras: Option<Box<Extras>>,
    pub time: Option<Timestamp>,
    pub data: Option<Bytes>,
    pub data_form: DataForm,
    /// Whether `data` is known to be one JSON value within the nesting limit, with no space around it.
    pub data_is_checked_json: bool,
}

impl Contents {
    /// The bits of the slots that have a value.
    pub(crate) fn present(&self) -> u32 {
        self.present
    }

    /// The bits of the slots that hold a number or a boolean.
    pub(crate) fn unquoted(&self) -> u32 {
        self.unquoted
    }

    pub(crate) fn metadata_size(&self) -> usize {
        FIXED_BYTES + self.used
    }

    #[inline]
    pub(crate) fn get(&self, slot: Slot) -> Option<&str> {
        (self.present & slot.bit() != 0).then(|| self.text(slot))
    }

    /// The slot's text, which is empty if it has none.
    #[inline]
    pub(crate) fn text(&self, slot: Slot) -> &str {
        self.text.get(self.spans[slot as usize])
    }

    #[inline]
    pub(crate) fn value(&self, slot: Slot) -> Value<'_> {
        Value { text: self.text(slot), quoted: self.unquoted & slot.bit() == 0 }
    }

    /// Fills a slot that is empty, with text that is known to be within the limit.
    #[inline]
    pub(crate) fn fill(&mut self, slot: Slot, text: &str) {
        self.spans[slot as usize] = self.text.push(text);
        self.present |= slot.bit();
        self.used += text.len();
    }

    #[inline]
    pub(crate) fn set(&mut self, slot: Slot, value: Value<'_>) -> Result<()> {
        self.check_room(slot.name(), self.spans[slot as usize].len(), value.text.len())?;
        if self.present & slot.bit() != 0 {
            self.clear(slot);
        }
        self.make_room(value.text.len());
        self.fill(slot, value.text);
        if !value.quoted {
            self.unquoted |= slot.bit();
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn clear(&mut self, slot: Slot) {
        self.used -= std::mem::take(&mut self.spans[slot as usize]).len();
        self.present &= !slot.bit();
        self.unquoted &= !slot.bit();
    }

    /// The extensions that have no slot, by name.
    pub(crate) fn others(&self) -> impl ExactSizeIterator<Item = (&str, Value<'_>)> {
        self.extensions().iter().map(|extension| (self.text.get(extension.name), self.value_of(extension)))
    }

    pub(crate) fn other(&self, name: &str) -> Option<Value<'_>> {
        self.extensions().get(self.position(name).ok()?).map(|extension| self.value_of(extension))
    }

    pub(crate) fn set_other(&mut self, name: &str, value: Value<'_>) -> Result<()> {
        let size = extension_size(name, value);
        self.check_room(name, self.other(name).map_or(0, |old| extension_size(name, old)), size)?;
        self.remove_other(name);
        self.make_room(size);
        let (Ok(at) | Err(at)) = self.position(name);
        let extension =
            Extension { name: self.text.push(name), value: self.text.push(value.text), quoted: value.quoted };
        self.extras.get_or_insert_default().extensions.insert(at, extension);
        self.used += size;
        Ok(())
    }

    pub(crate) fn remove_other(&mut self, name: &str) {
        self.used -= self.other(name).map_or(0, |old| extension_size(name, old));
        if let (Ok(at), Some(extras)) = (self.position(name), &mut self.extras) {
            extras.extensions.remove(at);
        }
    }

    pub(crate) fn headers(&self) -> &Headers {
        static NONE: Headers = Headers::new();
        self.extras.as_ref().map_or(&NONE, |extras| &extras.headers)
    }

    pub(crate) fn set_headers(&mut self, headers: Headers) -> Result<()> {
        let (old, new) = (self.headers().as_bytes().len(), headers.as_bytes().len());
        self.check_room(super::rules::HEADERS, old, new)?;
        self.extras.get_or_insert_default().headers = headers;
        self.used = self.used - old + new;
        Ok(())
    }

    fn extensions(&self) -> &[Extension] {
        self.extras.as_ref().map_or(&[], |extras| &extras.extensions)
    }

    fn value_of(&self, extension: &Extension) -> Value<'_> {
        Value { text: self.text.get(extension.value), quoted: extension.quoted }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.extensions().binary_search_by(|extension| self.text.get(extension.name).cmp(name))
    }

    #[inline]
    fn check_room(&self, name: &str, removed: usize, added: usize) -> Result<()> {
        if self.metadata_size() - removed + added > MAX_METADATA_BYTES { Err(no_room(name)) } else { Ok(()) }
    }

    #[inline]
    fn make_room(&mut self, bytes: usize) {
        if self.text.as_str().len() + bytes > usize::from(u16::MAX) {
            self.drop_replaced_text();
        }
    }

    #[cold]
    fn drop_replaced_text(&mut self) {
        let old = std::mem::take(&mut self.text);
        let extensions = self.extras.iter_mut().flat_map(|extras| &mut extras.extensions);
        let extension_spans = extensions.flat_map(|extension| [&mut extension.name, &mut extension.value]);
        for span in self.spans.iter_mut().chain(extension_spans) {
            *span = self.text.push(old.get(*span));
        }
    }
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        self.present == other.present
            && Slot::each_in(self.present).all(|slot| self.value(slot) == other.value(slot))
            && self.time == other.time
            && self.others().eq(other.others())
            && self.headers() == other.headers()
            && self.data == other.data
    }
}

impl Eq for Contents {}

fn extension_size(name: &str, value: Value<'_>) -> usize {
    BYTES_PER_EXTENSION + name.len() + value.text.len()
}

#[cold]
fn no_room(name: &str) -> Error {
    let message = format!("attribute {} takes the attributes and headers over the limit of 64 KiB", Quoted(name));
    Error::new(ErrorKind::TooLarge, message)
}
