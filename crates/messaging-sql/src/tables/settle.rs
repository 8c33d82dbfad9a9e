//! Writing verdicts. Held rows are deleted by token and what remains of them is inserted under new tokens, so writing
//! one settlement twice changes nothing, and losing one leaves the old rows, which only repeats messages.

use std::collections::HashSet;
use std::time::Duration;

use messaging_core::Envelope;
use messaging_db::Dialect;
use messaging_ports::{Body, DeadReason, History};

use super::append::{NO_HISTORY, insert_segments};
use crate::hub::Hub;
use crate::lanes::RETRY;
use crate::pack::{Packed, Segment, pack_one};
use crate::store::Value::{Blob, Int, Ints, Table, Text};
use crate::store::{Member, Mode, Result, Session, Span, micros};

/// Retries share a row if their delays differ by no more than this, nor by more than a sixteenth.
const MOST_SLACK: Duration = Duration::from_millis(100);

/// Each `parent` is the token of the row that something came from. It is written only if that row is found.
#[derive(Debug)]
pub(crate) struct Settlement {
    pub(crate) member: Member,
    /// The rows to delete.
    pub(crate) segments: Vec<i64>,
    pub(crate) tokens: Vec<i64>,
    pub(crate) remains: Vec<Remains>,
    pub(crate) retries: Vec<Retry>,
    pub(crate) dead: Vec<Dead>,
    /// Whether every verdict is an acknowledgement.
    pub(crate) only_acks: bool,
    /// Whether others may be waiting for what it frees: messages, or a lane.
    pub(crate) frees: bool,
}

/// Messages that are still out, or were given back.
#[derive(Debug)]
pub(crate) struct Remains {
    pub(crate) parent: i64,
    pub(crate) span: Span,
}

/// A message that moves to a new segment, so that its next attempt does not read all of its neighbours.
#[derive(Debug)]
pub(crate) struct Retry {
    pub(crate) parent: i64,
    pub(crate) body: Body,
    pub(crate) stored: i64,
    pub(crate) history: History,
    pub(crate) delay: Duration,
}

#[derive(Debug)]
pub(crate) struct Dead {
    pub(crate) parent: i64,
    pub(crate) body: Body,
    pub(crate) history: History,
    pub(crate) reason: DeadReason,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Settled {
    /// This many of the rows were found.
    Found(usize),
    ConsumerGone,
}

impl Settled {
    pub(crate) fn new(found: Option<i64>) -> Self {
        found.map_or(Self::ConsumerGone, |found| Self::Found(found as usize))
    }
}

impl Retry {
    /// Whether it can wait as long as `later`, in one row with it.
    fn can_wait_for(&self, later: &Self) -> bool {
        self.history == later.history
            && later.delay.checked_sub(self.delay).is_some_and(|slack| slack <= MOST_SLACK.min(self.delay / 16))
            && [self, later].iter().all(|retry| retry.body.envelope().is_some())
    }
}

impl Settlement {
    pub(crate) fn new(member: Member) -> Self {
        let (segments, tokens, remains, retries, dead) = Default::default();
        Self { member, segments, tokens, remains, retries, dead, only_acks: true, frees: false }
    }

    pub(crate) async fn write(&self, hub: &Hub, topic: &str) -> Result<Settled> {
        if self.only_acks && !self.frees {
            return hub.store.acknowledge_at_once(self).await;
        }
        // If a release were lost, later messages of its key could be claimed ahead of it.
        let mut session = hub.store.session(if self.frees { Mode::Durable } else { Mode::Lax }).await?;
        let settled = self.write_in(&mut session).await?;
        session.commit().await?;
        if self.frees {
            hub.announce(&mut session, topic).await;
        }
        Ok(settled)
    }

