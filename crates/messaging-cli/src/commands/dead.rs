use std::convert::Infallible;
use std::future::pending;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use messaging_admin::display::{self, MessageText, counted};
use messaging_admin::{Chosen, Operator};
use messaging_core::{Subscriber, Timestamp, Topic};
use messaging_ports::{DeadFilter, DeadLetter};
use serde_json::json;
use tokio::time::sleep;

use crate::exit::Stop;
use crate::output::{Limit, List, Output, WithMessage, print, print_json, print_pairs};
use crate::target::Target;
use crate::terminal::{Consent, progress, spinner};
use crate::time;

const NONE_MATCH: Stop = Stop::NotFound("no dead letter matches");
const COUNT_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List them, each queue's oldest first.
    List {
        #[command(flatten)]
        limit: Limit,
        /// Count them by queue and error, largest group first.
        #[arg(long)]
        by_error: bool,
        #[command(flatten)]
        choice: Choice,
    },
    /// Print them whole: error, attempts, trace id, attributes and payload.
    Show(Choice),
    /// Give them back to the subscriber that failed, with the same ids and no attempts.
    Redrive(Choice),
    /// Delete them for good.
    Purge {
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        choice: Choice,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which dead letters (all conditions must hold)")]
pub(crate) struct Choice {
    /// From this topic.
    #[arg(long)]
    topic: Option<Topic>,
    /// Of this subscriber, as SERVICE.SUBSCRIPTION.
    #[arg(long)]
    subscriber: Option<Subscriber>,
    /// With this message id.
    #[arg(long)]
    id: Option<String>,
    /// Of this CloudEvents type.
    #[arg(long = "type", value_name = "TYPE")]
    ty: Option<String>,
    /// Whose error contains this text, in the same case.
    // An unset shell variable must not choose everything.
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
    /// Dead at or after this time: RFC 3339, a date, or an age such as 2h.
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<Timestamp>,
    /// Dead before this time.
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    before: Option<Timestamp>,
    /// The one with this handle, as `show` prints it. Even one that is unreadable has a handle.
    #[arg(long)]
    handle: Option<String>,
    /// Every one, if there is no condition.
    #[arg(long)]
    all: bool,
}

impl Choice {
    fn filter(self) -> DeadFilter {
        let mut filter = DeadFilter::default();
        (filter.topic, filter.subscriber, filter.handle) = (self.topic, self.subscriber, self.handle);
        (filter.id, filter.ty, filter.error_contains) = (self.id, self.ty, self.error);
        (filter.since, filter.before) = (self.since, self.before);
        filter
    }

    fn deliberate_filter(self) -> Result<DeadFilter> {
        let (all, filter) = (self.all, self.filter());
        let usage = "choose with --topic, --subscriber, --id, --type, --error, --since or --before, or pass --all";
        ensure!(all || filter != DeadFilter::default(), Stop::Usage(usage));
        Ok(filter)
    }
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<()> {
        match self {
            Self::List { choice, limit, by_error: false } => list(target, &choice.filter(), &limit, output).await,
            Self::List { choice, limit, by_error: true } => groups(target, &choice.filter(), &limit, output).await,
            Self::Show(choice) => show(target, &choice.deliberate_filter()?, output).await,
            Self::Redrive(choice) => {
                let (operator, chosen) = choose(target, choice).await?;
                let count = watch("Redriving", operator, &chosen, operator.redrive(&chosen.filter)).await?;
                output.outcome(format!("Redrove {}.", counted(count, "dead letter")), json!({ "redriven": count }))
            }
            Self::Purge { choice, consent } => {
                let (operator, chosen) = choose(target, choice).await?;
                consent.ask(format!("Delete {chosen} for good?"))?;
                let count = watch("Purging", operator, &chosen, operator.purge(&chosen.filter)).await?;
                output.outcome(format!("Purged {}.", counted(count, "dead letter")), json!({ "purged": count }))
            }
        }
    }
}

async fn list(target: &Target, filter: &DeadFilter, limit: &Limit, output: Output) -> Result<()> {
    let headings = ["Died", "Topic", "Subscriber", "Id", "Attempts", "Error"];
    let mut list = output.list(&headings, limit.of(output)).numbers([4]);
    let operator = target.operator().await?;
    let mut letters = operator.dead_letters(filter, None, list.wanted());
    while let Some(letter) = letters.try_next().await? {
        let cells = [
            display::time(letter.at),
            letter.topic.to_string(),
            letter.subscriber.to_string(),
            display::id_and_type(&letter.body).0,
            letter.history.failures.to_string(),
            letter.reason.detail().to_owned(),
        ];
        list.add(cells, &record(&letter))?;
    }
    finish(list, operator, filter).await
}

async fn groups(target: &Target, filter: &DeadFilter, limit: &Limit, output: Output) -> Result<()> {
    // Groups come in one piece, so even JSON keeps to a table's limit unless it is raised.
    let limit = limit.of(Output { json: false });
    let mut list = output.list(&["Count", "Latest", "Topic", "Subscriber", "Cause", "Error"], limit).numbers([0]);
    let operator = target.operator().await?;
    let counting = spinner("Counting");
    let groups = operator.dead_groups(filter, list.wanted()).await?;
    drop(counting);
    for group in groups {
        let (topic, subscriber, count, latest) = (&group.topic, &group.subscriber, group.count, group.latest);
        let (cause, error) = (group.reason.cause().as_str(), group.reason.detail());
        let cells =
            [&display::number(count), &display::time(latest), topic.as_str(), subscriber.as_str(), cause, error];
        let record = json!({
            "count": count, "latest": latest, "topic": topic, "subscriber": subscriber, "cause": cause, "error": error,
        });
        list.add(cells.map(String::from), &record)?;
    }
    finish(list, operator, filter).await
}

/// A mistyped name must not read as good news.
async fn finish(list: List, operator: &Operator, filter: &DeadFilter) -> Result<()> {
    let (topic, subscriber) = (filter.topic.as_ref(), filter.subscriber.as_ref());
    if list.is_empty() && (topic.is_some() || subscriber.is_some()) {
        let unknown = Stop::NotFound("no queue has this --topic or --subscriber; `messaging status` lists them");
        ensure!(!operator.queues_of(topic, subscriber).await?.is_empty(), unknown);
    }
    list.finish(if *filter == DeadFilter::default() { "No dead letters." } else { "No dead letters match." })
}

async fn show(target: &Target, filter: &DeadFilter, output: Output) -> Result<()> {
    let (mut letters, mut found) = (target.operator().await?.dead_letters(filter, None, usize::MAX), false);
    while let Some(letter) = letters.try_next().await? {
        found = true;
        if output.json {
            print_json(&record(&letter))?;
            continue;
        }
        let text = MessageText::of(&letter.body);
        let facts = [
            ("Error", letter.reason.detail().to_owned()),
            ("Cause", letter.reason.cause().to_string()),
            ("Topic", letter.topic.to_string()),
            ("Subscriber", letter.subscriber.to_string()),
            ("Attempts", letter.history.failures.to_string()),
            ("Crashes", letter.history.crashes.to_string()),
            ("Died", display::time(letter.at)),
            ("Trace id", text.trace_id.unwrap_or("-".into())),
            ("Handle", letter.handle),
        ];
        print_pairs(&facts)?;
        print("")?;
        print_pairs(&text.attributes)?;
        print(format!("\n{}\n", text.payload))?;
    }
    ensure!(found, NONE_MATCH);
    Ok(())
}

fn record(letter: &DeadLetter) -> WithMessage<'_> {
    let fields = json!({
        "handle": letter.handle,
        "topic": letter.topic,
        "subscriber": letter.subscriber,
        "died": letter.at,
        "cause": letter.reason.cause().as_str(),
        "error": letter.reason.detail(),
        "attempts": letter.history.failures,
        "crashes": letter.history.crashes,
    });
    WithMessage { fields, message: &letter.body }
}

