//! Timestamps as RFC 3339 text and as stored bytes.

use std::fmt::Write;

use arrayvec::ArrayString;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

/// The start of year 0. RFC 3339 cannot write anything earlier.
const EARLIEST: Timestamp = Timestamp::constant(-62_167_219_200, 0);

pub(crate) fn is_writable(time: Timestamp) -> bool {
    time >= EARLIEST
}

pub(crate) fn format(time: Timestamp) -> ArrayString<40> {
    let mut text = ArrayString::new();
    // The longest timestamp takes 33 bytes.
    let _ = write!(text, "{time}");
    text
}

/// How the text of a timestamp relates to the instant that it names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    /// RFC 3339, and the instant says all that the text does.
    Plain,
    /// RFC 3339 with more to it: an offset, a leap second, digits past nanoseconds, or a date out of range.
    Detailed,
    /// Another ISO 8601 form that has an offset.
    Loose,
}

pub(crate) fn parse(text: &str) -> Option<(Timestamp, Spelling)> {
    let Some((whole, fraction, offset)) = split_rfc3339(text) else {
        let time = text.parse().ok().filter(|&time| is_writable(time) && !has_impossible_offset(text))?;
        return Some((time, Spelling::Loose));
    };
    if let Some(time) = in_utc(whole, fraction).filter(|_| offset.len() == 1) {
        return Some((time, Spelling::Plain));
    }
    if let Some(time) = text.parse().ok().filter(|&time| is_writable(time)) {
        return Some((time, Spelling::Detailed));
    }
    let to_nanoseconds = format!("{whole}{}{offset}", fraction.get(..10).unwrap_or(fraction));
    let year = Pieces::parse(&to_nanoseconds).ok()?.date().year();
    // The last day of 9999, which other platforms use for "never", is past the largest `Timestamp`.
    let nearest = if year == 0 { EARLIEST } else { Timestamp::MAX };
    Some((to_nanoseconds.parse().unwrap_or(nearest).max(EARLIEST), Spelling::Detailed))
}

/// The instant that the parts name in UTC, if a `Timestamp` can hold all that they say.
fn in_utc(whole: &str, fraction: &str) -> Option<Timestamp> {
    let whole: &[u8; 19] = whole.as_bytes().first_chunk()?;
    let two = |at: usize| ((whole[at] - b'0') * 10 + (whole[at + 1] - b'0')) as i8;
    let digits = fraction.as_bytes().get(1..).unwrap_or_default();
    let scale = 10_i32.pow(9_usize.checked_sub(digits.len())? as u32);
    let nanoseconds = scale * digits.iter().fold(0, |number, digit| number * 10 + i32::from(digit - b'0'));
    let year = i16::from(two(0)) * 100 + i16::from(two(2));
    let civil = DateTime::new(year, two(5), two(8), two(11), two(14), two(17), nanoseconds).ok()?;
    Offset::UTC.to_timestamp(civil).ok()
}

/// Splits text of RFC 3339's shape into date and time, fraction (with its dot) and offset.
fn split_rfc3339(text: &str) -> Option<(&str, &str, &str)> {
    let fits = |text: &str, shape: &[u8]| {
        let byte_fits = |(byte, &shape): (u8, &u8)| {
            if shape == b'0' { byte.is_ascii_digit() } else { byte.to_ascii_uppercase() == shape }
        };
        text.len() == shape.len() && text.bytes().zip(shape).fold(true, |all, pair| all & byte_fits(pair))
    };
    let (whole, rest) = text.split_at_checked(19)?;
    let digits = rest.strip_prefix('.').map_or(0, |rest| rest.bytes().take_while(u8::is_ascii_digit).count());
    let (fraction, offset) = rest.split_at_checked(if digits == 0 { 0 } else { digits + 1 })?;
    let is_numeric = |offset: &str| fits(offset, b"00:00") && offset < "24";
    let has_offset = fits(offset, b"Z") || offset.strip_prefix(['+', '-']).is_some_and(is_numeric);
    (has_offset && fits(whole, b"0000-00-00T00:00:00")).then_some((whole, fraction, offset))
}

/// A loosely spelled `time` as RFC 3339 with the same offset, unless that is UTC or cannot be written.
pub(crate) fn respell(loose: &str, time: Timestamp) -> Option<String> {
    let text = time.display_with_offset(offset(loose).filter(|offset| offset.seconds() != 0)?).to_string();
    (parse(&text) == Some((time, Spelling::Detailed))).then_some(text)
}

/// Whether the offset is a day or more, which the parser lets through.
fn has_impossible_offset(text: &str) -> bool {
    offset(text).is_some_and(|offset| offset.seconds().abs() >= 24 * 3600)
}

fn offset(text: &str) -> Option<Offset> {
    Pieces::parse(text).ok()?.to_numeric_offset()
}

/// Seconds since 1970 (i64) and nanoseconds (i32, of the same sign), little-endian.
pub(crate) fn to_bytes(time: Timestamp) -> [u8; 12] {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&time.as_second().to_le_bytes());
    bytes[8..].copy_from_slice(&time.subsec_nanosecond().to_le_bytes());
    bytes
}

pub(crate) fn from_bytes(bytes: [u8; 12]) -> Option<Timestamp> {
    let [seconds @ .., a, b, c, d] = bytes;
    Timestamp::new(i64::from_le_bytes(seconds), i32::from_le_bytes([a, b, c, d])).ok()
}
