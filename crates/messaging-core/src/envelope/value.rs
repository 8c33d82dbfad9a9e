use std::fmt;

/// An attribute's value as it is kept: its text, and whether JSON puts that text in quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value<'a> {
    pub text: &'a str,
    pub quoted: bool,
}

impl<'a> Value<'a> {
    pub(crate) fn string(text: &'a str) -> Self {
        Self { text, quoted: true }
    }
}

/// The value of a CloudEvents extension. It displays as its canonical string.
///
/// The spec's other types (URIs, timestamps, base64) are strings in every format that this crate reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExtensionValue<'a> {
    /// Text.
    String(&'a str),
    /// True or false.
    Boolean(bool),
    /// An integer. The spec allows 32 bits: wider ones are read and forwarded, but cannot be set.
    Integer(i64),
    /// Any other JSON number, as it was written. It is read and forwarded, but cannot be set.
    Number(&'a str),
}

impl<'a> ExtensionValue<'a> {
    /// The text, if this is a string.
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The boolean, also from the string that binary content mode makes of one.
    pub fn as_bool(self) -> Option<bool> {
        match self {
            Self::Boolean(value) => Some(value),
            _ => self.as_str()?.parse().ok(),
        }
    }

    /// The integer, also from the string that binary content mode makes of one.
    pub fn as_i64(self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(value),
            _ => self.as_str()?.parse().ok(),
        }
    }

    pub(crate) fn of(Value { text, quoted }: Value<'a>) -> Self {
        if quoted {
            return Self::String(text);
        }
        text.parse().map(Self::Boolean).or_else(|_| text.parse().map(Self::Integer)).unwrap_or(Self::Number(text))
    }
}

impl fmt::Display for ExtensionValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::String(text) | Self::Number(text) => text.fmt(f),
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
        }
    }
}

macro_rules! extension_value_from {
    ($($variant:ident: $($from:ty),+;)+) => {$($(
        impl<'a> From<$from> for ExtensionValue<'a> {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)+};
}

extension_value_from! {
    String: &'a str;
    Boolean: bool;
    Integer: i64, i32, u32;
}

impl<'a> From<&'a String> for ExtensionValue<'a> {
    fn from(text: &'a String) -> Self {
        Self::String(text)
    }
}
