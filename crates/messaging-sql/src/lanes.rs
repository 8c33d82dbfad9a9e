//! Which lane a message is in, and which consumer has a lane. The numbers are part of the stored format.

use std::hash::Hasher;

use messaging_core::Envelope;

/// Keys are spread over the lanes below this number.
pub(crate) const KEYED: usize = 16;
/// Messages without a key, which any number of consumers take at once.
pub(crate) const UNKEYED: usize = KEYED;
/// Messages without a key that wait for another attempt, in order of their due times.
pub(crate) const RETRY: usize = KEYED + 1;
pub(crate) const LANES: usize = KEYED + 2;

pub(crate) fn lane_of(envelope: &Envelope) -> usize {
    envelope.key().map_or(UNKEYED, |key| (stable_hash(&[key]) % KEYED as u64) as usize)
}

/// FNV-1a, mixed so that each bit depends on all of the text. Every release must compute the same value.
pub(crate) fn stable_hash(parts: &[&str]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    parts.iter().for_each(|part| hasher.write(part.as_bytes()));
    let hash = hasher.finish();
    let hash = (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    hash ^ (hash >> 32)
}

/// A consumer's place among the active consumers of its queue.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Standing {
    pub(crate) turn: i64,
    pub(crate) members: i64,
}

impl Standing {
    pub(crate) fn has(self, lane: usize) -> bool {
        lane >= KEYED || (lane as i64).checked_rem(self.members) == Some(self.turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_never_changes() {
        assert_eq!(stable_hash(&["customer-1"]), 0x392_951e_4a29_9eb2);
    }

    #[test]
    fn similar_keys_spread_evenly() {
        let mut counts = [0; KEYED];
        (0..16_000).for_each(|n| counts[(stable_hash(&[&format!("customer-{n}")]) % 16) as usize] += 1);
        assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
    }

    #[test]
    fn each_keyed_lane_has_one_owner() {
        for members in 1..20 {
            for lane in 0..KEYED {
                assert_eq!((0..members).filter(|&turn| Standing { turn, members }.has(lane)).count(), 1);
            }
        }
    }
}
