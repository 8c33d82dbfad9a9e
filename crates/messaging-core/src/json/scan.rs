//! Finds where JSON values start and end, checking their syntax and depth in the same pass.
//!
//! An event's members are only cut out, never built into values. Doing that with serde_json's `RawValue` takes more
//! than twice as long. serde_json still undoes escapes and words the errors, and the fuzz target holds the two to the
//! same verdicts.

use serde::de::IgnoredAny;

use crate::codec::json::problem;
use crate::limits::{self, MAX_NESTING};
use crate::{Error, Result};

/// One well-formed JSON value, without space around it.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub json: &'a str,
    /// Whether it is a string with a backslash in it.
    pub has_escapes: bool,
}

pub(super) struct Scanner<'a> {
    document: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(document: &'a str) -> Self {
        Self { document, at: 0 }
    }

    /// The first byte of whatever comes next.
    #[inline]
    pub(super) fn peek(&mut self) -> Option<u8> {
        while matches!(self.byte(), Some(b' ' | b'\t' | b'\r' | b'\n')) {
            self.at += 1;
        }
        self.byte()
    }

    /// Fails unless only space is left.
    pub(super) fn end(&mut self) -> Result<()> {
        if self.peek().is_none() { Ok(()) } else { Err(self.malformed()) }
    }

    /// Reads any value that is within the nesting limit.
    #[inline(always)]
    pub(super) fn value(&mut self) -> Result<Token<'a>> {
        self.token(MAX_NESTING)
    }

    /// Reads the object that comes next. `value` is given each name, and reads the value that belongs to it.
    #[inline]
    pub(super) fn object(&mut self, mut value: impl FnMut(&mut Self, Token<'a>) -> Result<()>) -> Result<()> {
        self.list(b'{', b'}', |scanner| {
            let name = scanner.string()?;
            scanner.expect(b':')?;
            value(scanner, name)
        })
    }

    /// Reads the array that comes next. `element` reads each element.
    pub(super) fn array(&mut self, element: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.list(b'[', b']', element)
    }

    #[inline]
    fn list(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open)?;
        let mut more = self.peek() != Some(close);
        while more {
            item(self)?;
            more = self.eat(b',');
        }
        self.expect(close)
    }

    #[inline(always)]
    fn token(&mut self, levels_left: usize) -> Result<Token<'a>> {
        if self.peek() == Some(b'"') { self.string() } else { self.other_than_string(levels_left) }
    }

    fn other_than_string(&mut self, levels_left: usize) -> Result<Token<'a>> {
        let start = self.at;
        let inner = |scanner: &mut Self| scanner.token(levels_left - 1).map(drop);
        match self.byte() {
            Some(b'{' | b'[') if levels_left == 0 => return Err(limits::too_deep()),
            Some(b'{') => self.object(|scanner, _| inner(scanner))?,
            Some(b'[') => self.array(inner)?,
            _ => self.skip_scalar().ok_or_else(|| self.malformed())?,
        }
        Ok(Token { json: self.text_from(start), has_escapes: false })
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Token<'a>> {
        self.expect(b'"')?;
        let start = self.at - 1;
        self.at += plain_length(self.rest());
        let has_escapes = self.byte() != Some(b'"');
        if has_escapes {
            self.skip_to_closing_quote()?;
        }
        self.at += 1;
        Ok(Token { json: self.text_from(start), has_escapes })
    }

    fn skip_to_closing_quote(&mut self) -> Result<()> {
        loop {
            self.at += match self.rest() {
                [b'"', ..] => return Ok(()),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return Err(self.malformed()),
            };
            self.at += plain_length(self.rest());
        }
    }

    fn skip_scalar(&mut self) -> Option<()> {
        if let Some(word) = ["null", "true", "false"].iter().find(|word| self.rest().starts_with(word.as_bytes())) {
            self.at += word.len();
            return Some(());
        }
        self.skip_one_of(b"-");
        if !self.skip_one_of(b"0") {
            self.skip_digits()?;
        }
        if self.skip_one_of(b".") {
            self.skip_digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.skip_digits()?;
        }
        Some(())
    }

    /// `None` if there is not even one.
    fn skip_digits(&mut self) -> Option<()> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        (count > 0).then_some(())
    }

    #[inline]
    fn skip_one_of<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let found = bytes.iter().any(|&byte| self.byte() == Some(byte));
        self.at += usize::from(found);
        found
    }

    /// Moves past `byte` if it comes next, after any space.
    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.byte() == Some(byte) || self.peek() == Some(byte);
        if found {
            self.at += 1;
        }
        found
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(self.malformed()) }
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.document.as_bytes().get(self.at).copied()
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        self.document.as_bytes().get(self.at..).unwrap_or_default()
    }

    #[inline]
    fn text_from(&self, start: usize) -> &'a str {
        self.document.get(start..self.at).unwrap_or_default()
    }

    #[cold]
    fn malformed(&self) -> Error {
        let error = serde_json::from_str::<IgnoredAny>(self.document).err();
        error.map_or_else(|| Error::envelope(format!("the JSON is malformed at byte {}", self.at)), problem)
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
fn plain_length(bytes: &[u8]) -> usize {
    let mut rest = bytes;
    while let Some((chunk, after)) = rest.split_first_chunk::<16>() {
        // In this shape the compiler tests all sixteen bytes at once.
        let marks = u128::from_le_bytes(std::array::from_fn(|at| if needs_escape(chunk[at]) { 0xff } else { 0 }));
        if marks != 0 {
            return bytes.len() - rest.len() + marks.trailing_zeros() as usize / 8;
        }
        rest = after;
    }
    bytes.len() - rest.len() + rest.iter().take_while(|&&byte| !needs_escape(byte)).count()
}

/// Whether a JSON string cannot hold `byte` as it is.
#[inline(always)]
pub(crate) fn needs_escape(byte: u8) -> bool {
    (byte == b'"') | (byte == b'\\') | (byte < b' ')
}
