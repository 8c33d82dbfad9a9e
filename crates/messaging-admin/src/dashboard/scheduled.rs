use askama::Template;
use messaging_core::Result;

use super::page::{Answer, Content, Message, Problem, ROWS_PER_PAGE, Visit, When};

#[derive(Template)]
#[template(path = "scheduled.html")]
struct Page {
    keepers: Vec<(&'static str, Answer<Vec<Row>>)>,
    most: usize,
}

struct Row {
    destination: String,
    due: When,
    message: Message,
}

pub(super) async fn page(visit: Visit) -> Answer {
    let mut keepers = vec![("In the transport", in_transport(&visit).await.map_err(Problem::from))];
    if let Some(outbox) = &visit.app.parts.outbox {
        let rows = outbox.scheduled(None, ROWS_PER_PAGE).await.map_err(Problem::from);
        let row = |row: messaging_outbox::ScheduledRow| Row {
            destination: row.entry.destination.clone(),
            due: row.due.into(),
            message: row.entry.into(),
        };
        keepers.push(("In the outbox", rows.map(|rows| rows.into_iter().map(row).collect())));
    }
    Content::new("Scheduled", &Page { keepers, most: ROWS_PER_PAGE })
}

async fn in_transport(visit: &Visit) -> Result<Vec<Row>> {
    let upcoming = visit.operator().scheduled(ROWS_PER_PAGE).await?.into_iter();
    Ok(upcoming
        .map(|one| Row { destination: one.to.to_string(), due: one.due.into(), message: (&one.body).into() })
        .collect())
}
