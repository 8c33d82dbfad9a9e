//! A topic's history.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use messaging_core::{Envelope, Timestamp, Topic};
use messaging_ports::{Body, Fault, ReplayStream};
use rdkafka::Offset;

use crate::background::blocking;
use crate::cluster::Cluster;
use crate::faults::permanent;
use crate::reader::{Reader, Scan, places};
use crate::wire::Decoder;

const PAGE_MESSAGES: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

pub(crate) async fn read(cluster: Arc<Cluster>, topic: Topic, since: Timestamp) -> Result<ReplayStream, Fault> {
    let Some(partitions) = cluster.look_up(topic.as_str()).await? else { return Ok(stream::empty().boxed()) };
    let since = since.as_millisecond().max(0);
    let decoder = cluster.wire.decoder(topic.as_str(), None).map_err(permanent)?;
    let history = blocking(move || {
        let reader = Reader::new(&cluster.clients)?;
        let ranges = reader.ranges(&places(topic.as_str(), partitions), Offset::Offset(since))?;
        let scan = reader.scan(topic.as_str(), (0..).zip(ranges))?;
        Ok(History { cluster, topic, since, decoder, reader, scan })
    });
    let pages = stream::try_unfold(history.await?, |mut history| {
        blocking(move || Ok(Some(history.page()?).filter(|page| !page.is_empty()).map(|page| (page, history))))
    });
    Ok(pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten().boxed())
}

struct History {
    cluster: Arc<Cluster>,
    topic: Topic,
    since: i64,
    decoder: Decoder,
    reader: Reader,
    scan: Scan,
}

impl History {
    fn page(&mut self) -> Result<Vec<Envelope>, Fault> {
        self.cluster.check()?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < PAGE_MESSAGES && bytes < PAGE_BYTES {
            let Some(record) = self.reader.next(&mut self.scan)? else { break };
            // Producers' clocks differ, so an older record may follow a newer one.
            if record.timestamp.is_some_and(|timestamp| timestamp < self.since) {
                continue;
            }
            match self.decoder.decode(&record) {
                Body::Envelope(envelope) => {
                    bytes += record.size();
                    page.push(envelope);
                }
                Body::Unreadable(_) => {
                    let (partition, offset) = (record.partition, record.offset);
                    tracing::warn!(topic = %self.topic, partition, offset, "replay leaves out a record that is no CloudEvent");
                }
            }
        }
        Ok(page)
    }
}
