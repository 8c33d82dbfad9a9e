use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use messaging_admin::Tail;
use messaging_core::Topic;

use crate::output::Output;
use crate::target::Target;
use crate::terminal::note;

#[derive(clap::Args)]
pub(crate) struct Command {
    /// The topic.
    topic: Topic,
    /// End after this many messages.
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<()> {
        let operator = target.onlooker().await?;
        let mut tail = operator.tail(&self.topic).await.with_context(|| format!("cannot watch {}", self.topic))?;
        let watched = tokio::select! {
            biased;
            interrupted = tokio::signal::ctrl_c() => interrupted.map_err(Into::into),
            watched = self.watch(&mut tail, output) => watched,
        };
        let closed = tail.close().await;
        watched.and(closed.map_err(Into::into))
    }

    async fn watch(&self, tail: &mut Tail, output: Output) -> Result<()> {
        note(format!("Watching {}. Press Ctrl-C to stop.", self.topic));
        let mut left = self.limit.map_or(usize::MAX, Into::into);
        while left > 0 {
            for body in tail.receive().await?.iter().take(left) {
                output.event(body)?;
                left -= 1;
            }
        }
        Ok(())
    }
}
