//! One batch, from the rows that were read to the changes to write. It does no I/O.

use std::collections::{BTreeSet, HashMap};

use messaging_core::{Destination, Envelope, Result, scrub, segment};
use messaging_ports::Fault;

use super::Relayed;
use super::line::{Fate, Line, Place};
use super::store::{Changes, Origin, Partial, Refusal, Split, StoredRow};
use crate::OutboxOptions;
use crate::hash::{Lane, LineId};
use crate::tables::enqueue::pack;

pub(super) struct Round {
    rows: Vec<Progress>,
    pub(super) lines: Vec<Line>,
    changes: Changes,
}

struct Progress {
    row: StoredRow,
    /// How many of its messages were open at the start.
    open: usize,
    left: usize,
}

/// How a round went.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    pub(super) changes: Changes,
    pub(super) relayed: Relayed,
    /// Each line that took part, and the outage that it met.
    pub(super) lines: Vec<(LineId, Option<Fault>)>,
    /// Whether the transport accepted everything.
    pub(super) clean: bool,
}

impl Round {
    /// `seen` is shown the first message of each row.
    pub(super) fn new(rows: Vec<StoredRow>, mut seen: impl FnMut(&Envelope)) -> Self {
        let mut round = Self { rows: Vec::with_capacity(rows.len()), lines: Vec::new(), changes: Changes::default() };
        let mut positions = HashMap::new();
        for row in rows {
            let (attempts, resolved) = match &row.origin {
                Origin::Fresh { resolved } => (0, resolved.as_slice()),
                Origin::Held { attempts, .. } => (*attempts, [].as_slice()),
            };
            let mut open = 0;
            match decode(&row) {
                Ok((to, envelopes)) => {
                    envelopes.first().map(&mut seen);
                    let position = *positions.entry(row.line).or_insert_with(|| {
                        round.lines.push(Line::new(row.line));
                        round.lines.len() - 1
                    });
                    let messages = envelopes.into_iter().enumerate().filter(|(index, _)| !is_set(resolved, *index));
                    let placed = messages.map(|(index, envelope)| (Place { row: round.rows.len(), index }, envelope));
                    round.lines[position].extend(to, attempts, placed.inspect(|_| open += 1));
                }
                Err(error) => {
                    let error = scrub(&format!("the row does not decode: {error}"));
                    let refusal = Refusal { attempts, error, retry_in: None };
                    round.changes.dead.push(Split { body: row.body.clone(), ..split(&row, None, refusal) });
                }
            }
            round.rows.push(Progress { row, open, left: open });
        }
        round
    }

    pub(super) fn lanes(&self) -> Vec<Lane> {
        self.lines.iter().flat_map(Line::lanes).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(super) fn finish(self, options: &OutboxOptions) -> Outcome {
        let Self { mut rows, lines, mut changes } = self;
        let mut relayed = Relayed::default();
        for line in &lines {
            line.judge(options, |place, envelope, fate| {
                relayed.sent += u64::from(matches!(fate, Fate::Sent));
                relayed.refused += u64::from(matches!(fate, Fate::Retries(_)));
                rows[place.row].apply(place.index, envelope, fate, &mut changes);
            });
        }
        relayed.dead = changes.dead.len() as u64;
        let count = rows.len();
        for Progress { row, open, left } in rows {
            match row.origin {
                Origin::Fresh { .. } if left == 0 => changes.finished.push(row.id),
                Origin::Fresh { resolved } if left < open => {
                    changes.partial.push(Partial { id: row.id, resolved, left })
                }
                Origin::Held { lane, .. } if left == 0 => {
                    changes.unhold.push(row.id);
                    changes.lanes.extend(lane);
                }
                _ => {}
            }
        }
        changes.lanes.sort_unstable();
        changes.lanes.dedup();
        let clean = changes.only_finishes() && changes.finished.len() == count;
        Outcome { changes, relayed, lines: lines.into_iter().map(|line| (line.id, line.outage)).collect(), clean }
    }
}

impl Progress {
    fn apply(&mut self, index: usize, envelope: &Envelope, fate: Fate, changes: &mut Changes) {
        let is_held = matches!(self.row.origin, Origin::Held { .. });
        let mut hold = |refusal| {
            let split = split(&self.row, Some(envelope), refusal);
            changes.lanes.extend(split.lane);
            changes.hold.push(split);
        };
        match fate {
            Fate::Stays => return,
            Fate::Follows if is_held => return,
            Fate::Retries(refusal) if is_held => return changes.delay.push((self.row.id, refusal)),
            Fate::Follows => hold(Refusal::default()),
            Fate::Retries(refusal) => hold(refusal),
            Fate::Dies(refusal) => changes.dead.push(split(&self.row, Some(envelope), refusal)),
            Fate::Sent => {}
        }
        self.left -= 1;
        if let Origin::Fresh { resolved } = &mut self.row.origin {
            if resolved.len() <= index / 8 {
                resolved.resize(index / 8 + 1, 0);
            }
            resolved[index / 8] |= 1 << (index % 8);
        }
    }
}

fn is_set(bits: &[u8], index: usize) -> bool {
    bits.get(index / 8).is_some_and(|byte| byte & 1 << (index % 8) != 0)
}

fn decode(row: &StoredRow) -> Result<(Destination, Vec<Envelope>)> {
    Ok((row.destination.parse()?, segment::unpack(row.body.clone())?))
}

fn split(row: &StoredRow, envelope: Option<&Envelope>, refusal: Refusal) -> Split {
    Split {
        created: row.created,
        line: row.line,
        lane: envelope.and_then(Envelope::key).map(|key| row.line.lane(key)),
        destination: row.destination.clone(),
        body: envelope.map(|envelope| pack(&[envelope]).into()).unwrap_or_default(),
        refusal,
    }
}
