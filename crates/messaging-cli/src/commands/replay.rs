use anyhow::Result;
use futures::TryStreamExt;
use messaging_admin::display::{self, counted};
use messaging_core::{Error, Subscriber, Timestamp, Topic};
use messaging_ports::Body;
use serde_json::json;

use crate::output::Output;
use crate::target::Target;
use crate::terminal::{note, progress};
use crate::time;

#[derive(clap::Args)]
pub(crate) struct Command {
    /// The topic.
    topic: Topic,
    /// Where to begin: RFC 3339, a date, or an age such as 2h.
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Timestamp,
    /// Deliver the messages again to this subscriber. An inbox will skip those that it has already handled.
    #[arg(long, value_name = "SUBSCRIBER")]
    to: Option<Subscriber>,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<()> {
        let Self { topic, since, to } = self;
        let operator = target.operator().await?;
        if let Some(subscriber) = to {
            let bar = progress("Replaying", None);
            let sent = operator.replay_to(&topic, since, &subscriber, move |sent| bar.set_position(sent)).await?;
            note("The messages keep their ids, so an inbox will skip those that it has already handled.");
            let sentence = format!("Delivered {} again to {subscriber}.", counted(sent, "message"));
            return output.outcome(sentence, json!({ "replayed": sent }));
        }
        let (mut history, mut is_empty) = (operator.replay(&topic, since).await?, true);
        while let Some(envelope) = history.try_next().await.map_err(Error::from)? {
            output.event(&Body::Envelope(envelope))?;
            is_empty = false;
        }
        if is_empty {
            note(format!("Topic {topic} has no history since {}.", display::time(since)));
        }
        Ok(())
    }
}
