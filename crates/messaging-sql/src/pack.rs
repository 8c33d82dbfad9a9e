use std::ops::Range;

use messaging_core::{Bytes, Envelope, segment};
use messaging_ports::{Body, Unreadable};

use crate::lanes::{UNKEYED, lane_of};

/// A fetch reads whole segments, so they are small enough that taking part of one wastes little.
const MOST_MESSAGES: usize = 256;
const MOST_BYTES: usize = 256 << 10;

/// Segments that are ready to store, back to back in one buffer.
#[derive(Debug, Default)]
pub(crate) struct Packed {
    pub(crate) bytes: Vec<u8>,
    pub(crate) segments: Vec<Segment>,
}

#[derive(Debug)]
pub(crate) struct Segment {
    pub(crate) lane: usize,
    pub(crate) messages: usize,
    /// The sum of its messages' sizes, and the greatest of them, from which a claim keeps to its budget.
    pub(crate) weight: usize,
    pub(crate) largest: usize,
    pub(crate) range: Range<usize>,
}

impl Packed {
    /// Adds messages, keeping their order within each lane.
    pub(crate) fn add<'a>(&mut self, envelopes: impl IntoIterator<Item = &'a Envelope>) {
        let mut laned: Vec<_> = envelopes.into_iter().map(|envelope| (lane_of(envelope), envelope)).collect();
        laned.sort_by_key(|(lane, _)| *lane);
        self.bytes.reserve(laned.iter().map(|(_, envelope)| envelope.size()).sum());
        for lane in laned.chunk_by(|(a, _), (b, _)| a == b) {
            for group in runs(lane, MOST_MESSAGES, MOST_BYTES, |(_, envelope)| envelope.size()) {
                self.add_segment(group[0].0, group.iter().map(|(_, envelope)| *envelope));
            }
        }
    }

    /// Adds bodies that were stored one by one. One that cannot be read goes on as it is, for its consumer to set aside.
    pub(crate) fn add_stored(&mut self, bodies: impl IntoIterator<Item = Bytes>) {
        let mut envelopes = Vec::new();
        for body in bodies {
            match segment::unpack(body.clone()) {
                Ok(read) => envelopes.extend(read),
                Err(_) => self.add_unreadable(&body),
            }
        }
        self.add(&envelopes);
    }

    pub(crate) fn add_unreadable(&mut self, body: &[u8]) {
        let (start, size) = (self.bytes.len(), body.len().max(1));
        self.bytes.extend_from_slice(body);
        let range = start..self.bytes.len();
        self.segments.push(Segment { lane: UNKEYED, messages: 1, weight: size, largest: size, range });
    }

    /// For each segment its lane, messages, weight and largest, then where its bytes begin, from 1, and their number.
    pub(crate) fn layout(&self) -> Vec<[i64; 6]> {
        let numbers = |Segment { lane, messages, weight, largest, range }: &Segment| {
            [*lane, *messages, *weight, *largest, range.start + 1, range.len()].map(|number| number as i64)
        };
        self.segments.iter().map(numbers).collect()
    }

    fn add_segment<'a>(&mut self, lane: usize, envelopes: impl ExactSizeIterator<Item = &'a Envelope> + Clone) {
        let (start, messages) = (self.bytes.len(), envelopes.len());
        let sizes = envelopes.clone().map(Envelope::size);
        let (weight, largest) = sizes.fold((0, 1), |(sum, largest), size| (sum + size, size.max(largest)));
        segment::pack(envelopes, &mut self.bytes);
        self.segments.push(Segment { lane, messages, weight, largest, range: start..self.bytes.len() });
    }
}

/// Cuts `items` into runs within both limits. A run has at least one item, whatever its size.
pub(crate) fn runs<T>(
    mut items: &[T],
    most_items: usize,
    most_bytes: usize,
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = items.iter().take(most_items).take_while(|item| {
            bytes += size(item);
            bytes <= most_bytes
        });
        let (run, rest) = items.split_at_checked(fitting.count().max(1))?;
        items = rest;
        Some(run)
    })
}

/// The stored form of one message.
pub(crate) fn pack_one(envelope: &Envelope) -> Bytes {
    let mut bytes = Vec::with_capacity(envelope.size());
    segment::pack([envelope], &mut bytes);
    bytes.into()
}

/// The messages at `places` in a segment, or else its bytes.
pub(crate) fn unpack(bytes: &Bytes, places: Range<usize>) -> Result<Vec<Envelope>, Box<Unreadable>> {
    let reason = match segment::unpack(bytes.clone()) {
        Ok(mut envelopes) if places.start < places.end && places.end <= envelopes.len() => {
            envelopes.truncate(places.end);
            envelopes.drain(..places.start);
            return Ok(envelopes);
        }
        Ok(envelopes) => format!("the stored segment has {} messages, fewer than its queue expects", envelopes.len()),
        Err(error) => error.to_string(),
    };
    Err(Box::new(Unreadable { bytes: bytes.clone(), properties: Vec::new(), reason }))
}

/// A body that was stored by itself.
pub(crate) fn unpack_one(bytes: Bytes) -> Body {
    let reason = match segment::unpack(bytes.clone()).map(<[Envelope; 1]>::try_from) {
        Ok(Ok([envelope])) => return Body::Envelope(envelope),
        Ok(Err(envelopes)) => format!("this is a whole segment of {} messages", envelopes.len()),
        Err(error) => error.to_string(),
    };
    Body::Unreadable(Box::new(Unreadable { bytes, properties: Vec::new(), reason }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_keep_both_limits_and_every_item() {
        let cut: Vec<_> = runs(&[1, 1, 1, 1, 9, 20, 2], 3, 10, |size| *size).collect();
        assert_eq!(cut, [&[1, 1, 1][..], &[1, 9], &[20], &[2]]);
    }
}
