use std::collections::BTreeSet;

/// The delivery tags of one channel that are not acknowledged.
#[derive(Debug, Default)]
pub(crate) struct Unacked {
    open: BTreeSet<u64>,
    highest: u64,
}

/// The frames that acknowledge some tags and no others.
#[derive(Debug, Eq, PartialEq)]
pub(crate) struct Acks {
    /// This one covers all below it.
    pub(crate) through: Option<u64>,
    pub(crate) singly: Vec<u64>,
}

impl Unacked {
    /// Tags count up from 1. Those that were skipped are open too, so nothing unseen is ever acknowledged.
    pub(crate) fn saw(&mut self, tag: u64) {
        self.open.extend(self.highest + 1..=tag);
        self.highest = self.highest.max(tag);
    }

    pub(crate) fn highest(&self) -> u64 {
        self.highest
    }

    pub(crate) fn len(&self) -> usize {
        self.open.len()
    }

    /// How many are open above `tag`.
    pub(crate) fn above(&self, tag: u64) -> usize {
        self.open.len() - self.open.range(..=tag).count()
    }

    pub(crate) fn acknowledge(&mut self, mut tags: Vec<u64>) -> Acks {
        tags.retain(|tag| self.open.remove(tag));
        let first_open = self.open.first().copied().unwrap_or(u64::MAX);
        let through = tags.iter().copied().filter(|tag| *tag < first_open).max();
        tags.retain(|tag| *tag > first_open);
        Acks { through, singly: tags }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_takes_one_frame_and_stops_at_an_unseen_tag() {
        let mut unacked = Unacked::default();
        [1, 2, 4].into_iter().for_each(|tag| unacked.saw(tag));
        assert_eq!(unacked.acknowledge(vec![4, 2, 1]), Acks { through: Some(2), singly: vec![4] });
    }

    #[test]
    fn the_broker_drops_exactly_what_was_acknowledged() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut unacked, mut at_broker) = (Unacked::default(), BTreeSet::new());
            for tag in 1..60 {
                unacked.saw(tag);
                at_broker.insert(tag);
                let (mut done, left): (Vec<u64>, Vec<u64>) = at_broker.iter().partition(|_| random.u8(..5) == 0);
                random.shuffle(&mut done);
                let Acks { through, singly } = unacked.acknowledge(done);
                // An unknown tag closes the channel.
                assert!(through.iter().chain(&singly).all(|tag| at_broker.remove(tag)), "seed {seed}");
                at_broker.retain(|tag| Some(*tag) > through);
                assert!(at_broker.iter().eq(&left), "seed {seed}");
                assert_eq!(unacked.above(0), left.len());
            }
        }
    }
}
