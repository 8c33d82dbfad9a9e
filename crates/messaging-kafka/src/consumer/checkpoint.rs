//! What a consumer group commits for one partition.

use std::fmt::Write;

use messaging_ports::History;

use crate::copies::{read_history, write_history};

const FORMAT: &str = "messaging1";
/// Under the 4,096 bytes that a broker allows by default.
const MAX_METADATA_BYTES: usize = 3000;

/// The offset of the first unfinished message, and what is known of those from there on.
///
/// The runs travel as the offset's metadata. They only spare repeats and keep counts, so any tail of them may be lost.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) struct Checkpoint {
    pub offset: i64,
    pub runs: Vec<Run>,
}

/// Consecutive offsets in one state, from the end of the run before up to `end`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Run {
    pub end: i64,
    pub mark: Mark,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Mark {
    Finished,
    Open(History),
}

impl Checkpoint {
    pub(crate) fn at(offset: i64) -> Self {
        Self { offset, runs: Vec::new() }
    }

    /// Says that the offsets from the last run up to `end` are in this state.
    pub(crate) fn extend(&mut self, end: i64, mark: Mark) {
        match self.runs.last_mut() {
            Some(last) if end <= last.end => {}
            Some(last) if last.mark == mark => last.end = end,
            None if end <= self.offset => {}
            None if mark == Mark::Finished => self.offset = end,
            _ => self.runs.push(Run { end, mark }),
        }
    }

    /// How many offsets from here up to `end` are not known to be finished.
    pub(crate) fn unfinished_below(&self, end: i64) -> u64 {
        let finished = self.lengths().filter(|(_, run)| run.mark == Mark::Finished && run.end <= end);
        u64::try_from(end - self.offset - finished.map(|(length, _)| length).sum::<i64>()).unwrap_or(0)
    }

    pub(crate) fn tells_of_a_crash(&self) -> bool {
        self.runs.iter().any(|run| matches!(run.mark, Mark::Open(history) if history.crashes > 0))
    }

    /// The runs as text, such as `messaging1 70 1:2.0.0 40`: offset 70 has failed twice, and the next 40 are finished.
    pub(crate) fn metadata(&self) -> String {
        if self.runs.is_empty() {
            return String::new();
        }
        let mut text = format!("{FORMAT} {}", self.offset);
        for (length, run) in self.lengths() {
            let _ = match run.mark {
                Mark::Finished => write!(text, " {length}"),
                Mark::Open(past) => write!(text, " {length}:{}", write_history(past)),
            };
            if text.len() > MAX_METADATA_BYTES {
                break;
            }
        }
        text
    }

    /// Metadata that somebody else wrote, or that was written for another offset, says nothing.
    pub(crate) fn parse(offset: i64, metadata: &str) -> Self {
        Self { offset, runs: parse_runs(offset, metadata).unwrap_or_default() }
    }

    fn lengths(&self) -> impl Iterator<Item = (i64, &Run)> {
        let starts = std::iter::once(self.offset).chain(self.runs.iter().map(|run| run.end));
        starts.zip(&self.runs).map(|(start, run)| (run.end - start, run))
    }
}

fn parse_runs(offset: i64, metadata: &str) -> Option<Vec<Run>> {
    let mut words = metadata.split(' ');
    if words.next()? != FORMAT || words.next()?.parse() != Ok(offset) {
        return None;
    }
    let mut end = offset;
    let parse_run = |word: &str| {
        let (length, mark) = match word.split_once(':') {
            Some((length, counts)) => (length, Mark::Open(read_history(counts)?)),
            None => (word, Mark::Finished),
        };
        end = end.checked_add(length.parse().ok().filter(|length| *length > 0)?)?;
        Some(Run { end, mark })
    };
    words.map(parse_run).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_stable() {
        let checkpoint = Checkpoint::parse(70, "messaging1 70 1:2.0.0 40");
        let failed_twice = Mark::Open(History { failures: 2, ..History::default() });
        assert_eq!(checkpoint.runs, [Run { end: 71, mark: failed_twice }, Run { end: 111, mark: Mark::Finished }]);
        assert_eq!(checkpoint.metadata(), "messaging1 70 1:2.0.0 40");
        assert_eq!(checkpoint.unfinished_below(120), 10);
    }

    #[test]
    fn other_metadata_finishes_nothing() {
        let moved = "messaging1 71 1:0.0.0 40";
        let endless = "messaging1 70 9223372036854775807";
        for metadata in ["", "a host name", moved, endless, "messaging1 70 -4", "messaging1 70 1:0 4"] {
            assert_eq!(Checkpoint::parse(70, metadata), Checkpoint::at(70), "{metadata}");
        }
    }

    #[test]
    fn too_many_runs_lose_their_tail() {
        let mut checkpoint = Checkpoint::at(0);
        for end in 1..10_000 {
            checkpoint.extend(end, if end % 2 == 0 { Mark::Finished } else { Mark::Open(History::default()) });
        }
        let metadata = checkpoint.metadata();
        let kept = Checkpoint::parse(0, &metadata).runs;
        assert!(metadata.len() < 4096 && kept.len() > 100 && checkpoint.runs.starts_with(&kept));
    }
}
