use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use messaging_core::{Bytes, Envelope, ErrorKind, Timestamp, Topic, segment};
use messaging_ports::{Fault, Replay, ReplayStream, async_trait};

use crate::SqlTransport;
use crate::hub::Hub;
use crate::pack::runs;
use crate::store::Value::{Int, Ints, Text};
use crate::store::{Mode, Result};
use crate::tables::retention::topic_after;

const PAGE_ROWS: usize = 2000;
const PAGE_BYTES: usize = 4 << 20;

#[async_trait]
impl Replay for SqlTransport {
    async fn read(&self, topic: &Topic, since: Timestamp) -> Result<ReplayStream> {
        let hub = self.running()?.hub.clone();
        let mut session = hub.store.session(Mode::Lookup).await?;
        let newest = session.int("SELECT max(id) FROM {p}segments", &[]).await?.unwrap_or(0);
        session.commit().await?;
        drop(session);
        let reader = Reader { hub, topic: topic.clone(), since: since.as_microsecond(), after: 0, newest };
        let pages = stream::try_unfold(reader, |mut reader| async {
            Ok::<_, Fault>(reader.next_page().await?.map(|page| (stream::iter(page).flat_map(envelopes), reader)))
        });
        Ok(pages.try_flatten().boxed())
    }
}

/// A key's later message is stored after its earlier one has committed, so paging by id keeps each key's order.
struct Reader {
    hub: Arc<Hub>,
    topic: Topic,
    since: i64,
    after: i64,
    newest: i64,
}

impl Reader {
    async fn next_page(&mut self) -> Result<Option<Vec<(i64, Bytes)>>> {
        let mut session = self.hub.store.session(Mode::Lookup).await?;
        let list = format!("SELECT id, stored, weight FROM {{p}}segments {} LIMIT $3", topic_after(session.dialect()));
        let mut listed = Vec::new();
        for row in session.query(&list, &[Text(self.topic.as_str()), Int(self.after), Int(PAGE_ROWS as i64)]).await? {
            let wanted = row.int(1)? >= self.since;
            listed.push((row.int(0)?, wanted.then_some(row.count(2)?)));
        }
        listed.retain(|(id, _)| *id <= self.newest);
        let page = runs(&listed, PAGE_ROWS, PAGE_BYTES, |(_, weight)| weight.unwrap_or(0)).next().unwrap_or_default();
        let ids: Vec<_> = page.iter().filter_map(|(id, weight)| weight.map(|_| *id)).collect();
        let rows =
            session.query("SELECT id, body FROM {p}segments WHERE id = ANY($1) ORDER BY id", &[Ints(&ids)]).await?;
        session.commit().await?;
        let Some((last, _)) = page.last() else { return Ok(None) };
        self.after = *last;
        rows.iter().map(|row| Ok((row.int(0)?, row.blob(1)?))).collect::<Result<_>>().map(Some)
    }
}

/// A damaged segment is one fault, after which the stream goes on.
fn envelopes((id, body): (i64, Bytes)) -> impl futures::Stream<Item = Result<Envelope>> {
    let (envelopes, damage) = match segment::unpack(body) {
        Ok(envelopes) => (envelopes, None),
        Err(error) => {
            (Vec::new(), Some(Fault::permanent(ErrorKind::Storage, format!("segment {id} is damaged: {error}"))))
        }
    };
    stream::iter(envelopes.into_iter().map(Ok).chain(damage.map(Err)))
}
