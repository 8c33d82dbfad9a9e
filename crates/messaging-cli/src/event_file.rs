//! Reads a file of events, one at a time: a lone event, a JSON array, or JSON Lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use messaging_core::limits::MAX_MESSAGE_BYTES;
use messaging_core::{Envelope, json};
use serde::Deserialize;
use serde_json::value::RawValue;

/// The largest message with every byte escaped as `\u0000`, and room for its layout.
const MAX_EVENT_TEXT_BYTES: u64 = 7 * MAX_MESSAGE_BYTES as u64;

const BUFFER_BYTES: usize = 256 << 10;

type ReadEvent = dyn Fn(&[u8]) -> messaging_core::Result<Envelope>;

/// The events of one file. Errors name the file, the event and its line.
///
/// It goes on after an event that is refused, and ends after malformed JSON, in which the next event cannot be found.
pub(crate) struct EventFile {
    name: String,
    input: LineCounter,
    read: Box<ReadEvent>,
    place: Place,
    events: u64,
    has_array: bool,
}

#[derive(Clone, Copy)]
enum Place {
    TopLevel,
    ArrayStart,
    AfterElement,
    AfterComma,
    Finished,
}

impl EventFile {
    /// Opens `path`, or standard input for `-`.
    pub(crate) fn open(path: &Path, format: json::Format) -> Result<Self> {
        Self::open_with(path, Box::new(move |text| format.read(text)))
    }

    /// Like [`open`](Self::open), with `read` to make an event of each JSON object.
    pub(crate) fn open_with(path: &Path, read: Box<ReadEvent>) -> Result<Self> {
        let name = path.display().to_string();
        let bytes: Box<dyn Read> = if name == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).with_context(|| format!("{name}: cannot open it"))?)
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let input = LineCounter { text: BufReader::with_capacity(BUFFER_BYTES, Box::new(text)), line: 1 };
        Ok(Self { name, input, read, place: Place::TopLevel, events: 0, has_array: false })
    }

    /// Whether an array has begun so far.
    pub(crate) fn has_array(&self) -> bool {
        self.has_array
    }

    /// Moves past brackets and commas, and tells whether an event follows.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.place = match (self.place, self.input.peek_past_space()?) {
                (Place::TopLevel, None) if self.events == 0 && !self.has_array => bail!("the file is empty"),
                (Place::TopLevel, None) | (Place::Finished, _) => return Ok(false),
                (_, None) => bail!("the file ends inside the array"),
                (Place::TopLevel, Some(b'{')) => return Ok(true),
                (Place::TopLevel, Some(b'[')) => Place::ArrayStart,
                (Place::ArrayStart | Place::AfterElement, Some(b']')) => Place::TopLevel,
                (Place::AfterElement, Some(b',')) => Place::AfterComma,
                (Place::AfterElement, _) => bail!("expected `,` or `]` after the previous event"),
                (Place::AfterComma, Some(b']')) => bail!("the array ends with a comma"),
                (_, Some(b'{')) => {
                    self.place = Place::AfterElement;
                    return Ok(true);
                }
                (_, Some(found)) => {
                    bail!("an event must be a JSON object, which cannot start with `{}`", found.escape_ascii())
                }
            };
            self.has_array = true;
            self.input.text.consume(1);
        }
    }

    /// The next event's text and the line on which it starts.
    fn next_text(&mut self) -> Result<Option<(Box<RawValue>, u64)>> {
        if !self.advance()? {
            return Ok(None);
        }
        let line = self.input.line;
        // Parsing in place is much faster than a byte at a time, which is left for an event that is cut off or broken.
        let buffered =
            Box::<RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(self.input.text.buffer()));
        if let Ok(text) = buffered {
            self.input.line += lines_in(text.get().as_bytes());
            self.input.text.consume(text.get().len());
            return Ok(Some((text, line)));
        }
        let mut limited = (&mut self.input).take(MAX_EVENT_TEXT_BYTES);
        match Box::deserialize(&mut serde_json::Deserializer::from_reader(&mut limited)) {
            Ok(text) => Ok(Some((text, line))),
            Err(_) if limited.limit() == 0 => bail!("the event is over the limit of 16 MiB"),
            Err(error) if error.is_io() => Err(error.into()),
            Err(error) => {
                // The parser counts from the start of the event, not of the file.
                let position = format!(" at line {} column {}", error.line(), error.column());
                let hint =
                    if error.is_syntax() { " (JSON has no comments, trailing commas, NaN or Infinity)" } else { "" };
                Err(anyhow!("the JSON is malformed: {}{hint}", error.to_string().trim_end_matches(&position)))
            }
        }
    }
}

impl Iterator for EventFile {
    type Item = Result<Envelope>;

    fn next(&mut self) -> Option<Self::Item> {
        if matches!(self.place, Place::Finished) {
            return None;
        }
        let (event, line) = match self.next_text().transpose()? {
            Ok((text, line)) => ((self.read)(text.get().as_bytes()).map_err(Into::into), line),
            Err(error) => {
                self.place = Place::Finished;
                (Err(error), self.input.line)
            }
        };
        self.events += 1;
        Some(event.with_context(|| format!("{}: event {}, line {line}", self.name, self.events)))
    }
}

struct LineCounter {
    text: BufReader<Box<dyn Read>>,
    line: u64,
}

impl LineCounter {
    fn peek_past_space(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.text.fill_buf()?.first() {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.read_exact(&mut [0])?,
                other => return Ok(other.copied()),
            }
        }
    }
}

impl Read for LineCounter {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        self.line += lines_in(&buffer[..length]);
        Ok(length)
    }
}

fn lines_in(text: &[u8]) -> u64 {
    text.iter().map(|&byte| u64::from(byte == b'\n')).sum()
}
