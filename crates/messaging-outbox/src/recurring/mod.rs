//! Messages that are published again and again, once across all instances.

pub(crate) mod roll;
mod schedule;
#[cfg(test)]
mod tests;
mod turn;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use messaging_core::{Error, ErrorKind, Message, Result, Timestamp};
use messaging_runtime::extend::{Backoff, Prepared};
use messaging_runtime::{Publish, Task, TaskContext};
use tokio::time::{Instant, sleep_until, timeout};

pub use self::schedule::{Missed, Schedule};
use self::turn::{Player, Turn};
use crate::error::{commit_failed, failed};
use crate::shared::Shared;
use crate::tables::recurring::Standing;
use crate::tables::timestamp;
use crate::{Database, Outbox};

const LONGEST_NAME: usize = 64;
const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
const AFTER_A_LOST_RACE: Duration = Duration::from_millis(2);
/// After this a connection is taken to have gone silent.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);

/// The task that publishes one recurring message. Give it to
/// [`RuntimeBuilder::task`](messaging_runtime::RuntimeBuilder::task) in any number of instances.
#[must_use = "give it to `RuntimeBuilder::task`"]
pub struct Recurring {
    shared: Arc<Shared>,
    /// `{service}.{name}`.
    name: String,
    schedule: Schedule,
    prepare: Box<dyn Fn(Timestamp) -> Result<Prepared> + Send + Sync>,
}

impl<DB: Database> Outbox<DB> {
    /// Makes the task that publishes `message(time)` for each occurrence of `schedule`, through this outbox.
    ///
    /// The next due time is stored under the service's name and `name`, which is 1 to 64 of `a-z`, `0-9`, `-` and `_`.
    /// `message` may be called more than once for a time, but only one result is sent.
    pub fn recurring<M: Message>(
        &self,
        name: &str,
        schedule: Schedule,
        message: impl Fn(Timestamp) -> M + Send + Sync + 'static,
    ) -> Result<Recurring> {
        let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'));
        if !plain || !(1..=LONGEST_NAME).contains(&name.len()) {
            let problem = format!("{name:?} cannot name a schedule: use 1 to {LONGEST_NAME} of a-z, 0-9, `-` and `_`");
            return Err(Error::new(ErrorKind::InvalidName, problem));
        }
        let bus = self.bus().clone();
        bus.registry().get::<M>()?;
        let name = format!("{}.{name}", bus.service());
        Ok(Recurring {
            shared: self.shared.clone(),
            name: name.clone(),
            schedule,
            prepare: Box::new(move |time| {
                Publish::new(&bus, &message(time), ()).id(format!("{time}/{name}")).prepare()
            }),
        })
    }
}

impl Recurring {
    /// Does what is to be done now, by a read of the table that is newer than `known`. Returns when to look again.
    async fn look(&self, player: &mut Player<'_>, known: &mut Instant) -> Result<Instant> {
        let (tables, trouble) = (&self.shared.tables, |error| failed("keep to it", error));
        let prefix = format!("{}.", self.shared.bus.service());
        let roll = self.shared.schedules.after(*known, tables.standings(&prefix)).await.map_err(trouble)?;
        let old = roll.rows.get(&self.name);
        match player.turn(old, roll.now) {
            Turn::Wait(until) => {
                *known = roll.asked;
                Ok(roll.answered + Duration::from_micros(until.abs_diff(roll.now)))
            }
            Turn::Write(new, fired) => {
                let written = self.write(old, &new, fired).await;
                *known = Instant::now();
                Ok(if written? { *known } else { *known + AFTER_A_LOST_RACE })
            }
        }
    }

    /// Replaces the row and publishes the occurrences. It returns `false` if another instance was quicker.
    async fn write(&self, old: Option<&Standing>, new: &Standing, fired: Vec<i64>) -> Result<bool> {
        let (tables, trouble) = (&self.shared.tables, |error| failed("keep to it", error));
        let messages = fired.into_iter().map(|time| (self.prepare)(timestamp(time))).collect::<Result<Vec<_>>>()?;
        let _turn = tables.turn_to_write().await;
        let mut tx = tables.source.begin(self.shared.own_terms()).await.map_err(trouble)?;
        if !tables.replace_standing(&mut *tx, &self.name, old, new).await.map_err(trouble)? {
            return Ok(false);
        }
        let any = !messages.is_empty();
        if any {
            self.shared.store_messages(&mut *tx, messages).await?;
        }
        tx.commit().await.map_err(commit_failed)?;
        if any {
            self.shared.wake_relay();
        }
        if let Some(old) = old.filter(|old| old.rule != new.rule) {
            tracing::info!(schedule = self.name, from = old.rule, to = new.rule, "a schedule has changed");
        }
        Ok(true)
    }
}

impl Task for Recurring {
    fn name(&self) -> String {
        self.shared.task_name(&format!("schedule {}", self.name))
    }

    fn run(&self, context: TaskContext) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let lease = self.shared.options.lease.unwrap_or(context.lease());
            let (mut player, mut failures) = (Player::new(&self.schedule, lease.as_micros() as i64), 0u32);
            let mut known = Instant::now();
            while !context.is_stopping() {
                let silent = |_| Err(Error::new(ErrorKind::Unavailable, "the database did not answer"));
                let looked = timeout(ANSWER_WITHIN, self.look(&mut player, &mut known)).await.unwrap_or_else(silent);
                let looked = looked.map_err(|error| error.context(format_args!("schedule {}", self.name)));
                failures = if looked.is_ok() { 0 } else { failures.saturating_add(1) };
                if let (Err(error), 1) = (&looked, failures) {
                    tracing::warn!(%error, "a recurring message is held up, and will be tried again");
                }
                let next = looked.as_ref().map_or_else(|_| Instant::now() + RETRY.delay(failures), |next| *next);
                context.report(looked.map(drop));
                tokio::select! {
                    () = sleep_until(next) => {}
                    () = context.stopping() => {}
                }
            }
            Ok(())
        })
    }
}

impl fmt::Debug for Recurring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recurring").field("name", &self.name).field("rule", &self.schedule.rule).finish_non_exhaustive()
    }
}
