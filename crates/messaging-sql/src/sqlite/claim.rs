//! Choosing rows within a budget. PostgreSQL's routine `claim` follows the same rules.

use messaging_core::Bytes;

use super::SqliteStore;
use crate::lanes::Standing;
use crate::store::Value::{self, Int, Ints, Table};
use crate::store::{Claim, Claimed, Mode, ROWS_PER_CLAIM, Result, Session, Span, Store};

/// Rows are read a few at a time, since one row may be a whole share.
const FIRST_PAGE: usize = 24;
/// More bytes than this are read on another connection, so that this process can write meanwhile.
const FEW_BYTES: usize = 64 << 10;

/// A page of a lane's free rows, as one text: for each its due time, and then its [`Span`].
macro_rules! page {
    ($lane:literal, $window:literal) => {
        concat!(
            "SELECT group_concat(printf('%d %d %d %d %d %d %d %d %d %d %d 0', due, segment, place, messages, lane, ",
            "weight, largest, stored, failures, crashes, solo_crashes), ' ') FROM (SELECT * FROM {p}deliveries d ",
            "WHERE d.queue = $1 AND d.holder = 0 AND d.due <= {now} AND d.lane = ",
            $lane,
            " ORDER BY d.due, d.segment, d.place LIMIT ",
            $window,
            ")"
        )
    };
}

/// The consumer's standing, and the first page of each lane that it may take from.
const SURVEY: &str = concat!(
    "UPDATE {p}consumers SET seen = {now}, active = 1, token = $3 WHERE id = $2 AND token < $3; ",
    "SELECT s.turn, s.members, coalesce((SELECT group_concat((",
    page!("h.lane", "$4"),
    "), ' ') FROM {p}heads h WHERE h.consumer = $2 AND h.segment IS NOT NULL ",
    "AND (h.lane >= 16 OR h.lane % s.members = s.turn)), '') FROM {p}standings s WHERE s.id = $2"
);
const NEXT_PAGE: &str = concat!("SELECT coalesce((", page!("$2", "$3 OFFSET $3"), "), '')");

/// Divides the rows that are taken in part, and marks what is taken. `$3` has a segment, place, count and token for each.
const TAKE: &str = "
INSERT INTO {p}deliveries
SELECT segment, queue, place + (c.value ->> 2), messages - (c.value ->> 2), lane, weight, largest, stored, due, 0, 0,
    failures, crashes, solo_crashes
FROM json_each($3) c CROSS JOIN {p}deliveries
WHERE segment = c.value ->> 0 AND queue = $1 AND place = c.value ->> 1 AND messages - (c.value ->> 2) > 0;
UPDATE {p}deliveries AS d SET holder = $2, messages = c.value ->> 2, token = c.value ->> 3
FROM json_each($3) c WHERE d.segment = c.value ->> 0 AND d.queue = $1 AND d.place = c.value ->> 1;
COMMIT;
SELECT id, body FROM {p}segments WHERE id = ANY($4)";

/// Shares the budget among the lanes that have work, least loaded first.
pub(super) async fn claim(store: &SqliteStore, claim: &Claim) -> Result<Option<Claimed>> {
    let mut session = store.session(Mode::Lax).await?;
    let (queue, me) = (Int(claim.member.queue), Int(claim.member.id));
    let surveyed = session.query(SURVEY, &[queue, me, Int(claim.token), Value::count(FIRST_PAGE)]).await?;
    let Some(survey) = surveyed.first() else { return session.commit().await.map(|()| None) };
    let free = spans(survey.text(2)?);
    let mut ready: Vec<_> = free.chunk_by(|a, b| a.lane == b.lane).collect();
    ready.retain(|page| claim.loads[page[0].lane] >= 0);
    ready.sort_by_key(|page| (claim.loads[page[0].lane], page[0].segment));

    let mut purse = Purse { messages: claim.budget.messages.min(1 << 30), bytes: claim.budget.bytes, rows: 0 };
    let standing = Standing { turn: survey.int(0)?, members: survey.int(1)? };
    let mut claimed = Claimed { standing, more: false, rows: Vec::new() };
    for (served, page) in ready.iter().enumerate() {
        let share = purse.messages.div_ceil(ready.len() - served);
        claimed.more |=
            share == 0 || take_lane(&mut session, claim, page, share, &mut purse, &mut claimed.rows).await?;
    }
    if claimed.rows.is_empty() {
        return session.commit().await.map(|()| Some(claimed));
    }

    let taken = || claimed.rows.iter().map(|(span, _)| span);
    let parts: Vec<_> =
        taken().flat_map(|span| [span.segment, span.place as i64, span.messages as i64, span.token]).collect();
    let segments: Vec<_> = taken().map(|span| span.segment).collect();
    let few = taken().fold(0_usize, |bytes, span| bytes.saturating_add(span.weight)) <= FEW_BYTES;
    let mut bodies =
        session.finish(TAKE, &[queue, me, Table(&parts, 4), Ints(if few { &segments } else { &[] })]).await?;
    drop(session);
    if !few {
        let read = "SELECT id, body FROM {p}segments WHERE id = ANY($1)";
        bodies = store.session(Mode::Read).await?.query(read, &[Ints(&segments)]).await?;
    }
    claimed.add_bodies(bodies).map(|()| Some(claimed))
}

/// Reads pages, and puts each lane's rows in the order in which they are to be taken.
fn spans(pages: &str) -> Vec<Span> {
    let numbers: Vec<i64> = pages.split(' ').filter_map(|number| number.parse().ok()).collect();
    let mut rows: Vec<_> =
        numbers.as_chunks::<12>().0.iter().map(|&[due, fields @ ..]| (due, Span::new(fields))).collect();
    rows.sort_by_key(|(due, span)| (span.lane, *due, span.segment, span.place));
    rows.into_iter().map(|(_, span)| span).collect()
}

/// Says whether it left anything.
async fn take_lane(
    session: &mut Session<'_>,
    claim: &Claim,
    first_page: &[Span],
    share: usize,
    purse: &mut Purse,
    rows: &mut Vec<(Span, Bytes)>,
) -> Result<bool> {
    let (mut page, mut taken, mut asked) = (first_page.to_vec(), 0, FIRST_PAGE);
    let mut seen = 0;
    loop {
        for whole in &page {
            let part = purse.take(whole, share, taken);
            taken += part;
            if part > 0 {
                rows.push((Span { messages: part, token: claim.token + purse.rows, ..*whole }, Bytes::new()));
            }
            if part < whole.messages {
                return Ok(true);
            }
        }
        if page.len() < asked {
            return Ok(false);
        }
        seen += asked;
        asked = seen;
        let values = [Int(claim.member.queue), Value::count(first_page[0].lane), Value::count(seen)];
        page = session.query(NEXT_PAGE, &values).await?.first().map_or(Ok(""), |row| row.text(0)).map(spans)?;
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
