//! The audit. It knows only what the producers committed and what the consumers wrote, and nothing of the bus.

use std::collections::{HashMap, HashSet};

/// One row that a consumer wrote: the producer, its number for the message, and the key.
pub(crate) type Effect = (i64, i64, Option<String>);

#[derive(Debug, Default, Eq, PartialEq)]
pub(crate) struct Audit {
    pub(crate) lost: usize,
    pub(crate) doubled: usize,
    pub(crate) out_of_order: usize,
    /// Effects of messages whose transaction never committed.
    pub(crate) uncommitted: usize,
}

/// Producer `p` committed the numbers from 1 to `produced[p]`. `effects` are in the order written.
pub(crate) fn audit(produced: &[i64], effects: &[Effect]) -> Audit {
    let committed = (0..).zip(produced).flat_map(|(producer, last)| (1..=*last).map(move |number| (producer, number)));
    let committed: HashSet<(i64, i64)> = committed.collect();
    let (mut audit, mut seen, mut latest) = (Audit::default(), HashSet::new(), HashMap::new());
    for (producer, number, key) in effects {
        if !committed.contains(&(*producer, *number)) {
            audit.uncommitted += 1;
        } else if !seen.insert((producer, number)) {
            audit.doubled += 1;
        } else if let Some(key) = key {
            let latest = latest.entry((producer, key)).or_insert(number);
            audit.out_of_order += usize::from(number < *latest);
            *latest = number.max(latest);
        }
    }
    Audit { lost: committed.len() - seen.len(), ..audit }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn audit_of(key: Option<&str>, numbers: &[i64]) -> Audit {
        audit(&[3], &numbers.iter().map(|number| (0, *number, key.map(str::to_owned))).collect::<Vec<_>>())
    }

    #[test]
    fn each_kind_of_wrong_effect_is_counted() {
        let clean = Audit::default;
        assert_eq!(audit_of(Some("k"), &[1, 2, 3]), clean());
        assert_eq!(audit_of(None, &[3, 1, 2]), clean());
        assert_eq!(audit_of(Some("k"), &[1, 3]), Audit { lost: 1, ..clean() });
        assert_eq!(audit_of(Some("k"), &[1, 2, 1, 3]), Audit { doubled: 1, ..clean() });
        assert_eq!(audit_of(Some("k"), &[3, 1, 2]), Audit { out_of_order: 2, ..clean() });
        assert_eq!(audit_of(Some("k"), &[1, -2, 2, 3, 4]), Audit { uncommitted: 2, ..clean() });
    }
}
