use quick_xml::events::Event;

use super::{Codec, Visit};
use crate::limits::{self, MAX_NESTING};
use crate::{BoxError, Error, Result};

/// XML in UTF-8, with the type's name as the root element. Entities that a document defines are not expanded.
pub(super) struct Xml;

impl Codec for Xml {
    fn content_type(&self) -> &str {
        "application/xml"
    }

    fn encode(&self, message: &dyn erased_serde::Serialize, out: &mut Vec<u8>) -> Result<(), BoxError> {
        let start = out.len();
        quick_xml::se::to_utf8_io_writer(&mut *out, message)?;
        Ok(check_nesting(str::from_utf8(&out[start..])?)?)
    }

    fn decode(&self, data: &[u8], visit: &mut Visit<'_>) -> Result<(), BoxError> {
        let text = str::from_utf8(data).map_err(|_| Error::envelope("the XML is not UTF-8"))?;
        check_nesting(text)?;
        let mut deserializer = quick_xml::de::Deserializer::from_str(text);
        Ok(visit(&mut <dyn erased_serde::Deserializer>::erase(&mut deserializer))?)
    }
}

fn check_nesting(text: &str) -> Result<()> {
    let mut reader = quick_xml::Reader::from_str(text);
    let mut depth = 0_usize;
    loop {
        match reader.read_event() {
            Ok(Event::Start(_) | Event::Empty(_)) if depth == MAX_NESTING => return Err(limits::too_deep()),
            Ok(Event::Start(_)) => depth += 1,
            Ok(Event::End(_)) => depth = depth.saturating_sub(1),
            Ok(Event::Eof) => return Ok(()),
            Ok(_) => {}
            Err(_) => return Err(Error::envelope(format!("the XML is malformed at byte {}", reader.error_position()))),
        }
    }
}
