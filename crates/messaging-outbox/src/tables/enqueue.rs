//! What runs in the application's transaction when it publishes or cancels.

use std::time::Duration;

use messaging_core::{Destination, Envelope, Error, ErrorKind, Result, segment};
use messaging_ports::{Due, ScheduleToken};

use super::{Tables, micros};
use crate::database::Arg::{Bytes, Int, Text};
use crate::error::failed;
use crate::hash::{LineId, mark};
use crate::session::Session;

pub(super) const INSERT: &str =
    "INSERT INTO {p}outbox (created, line, messages, bytes, destination, body) VALUES ({now}, ?, ?, ?, ?, ?)";
const ROW_MESSAGES: usize = 2000;
const ROW_BYTES: usize = 1 << 20;
/// SQLite's clock is rounded down to this.
const CLOCK_STEP: Duration = Duration::from_millis(1);

impl Tables {
    /// Refuses what would not fit in a statement, since the server answers that by closing the connection.
    pub(crate) fn check_size(&self, to: &Destination, envelope: &Envelope) -> Result<()> {
        let (size, largest) = (envelope.size(), self.largest_body);
        if size <= largest {
            return Ok(());
        }
        let advice = format!(
            "a message of {size} bytes for {to} is over the {largest} that the database takes; \
             make it smaller, or raise max_allowed_packet"
        );
        Err(Error::new(ErrorKind::TooLarge, advice))
    }

    /// How many of the leading envelopes go in one row.
    pub(crate) fn row_length(&self, envelopes: &[&Envelope]) -> usize {
        let mut room = ROW_BYTES.min(self.largest_body);
        let fits = |envelope: &&&Envelope| room.checked_sub(envelope.size()).map(|left| room = left).is_some();
        envelopes.iter().take(ROW_MESSAGES).take_while(fits).count().max(1)
    }

    pub(crate) async fn insert(&self, session: &mut dyn Session, to: &Destination, row: &[&Envelope]) -> Result<()> {
        let (destination, body) = (to.to_string(), pack(row));
        let (line, messages, bytes) = (LineId::of(to).0, row.len() as i64, body.len() as i64);
        let inserted = session
            .change(self.insert.clone(), &[Int(line), Int(messages), Int(bytes), Text(&destination), Bytes(&body)]);
        inserted.await.map(drop).map_err(|error| failed(&format!("store a message for {to}"), error))
    }

    pub(crate) async fn schedule(
        &self,
        session: &mut dyn Session,
        to: &Destination,
        envelope: &Envelope,
        due: Due,
    ) -> Result<()> {
        let (from, time) = match due {
            Due::After(delay) => ("{now} + ", micros(delay.saturating_add(CLOCK_STEP))),
            Due::At(time) => ("", time.as_microsecond() + 1),
        };
        let insert = self.repeated(&format!(
            "INSERT INTO {{p}}outbox_scheduled (due, line, bytes, token, destination, body) \
             VALUES ({from}?, ?, ?, ?, ?, ?)"
        ));
        let (destination, body) = (to.to_string(), pack(&[envelope]));
        let token = mark("", envelope.source(), envelope.id());
        let (line, bytes) = (LineId::of(to).0, body.len() as i64);
        let arguments = [Int(time), Int(line), Int(bytes), Bytes(&token), Text(&destination), Bytes(&body)];
        let inserted = session.change(insert, &arguments).await;
        inserted.map(drop).map_err(|error| failed(&format!("schedule a message for {to}"), error))
    }

    pub(crate) async fn cancel(&self, session: &mut dyn Session, token: &ScheduleToken) -> Result<bool> {
        let delete = self.once(&format!("{} WHERE token = ?", self.delete_from("outbox_scheduled", "by_token")));
        let deleted = session.change(delete, &[Bytes(&mark("", token.source(), token.id()))]).await;
        deleted.map(|rows| rows > 0).map_err(|error| failed("cancel a scheduled message", error))
    }
}

pub(crate) fn pack(envelopes: &[&Envelope]) -> Vec<u8> {
    let mut body = Vec::with_capacity(envelopes.iter().map(|envelope| envelope.size()).sum::<usize>() + 16);
    segment::pack(envelopes.iter().copied(), &mut body);
    body
}
