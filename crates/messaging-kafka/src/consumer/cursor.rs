//! The bookkeeping of one partition's offsets. It does no I/O.

use std::collections::VecDeque;

use messaging_ports::History;

use super::checkpoint::{Checkpoint, Mark, Run};
use super::ledger::Ledger;

/// Which messages of a partition are unfinished.
///
/// It remembers only those, so a stuck message costs one entry however many finish after it.
#[derive(Debug)]
pub(super) struct Cursor {
    /// Everything below this has been read, and is finished unless it is in `open`.
    next: i64,
    open: Ledger<Open>,
    /// What the last holder knew of the offsets from `next` on.
    inherited: VecDeque<Run>,
}

#[derive(Debug)]
struct Open {
    history: History,
    lent: bool,
}

/// What an offset turned out to be.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Reading {
    Open,
    /// The last holder finished it.
    Finished,
    /// The log has gone back, so this cursor describes other messages.
    Rewound,
}

impl Cursor {
    pub(super) fn resume(checkpoint: Checkpoint) -> Self {
        Self { next: checkpoint.offset, open: Ledger::default(), inherited: checkpoint.runs.into() }
    }

    /// Where reading goes on.
    pub(super) fn next(&self) -> i64 {
        self.next
    }

    /// Notes the next message of the log, which came with this history. Offsets may skip.
    pub(super) fn read(&mut self, offset: i64, carried: History) -> Reading {
        if offset < self.next {
            return Reading::Rewound;
        }
        self.next = offset.saturating_add(1);
        while self.inherited.pop_front_if(|run| run.end <= offset).is_some() {}
        let history = match self.inherited.front().map(|run| run.mark) {
            Some(Mark::Finished) => return Reading::Finished,
            Some(Mark::Open(history)) => history,
            None => carried,
        };
        self.open.push(offset, Open { history, lent: false });
        Reading::Open
    }

    pub(super) fn lend(&mut self, offset: i64) -> History {
        self.open.get_mut(offset).map_or_else(History::default, |open| {
            open.lent = true;
            open.history
        })
    }

    pub(super) fn record(&mut self, offset: i64, history: History) {
        if let Some(open) = self.open.get_mut(offset) {
            open.history = history;
        }
    }

    pub(super) fn take_back(&mut self, offset: i64) {
        if let Some(open) = self.open.get_mut(offset) {
            open.lent = false;
        }
    }

    pub(super) fn finish(&mut self, offset: i64) {
        self.open.remove(offset);
    }

    /// What the next holder should start from. It only sees a message as lent if this holder vanished with it, so such
    /// a message is written down with one more crash.
    pub(super) fn checkpoint(&self) -> Checkpoint {
        let mut checkpoint = Checkpoint::at(0);
        for (offset, &Open { history, lent }) in self.open.iter() {
            checkpoint.extend(offset, Mark::Finished);
            let crashes = history.crashes.saturating_add(lent.into());
            checkpoint.extend(offset.saturating_add(1), Mark::Open(History { crashes, ..history }));
        }
        checkpoint.extend(self.next, Mark::Finished);
        self.inherited.iter().for_each(|run| checkpoint.extend(run.end, run.mark));
        checkpoint
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Read,
        Finish(Index),
        Fail(Index),
        Commit,
        /// A new holder starts from the last commit, on a broker that may have dropped its metadata.
        Crash {
            keeps_metadata: bool,
        },
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            6 => Just(Step::Read),
            4 => any::<Index>().prop_map(Step::Finish),
            1 => any::<Index>().prop_map(Step::Fail),
            2 => Just(Step::Commit),
            1 => any::<bool>().prop_map(|keeps_metadata| Step::Crash { keeps_metadata }),
        ]
    }

    /// What is true of the log, kept in the plainest way.
    #[derive(Clone, Default)]
    struct Model {
        finished: BTreeSet<i64>,
        failures: BTreeMap<i64, u32>,
    }

    fn explore(log: &BTreeSet<i64>, steps: Vec<Step>) {
        let mut cursor = Cursor::resume(Checkpoint::at(0));
        let (mut model, mut out) = (Model::default(), Vec::new());
        let mut committed = (0, String::new(), Model::default());
        for step in steps {
            match step {
                Step::Read => {
                    let Some(&offset) = log.range(cursor.next()..).next() else { continue };
                    let expected = if model.finished.contains(&offset) { Reading::Finished } else { Reading::Open };
                    assert_eq!(cursor.read(offset, History::default()), expected);
                    if expected == Reading::Open {
                        assert_eq!(cursor.lend(offset).failures, model.failures.get(&offset).copied().unwrap_or(0));
                        out.push(offset);
                    }
                }
                Step::Finish(pick) if !out.is_empty() => {
                    let offset = out.swap_remove(pick.index(out.len()));
                    cursor.finish(offset);
                    model.finished.insert(offset);
                }
                Step::Fail(pick) if !out.is_empty() => {
                    let offset = *pick.get(&out);
                    let failures = model.failures.entry(offset).or_default();
                    *failures += 1;
                    cursor.record(offset, History { failures: *failures, ..History::default() });
                }
                Step::Finish(_) | Step::Fail(_) => {}
                Step::Commit => {
                    let checkpoint = cursor.checkpoint();
                    committed = (checkpoint.offset, checkpoint.metadata(), model.clone());
                }
                Step::Crash { keeps_metadata } => {
                    let (offset, metadata, known) = &mut committed;
                    if !keeps_metadata {
                        metadata.clear();
                        known.finished.retain(|finished| finished < offset);
                        known.failures.clear();
                    }
                    cursor = Cursor::resume(Checkpoint::parse(*offset, metadata));
                    (model, out) = (known.clone(), Vec::new());
                }
            }
            let offset = cursor.checkpoint().offset;
            assert!(log.range(..offset).all(|passed| model.finished.contains(passed)), "passed an unfinished message");
            assert!(offset >= out.iter().copied().min().unwrap_or(cursor.next()), "lags for no reason");
            assert_eq!(cursor.open.iter().count(), out.len());
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_commit_never_passes_an_unfinished_message(
            log in prop::collection::btree_set(0..80_i64, 0..60),
            steps in prop::collection::vec(step(), 0..300),
        ) {
            explore(&log, steps);
        }
    }

    #[test]
    fn a_stuck_message_costs_one_entry() {
        let mut cursor = Cursor::resume(Checkpoint::at(0));
        cursor.read(0, History::default());
        for offset in 1..100_000 {
            cursor.read(offset, History::default());
            cursor.finish(offset);
        }
        assert_eq!(
            (cursor.open.iter().count(), cursor.checkpoint().metadata().as_str()),
            (1, "messaging1 0 1:0.0.0 99999")
        );
    }

    #[test]
    fn only_messages_that_were_out_count_a_crash() {
        let mut first = Cursor::resume(Checkpoint::at(0));
        for offset in 0..2 {
            first.read(offset, History::default());
            first.lend(offset);
        }
        first.take_back(1);
        let mut second = Cursor::resume(first.checkpoint());
        let crashes = [0, 1, 2].map(|offset| {
            second.read(offset, History::default());
            second.lend(offset).crashes
        });
        assert_eq!(crashes, [1, 0, 0]);
    }

    #[test]
    fn a_log_that_goes_back_is_noticed() {
        assert_eq!(Cursor::resume(Checkpoint::at(5)).read(4, History::default()), Reading::Rewound);
    }
}
