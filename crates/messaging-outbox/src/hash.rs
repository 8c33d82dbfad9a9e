//! Short stand-ins for names and keys. They are stored, so they must never change.

use std::hash::Hasher;

use messaging_core::Destination;
use sha2::{Digest, Sha256};

/// A topic: what is sent in sequence, and paused as a whole. Two that collide only wait for each other.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(crate) struct LineId(pub(crate) i64);

/// A key on a topic, and never zero. Two that collide only wait for each other.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(crate) struct Lane(pub(crate) i64);

impl LineId {
    /// A topic and its queues share a line, because their messages meet in those queues.
    pub(crate) fn of(destination: &Destination) -> Self {
        Self(destination.topic().map_or(0, |topic| fnv(topic.as_str())))
    }

    pub(crate) fn lane(self, key: &str) -> Lane {
        Lane((self.0 ^ fnv(key).rotate_left(1)) | 1)
    }
}

/// FNV-1a.
pub(crate) fn fnv(text: &str) -> i64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish().cast_signed()
}

/// Names one message within a scope, in a size that every database can index.
pub(crate) type Mark = [u8; 24];

/// It begins as the id does, so that time-ordered ids land close together in the index.
pub(crate) fn mark(scope: &str, source: &str, id: &str) -> Mark {
    let mut hasher = Sha256::new();
    for part in [scope, source, id] {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    let start = id.bytes().chain(std::iter::repeat(0)).take(8);
    let mut mark = Mark::default();
    mark.iter_mut().zip(start.chain(hasher.finalize())).for_each(|(slot, byte)| *slot = byte);
    mark
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_of_a_mark_cannot_run_together() {
        assert_ne!(mark("ab", "c", "id"), mark("a", "bc", "id"));
        assert_ne!(mark("a", "b", "12345678-1"), mark("a", "b", "12345678-2"));
    }

    #[test]
    fn fnv_gives_its_published_value() {
        assert_eq!(fnv("foobar").cast_unsigned(), 0x8594_4171_f739_67e8);
    }
}