async fn choose(target: &Target, choice: Choice) -> Result<(&Operator, Chosen)> {
    let filter = choice.deliberate_filter()?;
    let operator = target.operator().await?;
    let _spinner = spinner("Counting");
    let chosen = operator.choose(&filter).await?;
    ensure!(chosen.count > 0, NONE_MATCH);
    Ok((operator, chosen))
}

/// Runs `removal` under a progress bar.
async fn watch(
    doing: &'static str,
    operator: &Operator,
    chosen: &Chosen,
    removal: impl Future<Output = messaging_core::Result<u64>>,
) -> Result<u64> {
    if !io::stderr().is_terminal() {
        return Ok(removal.await?);
    }
    let before = total_dead(operator, &chosen.filter).await;
    // A transport tells nothing until it is done, so the bar follows the fall in its counts, while it has any.
    let follow = async {
        let bar = progress(doing, Some(chosen.count));
        while let Some((before, now)) = before.zip(total_dead(operator, &chosen.filter).await) {
            bar.set_position(before.saturating_sub(now));
            sleep(COUNT_EVERY).await;
        }
        drop(bar);
        let _spinner = spinner(doing);
        pending::<Infallible>().await
    };
    tokio::select! {
        count = removal => Ok(count?),
        never = follow => match never {},
    }
}

async fn total_dead(operator: &Operator, filter: &DeadFilter) -> Option<u64> {
    let queues = operator.queues_of(filter.topic.as_ref(), filter.subscriber.as_ref()).await.ok()?;
    queues.iter().map(|queue| queue.dead).sum()
}
