use anyhow::{Result, ensure};
use messaging_admin::display::{self, counted};
use messaging_outbox::{OutboxAdmin, Selection};
use serde_json::json;

use crate::exit::Stop;
use crate::output::{Limit, Output, WithMessage, print_json, print_pairs};
use crate::target::Target;
use crate::terminal::{Consent, spinner};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the backlog, its age, and who holds the relay.
    Status,
    /// List the messages that the relay gave up on, oldest first.
    Dead(Limit),
    /// Move dead letters to the tail of the outbox, with the same ids and no attempts.
    #[command(visible_alias = "requeue")]
    Redrive(Rows),
    /// Delete dead letters for good.
    Purge {
        #[command(flatten)]
        rows: Rows,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(crate) struct Rows {
    /// Their numbers, as `outbox dead` prints them.
    #[arg(value_name = "ROW", required_unless_present = "all")]
    numbers: Vec<i64>,
    /// Every one.
    #[arg(long, conflicts_with = "numbers")]
    all: bool,
}

impl Rows {
    fn selection(&self) -> Selection<'_> {
        if self.all { Selection::All } else { Selection::Ids(&self.numbers) }
    }
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<()> {
        let outbox = target.database()?.outbox().await?;
        let (verb, key, count) = match self {
            Self::Status => return status(&outbox, output).await,
            Self::Dead(limit) => return dead(&outbox, &limit, output).await,
            Self::Redrive(rows) => {
                let _spinner = spinner("Redriving");
                ("Redrove", "redriven", outbox.redrive(rows.selection()).await?)
            }
            Self::Purge { rows, consent } => {
                let which =
                    if rows.all { "every dead letter".into() } else { counted(rows.numbers.len() as u64, "row") };
                consent.ask(format!("Delete {which} of the outbox for good, unsent?"))?;
                let _spinner = spinner("Purging");
                ("Purged", "purged", outbox.purge(rows.selection()).await?)
            }
        };
        ensure!(count > 0, Stop::NotFound("no dead letter of the outbox matches"));
        output.outcome(format!("{verb} {}.", counted(count, "dead letter")), json!({ key: count }))
    }
}

async fn status(outbox: &OutboxAdmin, output: Output) -> Result<()> {
    let status = outbox.status().await?;
    if !output.json {
        return print_pairs(&display::outbox_figures(&status));
    }
    print_json(&json!({
        "backlog": status.backlog.at_least,
        "held": status.held.at_least,
        "scheduled": status.scheduled.at_least,
        "dead": status.dead.at_least,
        "exact": status.backlog.exact && status.held.exact && status.scheduled.exact && status.dead.exact,
        "age_seconds": status.age.map(|age| age.as_secs_f64()),
        "next_due": status.next_due,
        "relay": status.relay,
    }))
}

async fn dead(outbox: &OutboxAdmin, limit: &Limit, output: Output) -> Result<()> {
    let headings = ["Row", "Died", "Destination", "Id", "Attempts", "Error"];
    let (mut list, mut after) = (output.list(&headings, limit.of(output)).numbers([0, 4]), None);
    while list.wanted() > 0 {
        let page = outbox.dead_letters(after, list.wanted()).await?;
        let Some(last) = page.last() else { break };
        after = Some(last.entry.id);
        for dead in page {
            let (row, to, attempts) = (dead.entry.id, dead.entry.destination.clone(), dead.attempts);
            let fields =
                json!({ "row": row, "destination": to, "died": dead.at, "attempts": attempts, "error": dead.error });
            let message = &display::body_of(dead.entry);
            let id = display::id_and_type(message).0;
            let cells = [row.to_string(), display::time(dead.at), to, id, attempts.to_string(), dead.error];
            list.add(cells, &WithMessage { fields, message })?;
        }
    }
    list.finish("The outbox has no dead letters.")
}
