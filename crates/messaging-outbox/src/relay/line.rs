//! One topic's part of a round: which calls to make, and what each receipt means. It does no I/O.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use messaging_core::{Destination, Envelope, Error, ErrorKind, scrub};
use messaging_ports::{Fault, FaultKind, Outgoing, Receipt};

use super::store::Refusal;
use crate::OutboxOptions;
use crate::hash::{Lane, LineId};

/// Where a message is stored: its row's position in the round, and its own in the row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) row: usize,
    pub(super) index: usize,
}

/// What becomes of a message.
#[derive(Debug)]
pub(super) enum Fate {
    Sent,
    /// It stays where it is, with no attempt spent.
    Stays,
    /// It waits behind an earlier message of its key, with no attempt spent.
    Follows,
    Retries(Refusal),
    Dies(Refusal),
}

#[derive(Debug)]
enum Answer {
    NotSent,
    Accepted,
    /// The attempts that it has had, counting this one.
    Refused(u32, Box<Error>),
    InDoubt,
}

/// Neighbours that can go in one call.
struct Run {
    to: Destination,
    attempts: u32,
    messages: Range<usize>,
}

/// The messages of one topic, in order. Its calls are made one after another.
pub(super) struct Line {
    pub(super) id: LineId,
    messages: Vec<Outgoing>,
    places: Vec<Place>,
    answers: Vec<Answer>,
    runs: Vec<Run>,
    next_run: usize,
    /// The messages of the call in flight, if they are not the whole run.
    screened: Option<(Vec<usize>, Vec<Outgoing>)>,
    /// Lanes that had a held message before this round.
    held: HashSet<Lane>,
    refused: HashSet<Lane>,
    /// The fault that ended the calls, and is no fault of the messages.
    pub(super) outage: Option<Fault>,
}

impl Line {
    pub(super) fn new(id: LineId) -> Self {
        Self {
            id,
            messages: Vec::new(),
            places: Vec::new(),
            answers: Vec::new(),
            runs: Vec::new(),
            next_run: 0,
            screened: None,
            held: HashSet::new(),
            refused: HashSet::new(),
            outage: None,
        }
    }

    /// Adds the messages of one row. First tries share a call with their neighbours, and retries go alone.
    pub(super) fn extend(&mut self, to: Destination, attempts: u32, messages: impl Iterator<Item = (Place, Envelope)>) {
        let start = self.messages.len();
        for (place, envelope) in messages {
            self.messages.push(envelope.into());
            self.places.push(place);
            self.answers.push(Answer::NotSent);
        }
        let end = self.messages.len();
        match self.runs.last_mut() {
            Some(run) if run.to == to && run.attempts == 0 && attempts == 0 => run.messages.end = end,
            _ => self.runs.push(Run { to, attempts, messages: start..end }),
        }
    }

