//! A map for numbers that come in rising order and mostly leave in it, which a tree or a hash table makes costly.

use std::collections::VecDeque;

/// Holes are swept out once there are this many more of them than entries.
const SPARE_HOLES: usize = 64;

#[derive(Debug)]
pub(super) struct Ledger<T> {
    /// In rising order. A removed entry leaves a hole until those before it have gone.
    slots: VecDeque<(i64, Option<T>)>,
    len: usize,
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<T> Ledger<T> {
    /// `number` must be above all earlier ones.
    pub(super) fn push(&mut self, number: i64, value: T) {
        self.slots.push_back((number, Some(value)));
        self.len += 1;
    }

    pub(super) fn get_mut(&mut self, number: i64) -> Option<&mut T> {
        self.slot(number)?.as_mut()
    }

    pub(super) fn remove(&mut self, number: i64) -> Option<T> {
        let value = self.slot(number)?.take()?;
        self.len -= 1;
        while self.slots.pop_front_if(|(_, value)| value.is_none()).is_some() {}
        if self.slots.len() > 2 * self.len + SPARE_HOLES {
            self.slots.retain(|(_, value)| value.is_some());
        }
        Some(value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (i64, &T)> {
        self.slots.iter().filter_map(|(number, value)| Some((*number, value.as_ref()?)))
    }

    fn slot(&mut self, number: i64) -> Option<&mut Option<T>> {
        // The newest numbers are usually consecutive, so the distance from the last gives the place.
        let behind = usize::try_from(self.slots.back()?.0.checked_sub(number)?).ok()?;
        let guess = (self.slots.len() - 1).checked_sub(behind).filter(|index| self.slots[*index].0 == number);
        let index = guess.or_else(|| self.slots.binary_search_by_key(&number, |(number, _)| *number).ok())?;
        Some(&mut self.slots[index].1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_tree_and_stays_as_small() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut ledger, mut tree, mut last) = (Ledger::default(), BTreeMap::new(), 0);
        for step in 0..20_000 {
            if random.u8(..3) == 0 {
                last += if random.u8(..10) == 0 { 5 } else { 1 };
                ledger.push(last, step);
                tree.insert(last, step);
            }
            let number = last + 2 - random.i64(0..12);
            assert_eq!(ledger.get_mut(number), tree.get_mut(&number));
            assert_eq!(ledger.remove(number), tree.remove(&number));
            assert!(ledger.slots.len() <= 2 * tree.len() + SPARE_HOLES);
        }
        assert!(!tree.is_empty() && ledger.iter().eq(tree.iter().map(|(number, step)| (*number, step))));
    }
}
