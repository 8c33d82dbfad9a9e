//! One consumer of one queue.
//!
//! Each partition that it holds is a [`lane`], with a fetch queue of its own in librdkafka, so that a slow handler never
//! keeps the group's events from being polled. The [`desk`] lends messages from the lanes and applies verdicts. A
//! thread, the [`member`], follows the group; a task, the [`upkeep`], commits offsets. Retries and dead letters
//! leave by [`copying`].

mod checkpoint;
mod copying;
mod cursor;
mod desk;
mod inbound;
mod lane;
mod ledger;
mod member;
mod plan;
mod shared;
mod upkeep;

pub(crate) use checkpoint::Checkpoint;
pub(crate) use inbound::KafkaInbound;