    async fn write_in(&self, session: &mut Session<'_>) -> Result<Settled> {
        let Member { id, queue } = self.member;
        let pin = match session.dialect() {
            Dialect::Postgres => "SELECT id FROM {p}consumers WHERE id = $1 FOR KEY SHARE",
            _ => "SELECT id FROM {p}consumers WHERE id = $1",
        };
        if session.int(pin, &[Int(id)]).await?.is_none() {
            return Ok(Settled::ConsumerGone);
        }
        let delete = "DELETE FROM {p}deliveries \
                      WHERE segment = ANY($1) AND queue = $2 AND holder = $3 AND token = ANY($4) RETURNING token";
        let found = session.ints(delete, &[Ints(&self.segments), Int(queue), Int(id), Ints(&self.tokens)]).await?;
        let found: HashSet<_> = found.into_iter().collect();

        let remains = self.remains.iter().filter(|remains| found.contains(&remains.parent));
        let mut rows: Vec<_> = remains.map(|remains| self.delivery(&remains.span, Duration::ZERO)).collect();
        rows.extend(self.move_retries(session, &found).await?);
        if !rows.is_empty() {
            let insert = format!(
                "INSERT INTO {{p}}deliveries (segment, queue, place, messages, lane, weight, largest, stored, \
                     holder, token, failures, crashes, solo_crashes, due) \
                 SELECT column1, column2, column3, column4, column5, column6, column7, column8, column9, column10, \
                     column11, column12, column13, CASE WHEN column14 = 0 THEN 0 ELSE {{now}} + column14 END \
                 FROM ({}) v",
                session.table(1, 14)
            );
            session.query(&insert, &[Table(rows.as_flattened(), 14)]).await?;
        }
        self.bury(session, &found).await?;
        Ok(Settled::Found(found.len()))
    }

    async fn move_retries(&self, session: &mut Session<'_>, found: &HashSet<i64>) -> Result<Vec<[i64; 14]>> {
        let mut retries: Vec<_> = self.retries.iter().filter(|retry| found.contains(&retry.parent)).collect();
        retries.sort_by_key(|retry| retry.delay);
        let (mut packed, mut fates, mut rest) = (Packed::default(), Vec::new(), &retries[..]);
        while let [first, others @ ..] = rest {
            let group;
            (group, rest) = rest.split_at(1 + others.iter().take_while(|other| first.can_wait_for(other)).count());
            match &first.body {
                Body::Envelope(_) => packed.add(group.iter().filter_map(|retry| retry.body.envelope())),
                Body::Unreadable(unreadable) => packed.add_unreadable(&unreadable.bytes),
            }
            let stored = group.iter().fold(first.stored, |oldest, retry| oldest.min(retry.stored));
            fates.resize(packed.segments.len(), (stored, first.history, group[group.len() - 1].delay));
        }
        let ids = insert_segments(session, NO_HISTORY, &packed).await?;
        let rows = ids.into_iter().zip(&packed.segments).zip(fates).map(|((segment, packed), fate)| {
            let (Segment { messages, weight, largest, .. }, (stored, history, delay)) = (packed, fate);
            let span = Span { segment, messages: *messages, weight: *weight, largest: *largest, ..Span::default() };
            self.delivery(&Span { lane: RETRY, stored, history, ..span }, delay)
        });
        Ok(rows.collect())
    }

    async fn bury(&self, session: &mut Session<'_>, found: &HashSet<i64>) -> Result<()> {
        let dead: Vec<_> = (self.dead.iter().filter(|dead| found.contains(&dead.parent)))
            .map(|dead| match &dead.body {
                Body::Envelope(envelope) => (dead, pack_one(envelope)),
                Body::Unreadable(unreadable) => (dead, unreadable.bytes.clone()),
            })
            .collect();
        let rows: Vec<_> = (dead.iter())
            .map(|(dead, bytes)| {
                let [failures, crashes, solo_crashes] = counts(dead.history).map(Int);
                let (cause, detail) = (Text(dead.reason.cause().as_str()), Text(dead.reason.detail()));
                let envelope = dead.body.envelope();
                let (id, ty) = (Text(envelope.map_or("", Envelope::id)), Text(envelope.map_or("", Envelope::ty)));
                [Int(self.member.queue), failures, crashes, solo_crashes, cause, detail, id, ty, Blob(bytes)]
            })
            .collect();
        let insert = "INSERT INTO {p}dead_letters \
                          (died, queue, failures, crashes, solo_crashes, cause, detail, message_id, message_type, body) \
                      SELECT {now}, v.* FROM ({rows}) v";
        session.insert(insert, &rows).await.map(drop)
    }

    fn delivery(&self, span: &Span, delay: Duration) -> [i64; 14] {
        let Span { segment, stored, token, .. } = *span;
        let [place, messages, lane, weight, largest] =
            [span.place, span.messages, span.lane, span.weight, span.largest].map(|count| count as i64);
        let (queue, holder, delay) = (self.member.queue, if token == 0 { 0 } else { self.member.id }, micros(delay));
        let [failures, crashes, solo] = counts(span.history);
        [segment, queue, place, messages, lane, weight, largest, stored, holder, token, failures, crashes, solo, delay]
    }
}

fn counts(history: History) -> [i64; 3] {
    [history.failures, history.crashes, history.solo_crashes].map(i64::from)
}
