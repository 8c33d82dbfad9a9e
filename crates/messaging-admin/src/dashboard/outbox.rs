use askama::Template;
use axum::http::StatusCode;
use axum::response::Redirect;
use messaging_outbox::{DeadRow, Selection};
use serde::Deserialize;

use super::page::{Answer, Asked, Content, Done, Message, Problem, ROWS_PER_PAGE, Visit, When};
use super::trouble::{self, Trouble};
use crate::display;

/// What stands in for a section whose tables the dashboard was not given.
#[derive(Template)]
#[template(path = "no_database.html")]
pub(super) struct NoDatabase {
    pub(super) title: &'static str,
    pub(super) has_outbox: bool,
}

#[derive(Template)]
#[template(path = "outbox.html")]
struct Page<'a> {
    visit: &'a Visit,
    notice: Option<String>,
    troubles: Vec<Trouble>,
    figures: Vec<(&'static str, String)>,
    rows: Vec<Row>,
    next: Option<i64>,
}

struct Row {
    number: i64,
    destination: String,
    error: String,
    attempts: u32,
    at: When,
    message: Message,
}

impl From<DeadRow> for Row {
    fn from(row: DeadRow) -> Self {
        let DeadRow { entry, at, attempts, error, .. } = row;
        let (number, destination) = (entry.id, entry.destination.clone());
        Self { number, destination, error, attempts, at: at.into(), message: entry.into() }
    }
}

#[derive(Deserialize)]
pub(super) struct Place {
    after: Option<i64>,
}

pub(super) async fn page(visit: Visit, Asked(place): Asked<Place>, Asked(done): Asked<Done>) -> Answer {
    let Some(outbox) = &visit.app.parts.outbox else {
        return Content::new("Outbox", &NoDatabase { title: "Outbox", has_outbox: false });
    };
    let (status, dead) = tokio::try_join!(outbox.status(), outbox.dead_letters(place.after, ROWS_PER_PAGE))?;
    let last = dead.last().map(|row| row.entry.id);
    let has_more = last.is_some() && !outbox.dead_letters(last, 1).await?.is_empty();
    let page = Page {
        visit: &visit,
        notice: done.notice(),
        troubles: trouble::of_outbox(&status),
        figures: display::outbox_figures(&status).into(),
        rows: dead.into_iter().map(Row::from).collect(),
        next: last.filter(|_| has_more),
    };
    Content::new("Outbox", &page)
}

#[derive(Deserialize)]
pub(super) struct Which {
    row: Option<i64>,
    #[serde(default)]
    all: bool,
}

pub(super) async fn redrive(visit: Visit, Asked(which): Asked<Which>) -> Answer<Redirect> {
    let none = || Problem::new(StatusCode::NOT_FOUND, "No outbox", "This dashboard was started without one.");
    let outbox = visit.app.parts.outbox.clone().ok_or_else(none)?;
    let redrive = async move {
        outbox.redrive(if which.all { Selection::All } else { Selection::Ids(which.row.as_slice()) }).await
    };
    visit.change("/outbox?redriven=", redrive).await
}
