//! The stored form of many envelopes: one compact, versioned run of bytes.
//!
//! An attribute that equals the previous envelope's is not written again. `docs/formats.md` has the layout.

use bytes::Bytes;

use crate::envelope::{Contents, DataForm, Slot, Value, rules};
use crate::reader::Reader;
use crate::{Envelope, Error, Headers, Result, time};

const VERSION: u8 = 1;

const HAS_TIME: u8 = 1;
const HAS_DATA: u8 = 1 << 1;
const HAS_EXTENSIONS: u8 = 1 << 2;
const HAS_HEADERS: u8 = 1 << 3;
const HAS_UNQUOTED: u8 = 1 << 4;
const DATA_FORM_SHIFT: u8 = 5;

/// Longer values are always written out, which bounds how much memory a small segment can unpack to.
const MAX_REPEATED_BYTES: usize = 255;

/// Appends one segment that holds `envelopes`, in order, to `out`.
pub fn pack<'a>(envelopes: impl IntoIterator<Item = &'a Envelope>, out: &mut Vec<u8>) {
    out.push(VERSION);
    let count_at = out.len();
    out.extend_from_slice(&[0; 4]);
    let mut count = 0_u32;
    let mut previous = None;
    for envelope in envelopes {
        out.reserve(envelope.size());
        write_record(envelope.contents(), previous, out);
        previous = Some(envelope.contents());
        count += 1;
    }
    out[count_at..count_at + 4].copy_from_slice(&count.to_le_bytes());
}

/// Reads a whole segment. The envelopes' data and headers are slices of it, and keep all of it alive.
///
/// Fails if it is truncated, malformed or of an unknown version.
pub fn unpack(segment: Bytes) -> Result<Vec<Envelope>> {
    let mut reader = Reader(&segment);
    let version = reader.byte().ok_or_else(damaged)?;
    if version != VERSION {
        let message = format!("the segment has version {version}, and this release reads only version {VERSION}");
        return Err(Error::envelope(message));
    }
    let count = u32::from_le_bytes(reader.array().ok_or_else(damaged)?) as usize;
    let mut envelopes = Vec::with_capacity(count.min(segment.len() / size_of::<Envelope>()));
    for _ in 0..count {
        let mut contents = Contents::default();
        read_record(&mut reader, &segment, envelopes.last().map(Envelope::contents), &mut contents)
            .ok_or_else(damaged)?;
        envelopes.push(Envelope::from_contents(contents));
    }
    if reader.is_empty() { Ok(envelopes) } else { Err(damaged()) }
}

fn write_record(contents: &Contents, previous: Option<&Contents>, out: &mut Vec<u8>) {
    let headers = contents.headers().as_bytes();
    let flag = |flag: u8, set: bool| if set { flag } else { 0 };
    let flags = flag(HAS_TIME, contents.time.is_some())
        | flag(HAS_DATA, contents.data.is_some())
        | flag(HAS_EXTENSIONS, contents.others().len() > 0)
        | flag(HAS_HEADERS, !headers.is_empty())
        | flag(HAS_UNQUOTED, contents.unquoted() != 0)
        | (contents.data_form as u8) << DATA_FORM_SHIFT;
    let repeated = previous.map_or(0, |previous| repeated_slots(contents, previous));
    let written = contents.present() & !repeated;

    out.push(flags);
    write_number(written as usize, out);
    write_number(repeated as usize, out);
    if flags & HAS_UNQUOTED != 0 {
        write_number(contents.unquoted() as usize, out);
    }
    for slot in Slot::each_in(written) {
        write_sized(contents.text(slot).as_bytes(), out);
    }
    if let Some(time) = contents.time {
        out.extend_from_slice(&time::to_bytes(time));
    }
    if flags & HAS_EXTENSIONS != 0 {
        write_number(contents.others().len(), out);
        for (name, value) in contents.others() {
            write_sized(name.as_bytes(), out);
            out.push(u8::from(value.quoted));
            write_sized(value.text.as_bytes(), out);
        }
    }
    if flags & HAS_HEADERS != 0 {
        write_sized(headers, out);
    }
    if let Some(data) = &contents.data {
        write_sized(data, out);
    }
}

