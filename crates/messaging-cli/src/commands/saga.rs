use anyhow::Result;
use messaging_admin::display;
use messaging_saga::{SagaAdmin, SagaFilter, SagaRow};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::exit::Stop;
use crate::output::{Limit, Output, print, print_json, print_pairs};
use crate::target::Target;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List instances, by saga and id.
    List {
        /// Only those of this saga.
        saga: Option<String>,
        /// Only those that have not finished.
        #[arg(long)]
        running: bool,
        #[command(flatten)]
        limit: Limit,
    },
    /// Print one instance's state and timeouts.
    Show {
        /// The saga's name.
        saga: String,
        /// The instance's correlation value.
        id: String,
    },
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<()> {
        let no_table = "the database has no saga table; check --database, or make it with `messaging migrate`";
        let sagas = target.database()?.sagas().await?.ok_or_else(|| anyhow::anyhow!(no_table))?;
        match self {
            Self::List { saga, running, limit } => {
                let mut filter = SagaFilter::default();
                (filter.saga, filter.running_only) = (saga.as_deref(), running);
                list(&sagas, filter, &limit, output).await
            }
            Self::Show { saga, id } => {
                show(&sagas.find(&saga, &id).await?.ok_or(Stop::NotFound("no such saga instance"))?, output)
            }
        }
    }
}

async fn list(sagas: &SagaAdmin, filter: SagaFilter<'_>, limit: &Limit, output: Output) -> Result<()> {
    let mut list = output.list(&["Saga", "Id", "Status", "Steps", "Updated", "State"], limit.of(output)).numbers([3]);
    let mut last: Option<SagaRow> = None;
    while list.wanted() > 0 {
        let mut rest = filter;
        rest.after = last.as_ref().map(|row| (row.saga.as_str(), row.id.as_str()));
        let mut page = sagas.list(rest, list.wanted()).await?;
        for row in &page {
            let (steps, updated) = (row.steps.to_string(), display::time(row.updated));
            let cells = [&row.saga, &row.id, display::saga_status(row), &steps, &updated, &row.state];
            list.add(cells.map(String::from), &fields(row))?;
        }
        last = page.pop();
        if last.is_none() {
            break;
        }
    }
    list.finish("No saga instances.")
}

fn show(row: &SagaRow, output: Output) -> Result<()> {
    #[derive(Serialize)]
    struct WithState {
        #[serde(flatten)]
        fields: Value,
        state: Box<RawValue>,
    }

    if output.json {
        // State that is damaged is given as a string.
        let state = serde_json::from_str(&row.state).or_else(|_| to_raw_value(&row.state))?;
        return print_json(&WithState { fields: fields(row), state });
    }
    print_pairs(&display::saga_facts(row))?;
    print(format!("\n{}", display::payload(row.state.as_bytes())))
}

fn fields(row: &SagaRow) -> Value {
    let timeouts: Vec<_> = row.timeouts.iter().map(|one| json!({ "type": one.identity, "due": one.due })).collect();
    json!({
        "saga": row.saga,
        "id": row.id,
        "status": display::saga_status(row),
        "steps": row.steps,
        "ignored": row.ignored,
        "started": row.started,
        "updated": row.updated,
        "kept_until": row.kept_until,
        "timeouts": timeouts,
    })
}
