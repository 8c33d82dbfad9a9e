use anyhow::Result;
use messaging_admin::display::queue_figures;
use messaging_core::{ErrorKind, Subscriber, Timestamp, Topic};
use messaging_ports::Start;
use serde_json::json;

use crate::output::Output;
use crate::target::Target;
use crate::terminal::{Consent, spinner};
use crate::time;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a queue, which collects messages until its service comes.
    Create {
        #[command(flatten)]
        queue: Queue,
        /// Begin with the topic's history from this time: RFC 3339, a date, or an age such as 2h.
        #[arg(long, value_name = "TIME", value_parser = time::parse)]
        since: Option<Timestamp>,
    },
    /// Delete a queue with its backlog and dead letters. Stop its service first, which would make it anew.
    Remove {
        #[command(flatten)]
        queue: Queue,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(crate) struct Queue {
    /// The topic.
    topic: Topic,
    /// The subscriber, as SERVICE.SUBSCRIPTION.
    subscriber: Subscriber,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<()> {
        let operator = target.operator().await?;
        let (Self::Create { queue, .. } | Self::Remove { queue, .. }) = &self;
        let Queue { topic, subscriber } = queue;
        let found = operator.queue(topic, subscriber).await;
        let outcome = match &self {
            Self::Create { since, .. } => match found {
                Ok(_) => "already exists",
                Err(error) if error.kind() == ErrorKind::NoSuchQueue => {
                    let _spinner = spinner("Creating");
                    operator.create_subscriber(topic, subscriber, since.map_or(Start::Default, Start::At)).await?;
                    "created"
                }
                Err(error) => return Err(error.into()),
            },
            Self::Remove { consent, .. } => {
                // The scheduled figure is left out: it includes the topic's own messages, which stay.
                let [waiting, in_flight, _, dead, ..] = queue_figures(&found?, Timestamp::now());
                consent.ask(format!(
                    "Delete {subscriber} on {topic} with its retries and its messages ({waiting} waiting, \
                     {in_flight} in flight, {dead} dead)?"
                ))?;
                let _spinner = spinner("Removing");
                operator.remove_subscriber(topic, subscriber).await?;
                "removed"
            }
        };
        let fields = json!({ "topic": topic, "subscriber": subscriber, "outcome": outcome });
        output.outcome(format!("{subscriber} on {topic}: {outcome}."), fields)
    }
}