fn repeated_slots(contents: &Contents, previous: &Contents) -> u32 {
    let is_repeated = |&slot: &Slot| {
        let value = contents.value(slot);
        value.text.len() <= MAX_REPEATED_BYTES && value == previous.value(slot)
    };
    let candidates = contents.present() & previous.present() & !Slot::Id.bit();
    Slot::each_in(candidates).filter(is_repeated).fold(0, |mask, slot| mask | slot.bit())
}

fn read_record(
    reader: &mut Reader<'_>,
    segment: &Bytes,
    previous: Option<&Contents>,
    contents: &mut Contents,
) -> Option<()> {
    let flags = reader.byte()?;
    let written = read_mask(reader)?;
    let repeated = read_mask(reader)?;
    let unquoted = if flags & HAS_UNQUOTED != 0 { read_mask(reader)? } else { 0 };
    require(written & repeated == 0 && repeated & !previous.map_or(0, Contents::present) == 0)?;
    require(Slot::REQUIRED.iter().all(|slot| (written | repeated) & slot.bit() != 0))?;

    for slot in Slot::each_in(repeated) {
        let value = previous?.value(slot);
        require(value.text.len() <= MAX_REPEATED_BYTES)?;
        contents.set(slot, value).ok()?;
    }
    for slot in Slot::each_in(written) {
        let value = Value { text: read_text(reader)?, quoted: unquoted & slot.bit() == 0 };
        rules::check_tolerantly(slot, value).ok()?;
        contents.set(slot, value).ok()?;
    }
    if flags & HAS_TIME != 0 {
        contents.time = Some(time::from_bytes(reader.array()?).filter(|&time| time::is_writable(time))?);
    }
    if let Some(text) = contents.get(Slot::Time) {
        require(time::parse(text) == Some((contents.time?, time::Spelling::Detailed)))?;
    }
    if flags & HAS_EXTENSIONS != 0 {
        read_extensions(reader, contents)?;
    }
    if flags & HAS_HEADERS != 0 {
        contents.set_headers(Headers::from_bytes(segment.slice_ref(read_sized(reader)?))).ok()?;
    }
    if flags & HAS_DATA != 0 {
        contents.data = Some(segment.slice_ref(read_sized(reader)?));
    }
    let forms = [DataForm::ByContentType, DataForm::Json, DataForm::Text, DataForm::Base64];
    contents.data_form = *forms.get(usize::from(flags >> DATA_FORM_SHIFT))?;
    Some(())
}

fn read_extensions(reader: &mut Reader<'_>, contents: &mut Contents) -> Option<()> {
    let mut last_name = "";
    for _ in 0..read_number(reader)? {
        let name = read_text(reader)?;
        let value = Value { quoted: reader.byte()? != 0, text: read_text(reader)? };
        require(name > last_name && !rules::is_reserved(&name.to_ascii_lowercase()))?;
        rules::check_name_tolerantly(name).ok()?;
        rules::check_extension_tolerantly(name, value).ok()?;
        contents.set_other(name, value).ok()?;
        last_name = name;
    }
    Some(())
}

/// Unsigned LEB128.
fn write_number(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_number(reader: &mut Reader<'_>) -> Option<usize> {
    let mut number = 0_u64;
    for shift in [0, 7, 14, 21, 28] {
        let byte = reader.byte()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return number.try_into().ok();
        }
    }
    None
}

fn read_mask(reader: &mut Reader<'_>) -> Option<u32> {
    read_number(reader).filter(|&mask| mask < 1 << Slot::COUNT)?.try_into().ok()
}

fn write_sized(bytes: &[u8], out: &mut Vec<u8>) {
    write_number(bytes.len(), out);
    out.extend_from_slice(bytes);
}

fn read_sized<'a>(reader: &mut Reader<'a>) -> Option<&'a [u8]> {
    let length = read_number(reader)?;
    reader.take(length)
}

fn read_text<'a>(reader: &mut Reader<'a>) -> Option<&'a str> {
    str::from_utf8(read_sized(reader)?).ok()
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn damaged() -> Error {
    Error::envelope("the segment is truncated or damaged")
}
