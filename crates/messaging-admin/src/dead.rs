use std::fmt;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use messaging_core::{Error, Result, Timestamp};
use messaging_ports::{DeadFilter, DeadGroup, DeadLetter};

use crate::{Operator, display};

/// Large, because RabbitMQ reads a whole queue for each page. The transport bounds a page's bytes.
const PAGE: usize = 100_000;

/// The dead letters that a filter chose at one moment. It displays as their number, such as `3 dead letters`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Chosen {
    /// The filter, narrowed to leave out what dies later. Act on this, so as to touch only what was counted.
    pub filter: DeadFilter,
    /// How many there were.
    pub count: u64,
}

impl fmt::Display for Chosen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&display::counted(self.count, "dead letter"))
    }
}

impl Operator {
    /// The chosen dead letters, each queue's oldest first, past the one whose handle is `after`. They are read a page
    /// at a time, and at most `limit` of them.
    pub fn dead_letters<'a>(
        &'a self,
        filter: &'a DeadFilter,
        after: Option<String>,
        limit: usize,
    ) -> BoxStream<'a, Result<DeadLetter>> {
        let pages = stream::try_unfold((after, limit), move |(after, left)| async move {
            if left == 0 {
                return Ok::<_, Error>(None);
            }
            let page = self.admin()?.dead_letters(filter, after.as_deref(), left.min(PAGE)).await?;
            let next = page.last().map(|last| (Some(last.handle.clone()), left.saturating_sub(page.len())));
            Ok(next.map(|next| (stream::iter(page).map(Ok), next)))
        });
        pages.try_flatten().boxed()
    }

    /// The `limit` largest groups of the chosen dead letters that share a queue and an error.
    pub async fn dead_groups(&self, filter: &DeadFilter, limit: usize) -> Result<Vec<DeadGroup>> {
        Ok(self.admin()?.dead_groups(filter, limit).await?)
    }

    /// Counts what `filter` chooses now, as a step before asking a person.
    pub async fn choose(&self, filter: &DeadFilter) -> Result<Chosen> {
        let (count, newest) = self.admin()?.count_dead(filter).await?;
        // The transport's own time keeps this machine's clock out of it.
        let end = newest.unwrap_or(Timestamp::UNIX_EPOCH).checked_add(Duration::from_micros(1));
        let end = end.unwrap_or(Timestamp::MAX);
        let mut filter = filter.clone();
        filter.before = Some(filter.before.map_or(end, |before| before.min(end)));
        Ok(Chosen { filter, count })
    }

    /// Gives dead letters back to the subscriber that failed, with the same id and no attempts, and returns how many.
    /// If it is cut off, each is in the queue, among the dead letters, or both.
    pub async fn redrive(&self, filter: &DeadFilter) -> Result<u64> {
        Ok(self.admin()?.redrive(filter).await?)
    }

    /// Deletes dead letters for good, and returns how many.
    pub async fn purge(&self, filter: &DeadFilter) -> Result<u64> {
        Ok(self.admin()?.purge(filter).await?)
    }
}
