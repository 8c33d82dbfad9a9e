//! What an operator can see and do.

mod letters;
mod status;

use std::sync::Arc;

use messaging_core::{Subscriber, Topic};
use messaging_ports::{Admin, DeadFilter, DeadLetter, Fault, QueueStatus, async_trait};
use rdkafka::error::RDKafkaErrorCode as Code;

use self::letters::{Handle, Letters};
use crate::catalog::{self, Entry};
use crate::cluster::Cluster;
use crate::faults::{failed, failed_to, is_missing};
use crate::{KafkaTransport, copies};

const REMOVAL_PAGE: usize = 500;

#[async_trait]
impl Admin for KafkaTransport {
    async fn queues(&self) -> Result<Vec<QueueStatus>, Fault> {
        status::of_all(&self.cluster()?).await
    }

    async fn dead_letters(
        &self,
        filter: &DeadFilter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, Fault> {
        let (cluster, after) = (self.cluster()?, after.map(Handle::parse).transpose()?);
        let mut page = Vec::new();
        for entry in chosen_queues(&cluster, filter).await? {
            let Some(from) = after.as_ref().map_or(Some((0, 0)), |after| after.next_in(&entry.names)) else { continue };
            let Some(letters) = Letters::open(&cluster, entry, filter, from).await? else { continue };
            let (letters, found) = letters.page(limit - page.len()).await?;
            page.extend(found.into_iter().map(|(letter, _)| letter));
            if page.len() == limit || !letters.is_exhausted() {
                break;
            }
        }
        Ok(page)
    }

    async fn redrive(&self, filter: &DeadFilter) -> Result<u64, Fault> {
        remove_letters(&self.cluster()?, filter, Removing::Redrive).await
    }

    async fn purge(&self, filter: &DeadFilter) -> Result<u64, Fault> {
        remove_letters(&self.cluster()?, filter, Removing::Purge).await
    }

    async fn remove_queue(&self, topic: &Topic, subscriber: &Subscriber) -> Result<bool, Fault> {
        let (cluster, filter) = (self.cluster()?, DeadFilter::queue(topic, subscriber));
        let Some(Entry { names, removals, .. }) = chosen_queues(&cluster, &filter).await?.pop() else {
            return Ok(false);
        };
        let (admin, options) = (cluster.admin().await?, cluster.clients.admin_options());
        let (direct, retry) = (names.direct(), names.retry());
        let own: Vec<&str> = [&*direct, &retry].into_iter().chain(names.owns_dead.then_some(&*names.dead)).collect();
        let what = format!("delete the Kafka topics and group of subscriber {subscriber} of topic {topic}");
        let mut results = admin.delete_topics(&own, &options).await.map_err(failed_to(&what))?;
        own.iter().for_each(|name| cluster.forget(name));
        if names.owns_group {
            results.extend(admin.delete_groups(&[&names.group], &options).await.map_err(failed_to(&what))?);
        }
        // A group that is not empty has a running instance, which makes the queue anew.
        let harmless = |code| is_missing(code) || matches!(code, Code::GroupIdNotFound | Code::NonEmptyGroup);
        if let Some((_, code)) = results.into_iter().filter_map(Result::err).find(|(_, code)| !harmless(*code)) {
            return Err(failed(&what, code));
        }
        let mut keys: Vec<_> = removals.into_keys().filter(|_| names.owns_dead).collect();
        keys.push(catalog::queue_key(topic, subscriber));
        catalog::delete(&cluster, &keys).await?;
        Ok(true)
    }
}

async fn chosen_queues(cluster: &Arc<Cluster>, filter: &DeadFilter) -> Result<Vec<Entry>, Fault> {
    let mut entries = catalog::read(cluster).await?;
    entries.retain(|Entry { names, .. }| {
        filter.topic.as_ref().is_none_or(|topic| *topic == names.topic)
            && filter.subscriber.as_ref().is_none_or(|subscriber| *subscriber == names.subscriber)
    });
    Ok(entries)
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Removing {
    Redrive,
    Purge,
}

async fn remove_letters(cluster: &Arc<Cluster>, filter: &DeadFilter, how: Removing) -> Result<u64, Fault> {
    let mut count = 0;
    for entry in chosen_queues(cluster, filter).await? {
        let direct = entry.names.direct();
        let Some(mut letters) = Letters::open(cluster, entry, filter, (0, 0)).await? else { continue };
        while !letters.is_exhausted() {
            let found;
            (letters, found) = letters.page(REMOVAL_PAGE).await?;
            if how == Removing::Redrive {
                cluster.store_all(&direct, found.len(), &|index| Ok(copies::fresh(&found[index].1))).await?;
            }
            letters.remove(cluster, &found).await?;
            count += found.len() as u64;
        }
        letters.tidy(cluster).await?;
    }
    Ok(count)
}
