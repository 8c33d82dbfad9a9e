//! Creating quorum queues so that they outlast a kill of the broker.
//!
//! The broker confirms a new queue's messages while the queue's entry in Ra's directory (`names.dets`) is only in a write
//! cache, for up to three seconds. Killed then, it restarts the queue empty and without a leader, for good. Looking up
//! an unknown name writes that cache out, and creating another quorum queue is the one way for a client to cause that.
//!
//! So a queue is marked as new before it is declared, and nobody uses it until a scratch queue has come and gone and the
//! mark is removed. A mark that is found under the lock was left by an interrupted creation.

use std::sync::Arc;

use futures::future::try_join_all;
use lapin::ExchangeKind;
use lapin::options::QueueDeclareOptions;
use messaging_core::Uuid;
use messaging_ports::Fault;

use crate::feed::Feed;
use crate::layout::{Blueprint, short};
use crate::session::Session;
use crate::topology::Depth;

impl Session {
    /// Makes sure of lasting queues, which `group` names together. Returns one that is missing and may not be created.
    pub(crate) async fn provide_all<'a>(
        &self,
        group: &str,
        queues: &'a [Blueprint],
    ) -> Result<Option<&'a Blueprint>, Fault> {
        let found = try_join_all(queues.iter().map(|queue| self.queue_exists(&queue.name))).await?;
        let absent = queues.iter().zip(found).find_map(|(queue, found)| (!found).then_some(queue));
        if !self.options().declare {
            return Ok(absent);
        }
        if absent.is_some() || self.is_marked_new(group).await? {
            self.create(group, queues).await?;
        }
        // The broker refuses this if the arguments differ.
        try_join_all(queues.iter().filter(|queue| !queue.lenient).map(|queue| self.declare_queue(queue))).await?;
        Ok(None)
    }

    /// Makes sure of one lasting queue. `false` means that it is missing and may not be created.
    pub(crate) async fn provide(&self, queue: &Blueprint) -> Result<bool, Fault> {
        Ok(self.provide_all(&queue.name, std::slice::from_ref(queue)).await?.is_none())
    }

    /// [`provide`](Self::provide), unless that has been done.
    pub(crate) async fn provide_once(&self, queue: &Blueprint) -> Result<bool, Fault> {
        if self.is_declared(&queue.name) {
            return Ok(true);
        }
        let exists = self.provide(queue).await?;
        if exists {
            self.declared.lock().insert(queue.name.clone());
        }
        Ok(exists)
    }

    async fn create(&self, group: &str, queues: &[Blueprint]) -> Result<(), Fault> {
        let _turn = self.creating.lock().await;
        let lock = Feed::await_lock(self, &self.layout.creation(), &Arc::default()).await;
        let lock = lock.map_err(|error| error.fault(format_args!("take a turn at creating `{group}`")))?;
        let created = self.create_under(&lock, group, queues).await;
        lock.close().await;
        created
    }

    async fn create_under(&self, lock: &Feed, group: &str, queues: &[Blueprint]) -> Result<(), Fault> {
        let needed = try_join_all(queues.iter().map(|queue| self.make_way_for(lock, &queue.name))).await?;
        let needed: Vec<_> = queues.iter().zip(needed).filter_map(|(queue, needed)| needed.then_some(queue)).collect();
        if needed.is_empty() && !self.is_marked_new(group).await? {
            return Ok(());
        }
        self.mark_new(group).await?;
        try_join_all(needed.iter().map(|queue| async {
            self.mark_new(&queue.name).await?;
            self.declare_queue(queue).await
        }))
        .await?;

        // A name that was used lately could be answered from the cache.
        let scratch = self.layout.scratch(Uuid::now_v7());
        self.declare_queue(&scratch).await?;
        self.delete_queue(&scratch.name).await?;

        try_join_all(queues.iter().filter(|queue| queue.name != group).map(|queue| self.unmark(&queue.name))).await?;
        self.unmark(group).await
    }

    /// Says whether the queue is to be declared. What an interrupted creation left may have no leader, so it goes.
    async fn make_way_for(&self, lock: &Feed, queue: &str) -> Result<bool, Fault> {
        let Some(depth) = self.depth(queue).await? else { return Ok(true) };
        if depth != Depth::default() || !self.is_marked_new(queue).await? {
            return Ok(false);
        }
        // On the lock's own channel, so that it fails once somebody else may have the lock.
        let deleted = lock.delete_queue(queue).await;
        deleted.map(|()| true).map_err(|error| error.fault(format_args!("delete the unfinished queue `{queue}`")))
    }

    async fn declare_queue(&self, Blueprint { name, arguments, .. }: &Blueprint) -> Result<(), Fault> {
        let durable = QueueDeclareOptions::durable();
        let declared =
            self.control(|channel| async move { channel.queue_declare(short(name), durable, arguments.clone()).await });
        declared.await.map(drop).map_err(|error| error.fault(format_args!("declare queue `{name}`")))
    }

    async fn is_marked_new(&self, name: &str) -> Result<bool, Fault> {
        self.exchange_exists(&self.layout.new_marker(name)).await
    }

    async fn mark_new(&self, name: &str) -> Result<(), Fault> {
        self.declare_exchange(&self.layout.new_marker(name), ExchangeKind::Direct, None).await
    }

    async fn unmark(&self, name: &str) -> Result<(), Fault> {
        self.delete_exchange(&self.layout.new_marker(name)).await
    }
}
