//! Choosing rows within a budget. PostgreSQL's routine `claim` follows the same rules.

use messaging_core::Bytes;

use crate::lanes::{LANES, Standing};
use crate::store::Value::{self, Int};
use crate::store::{Claim, Claimed, ROWS_PER_CLAIM, Result, Session, Span};

/// Rows are read a few at a time, since one row may be a whole share.
const FIRST_PAGE: usize = 8;

/// Shares the budget among the lanes that have work, least loaded first. The rows come without their bodies.
pub(super) async fn claim(session: &mut Session<'_>, claim: &Claim) -> Result<Option<Claimed>> {
    let me = Int(claim.member.id);
    let enter = "UPDATE {p}consumers SET seen = {now}, active = 1, token = $2 WHERE id = $1 AND token < $2";
    session.query(enter, &[me, Int(claim.token)]).await?;
    let survey = "SELECT s.turn, s.members, h.lane, h.segment FROM {p}standings s \
                  LEFT JOIN {p}heads h ON h.consumer = $1 AND h.segment IS NOT NULL WHERE s.id = $1";
    let heads = session.query(survey, &[me]).await?;
    let Some(first) = heads.first() else { return Ok(None) };
    let standing = Standing { turn: first.int(0)?, members: first.int(1)? };
    let mut ready = Vec::new();
    for head in &heads {
        let (Some(segment), lane) = (head.maybe_int(3)?, head.count(2)?.min(LANES - 1)) else { continue };
        if standing.has(lane) && claim.loads[lane] >= 0 {
            ready.push((claim.loads[lane], segment, lane));
        }
    }
    ready.sort_unstable();

    let mut purse = Purse { messages: claim.budget.messages.min(1 << 30), bytes: claim.budget.bytes, rows: 0 };
    let mut claimed = Claimed { standing, more: false, rows: Vec::new() };
    for (served, &(.., lane)) in ready.iter().enumerate() {
        let share = purse.messages.div_ceil(ready.len() - served);
        claimed.more |= share == 0 || take_lane(session, claim, lane, share, &mut purse, &mut claimed.rows).await?;
    }
    if !claimed.rows.is_empty() {
        let rows =
            claimed.rows.iter().map(|(span, _)| [span.segment, span.place as i64, span.messages as i64, span.token]);
        let take = "UPDATE {p}deliveries AS d SET holder = $1, messages = c.value ->> 2, token = c.value ->> 3 \
                    FROM json_each($3) c WHERE d.segment = c.value ->> 0 AND d.queue = $2 AND d.place = c.value ->> 1";
        let rows = format!("{:?}", rows.collect::<Vec<_>>());
        session.query(take, &[me, Int(claim.member.queue), Value::Text(&rows)]).await?;
    }
    Ok(Some(claimed))
}

/// Says whether it left anything.
async fn take_lane(
    session: &mut Session<'_>,
    claim: &Claim,
    lane: usize,
    share: usize,
    purse: &mut Purse,
    rows: &mut Vec<(Span, Bytes)>,
) -> Result<bool> {
    let read = "SELECT segment, place, messages, lane, weight, largest, stored, failures, crashes, solo_crashes, token \
                FROM {p}deliveries WHERE queue = $1 AND lane = $2 AND holder = 0 AND due <= {now} \
                ORDER BY due, segment, place LIMIT $3 OFFSET $4";
    let queue = Int(claim.member.queue);
    let (mut taken, mut seen) = (0, 0);
    loop {
        let limit = FIRST_PAGE.max(seen);
        let page = session.query(read, &[queue, Value::count(lane), Value::count(limit), Value::count(seen)]).await?;
        for row in &page {
            let whole = Span::read(row, 0)?;
            let part = purse.take(&whole, share, taken);
            taken += part;
            if part > 0 {
                rows.push((Span { messages: part, token: claim.token + purse.rows, ..whole }, Bytes::new()));
            }
            if part == whole.messages {
                continue;
            }
            if part > 0 {
                let split = "INSERT INTO {p}deliveries SELECT segment, queue, place + $4, messages - $4, lane, weight, \
                                 largest, stored, due, 0, 0, failures, crashes, solo_crashes \
                             FROM {p}deliveries WHERE segment = $1 AND queue = $2 AND place = $3";
                session
                    .query(split, &[Int(whole.segment), queue, Value::count(whole.place), Value::count(part)])
                    .await?;
            }
            return Ok(true);
        }
        if page.len() < limit {
            return Ok(false);
        }
        seen += limit;
    }
}

/// What is left of a budget, and how many rows it has paid for.
struct Purse {
    messages: usize,
    bytes: usize,
    rows: i64,
}

impl Purse {
    /// How many of a row's messages to take, when `taken` of its lane's `share` are. Only a lane's first row is cut,
    /// and a row costs its whole segment's bytes where it can, because that is what is read.
    fn take(&mut self, row: &Span, share: usize, taken: usize) -> usize {
        let affordable = row.weight <= self.bytes;
        let part = match affordable {
            _ if self.rows == ROWS_PER_CLAIM => 0,
            true if taken + row.messages <= share => row.messages,
            _ if taken > 0 => 0,
            true if row.messages <= self.messages.min(2 * share) => row.messages,
            true => share,
            false => row.messages.min(share).min(self.bytes / row.largest.max(1)).max((self.rows == 0).into()),
        };
        if part > 0 {
            self.rows += 1;
            self.messages -= part;
            self.bytes = self.bytes.saturating_sub(if affordable { row.weight } else { part * row.largest });
        }
        part
    }
}
