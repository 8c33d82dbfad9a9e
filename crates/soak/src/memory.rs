//! Whether a process's memory stays level.

/// With fewer samples, warming up cannot be told from a leak.
const FEWEST_SAMPLES: usize = 40;
const SLACK_KIB: u64 = 2048;

/// The highest sample in each quarter of a run, unless the run was too short to judge.
pub(crate) fn peaks(kib: &[u64]) -> Option<[u64; 4]> {
    let quarter = |index: usize| &kib[index * kib.len() / 4..(index + 1) * kib.len() / 4];
    let peak = |index| quarter(index).iter().copied().max().unwrap_or_default();
    (kib.len() >= FEWEST_SAMPLES).then(|| std::array::from_fn(peak))
}

/// The first quarter is for warming up.
pub(crate) fn is_level([_, warm, _, last]: [u64; 4]) -> bool {
    last <= warm + warm / 10 + SLACK_KIB
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(samples: u64, kib: fn(u64) -> u64) -> Option<bool> {
        peaks(&(0..samples).map(kib).collect::<Vec<_>>()).map(is_level)
    }

    #[test]
    fn a_leak_is_told_from_warming_up() {
        assert_eq!(judge(100, |round| 10_000 + 400 * round.min(30) + round % 7 * 100), Some(true));
        // 50 bytes for each of a round's 2,000 messages.
        assert_eq!(judge(100, |round| 15_000 + 98 * round), Some(false));
        assert_eq!(judge(3, |round| 1_000_000 * round), None);
    }
}