    fn lane(&self, message: usize) -> Option<Lane> {
        self.messages[message].envelope.key().map(|key| self.id.lane(key))
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = Lane> {
        (0..self.messages.len()).filter_map(|message| self.lane(message))
    }

    pub(super) fn hold_back(&mut self, lanes: &HashSet<Lane>) {
        self.held = self.lanes().filter(|lane| lanes.contains(lane)).collect();
    }

    /// The next call to make. Pass its receipts to [`answer`](Self::answer) before asking again.
    pub(super) fn next_call(&mut self, largest: usize) -> Option<(&Destination, &[Outgoing])> {
        loop {
            let all = self.runs.get(self.next_run).filter(|_| self.outage.is_none())?.messages.clone();
            let fit = self.messages[all.clone()].iter().all(|message| message.envelope.size() <= largest);
            self.screened = (!fit || !self.held.is_empty() || !self.refused.is_empty()).then(|| {
                let chosen: Vec<_> = all.clone().filter(|message| self.admit(*message, largest)).collect();
                let batch = chosen.iter().map(|message| self.messages[*message].clone()).collect();
                (chosen, batch)
            });
            if self.screened.as_ref().map_or(all.len(), |(chosen, _)| chosen.len()) > 0 {
                let batch = self.screened.as_ref().map_or(&self.messages[all], |(_, batch)| batch);
                return Some((&self.runs[self.next_run].to, batch));
            }
            self.next_run += 1;
        }
    }

    /// A transport refuses an oversized message alone, and would let the rest of its key pass. So that is done here.
    fn admit(&mut self, message: usize, largest: usize) -> bool {
        if self.lane(message).is_some_and(|lane| self.held.contains(&lane) || self.refused.contains(&lane)) {
            return false;
        }
        let size = self.messages[message].envelope.size();
        if size > largest {
            let why = format!("the message has {size} bytes, and the transport takes at most {largest}");
            self.refuse(message, Error::new(ErrorKind::TooLarge, why));
        }
        size <= largest
    }

    fn refuse(&mut self, message: usize, error: Error) {
        self.answers[message] = Answer::Refused(self.runs[self.next_run].attempts.saturating_add(1), Box::new(error));
        self.refused.extend(self.lane(message));
    }

    pub(super) fn answer(&mut self, mut receipts: Vec<Receipt>) {
        let asked = match self.screened.take() {
            Some((chosen, _)) => chosen,
            None => self.runs[self.next_run].messages.clone().collect(),
        };
        if receipts.len() != asked.len() {
            receipts = vec![Err(Fault::in_doubt("the transport gave the wrong number of receipts")); asked.len()];
        }
        for (message, receipt) in asked.into_iter().zip(receipts) {
            match receipt {
                Ok(()) => self.answers[message] = Answer::Accepted,
                Err(fault) if fault.is_permanent() && fault.error().kind() != ErrorKind::Stopped => {
                    self.refuse(message, fault.into());
                }
                Err(fault) => {
                    if fault.kind() == FaultKind::InDoubt {
                        self.answers[message] = Answer::InDoubt;
                    }
                    self.outage.get_or_insert(fault);
                }
            }
        }
        self.next_run += 1;
    }

    /// Gives each message its fate, in order.
    pub(super) fn judge(&self, options: &OutboxOptions, mut give: impl FnMut(Place, &Envelope, Fate)) {
        let mut last_stored = HashMap::new();
        if !self.refused.is_empty() {
            let stored = |message: &usize| matches!(self.answers[*message], Answer::Accepted | Answer::InDoubt);
            let lanes =
                (0..self.answers.len()).filter(stored).filter_map(|message| Some((self.lane(message)?, message)));
            last_stored.extend(lanes);
        }
        let (mut held, mut stuck) = (self.held.clone(), HashSet::new());
        for (message, answer) in self.answers.iter().enumerate() {
            let lane = if matches!(answer, Answer::Accepted) { None } else { self.lane(message) };
            let among = |lanes: &HashSet<Lane>| lane.is_some_and(|lane| lanes.contains(&lane));
            let overtaken = lane.and_then(|lane| last_stored.get(&lane)).is_some_and(|last| *last > message);
            let fate = match answer {
                Answer::Accepted => Fate::Sent,
                // Another try would put it behind the one that has passed it.
                Answer::Refused(attempts, error) if overtaken => {
                    let error = scrub(&format!("not retried, as a later message of its key was sent: {error}"));
                    Fate::Dies(Refusal { attempts: *attempts, error, retry_in: None })
                }
                _ if among(&stuck) => Fate::Stays,
                _ if among(&held) => Fate::Follows,
                Answer::Refused(attempts, error) => {
                    let (attempts, retry_in) = (*attempts, options.delay_after(*attempts));
                    let refusal = Refusal { attempts, error: scrub(&error.to_string()), retry_in };
                    if retry_in.is_some() { Fate::Retries(refusal) } else { Fate::Dies(refusal) }
                }
                Answer::NotSent | Answer::InDoubt => Fate::Stays,
            };
            match fate {
                Fate::Retries(_) => held.extend(lane),
                Fate::Stays => stuck.extend(lane),
                _ => {}
            }
            give(self.places[message], &self.messages[message].envelope, fate);
        }
    }
}
