use askama::Template;
use axum::http::StatusCode;
use messaging_saga::{SagaFilter, SagaRow, SagaSummary};
use serde::Deserialize;

use super::outbox::NoDatabase;
use super::page::{Answer, Asked, Content, PREVIEW_CHARACTERS, Problem, ROWS_PER_PAGE, Visit, When};
use crate::display;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    saga: String,
    id: String,
    running: bool,
    after_saga: String,
    after_id: String,
}

#[derive(Template)]
#[template(path = "sagas.html")]
struct List<'a> {
    visit: &'a Visit,
    search: &'a Search,
    sagas: Vec<SagaSummary>,
    rows: Vec<Row>,
    has_more: bool,
}

impl List<'_> {
    fn running(saga: &SagaSummary) -> String {
        display::at_least(saga.running, saga.exact)
    }
}

struct Row {
    instance: SagaRow,
    name: String,
    status: &'static str,
    preview: String,
    updated: When,
}

impl From<SagaRow> for Row {
    fn from(instance: SagaRow) -> Self {
        Self {
            name: display::line(&instance.id, PREVIEW_CHARACTERS),
            status: display::saga_status(&instance),
            preview: display::line(&instance.state, PREVIEW_CHARACTERS),
            updated: instance.updated.into(),
            instance,
        }
    }
}

pub(super) async fn list(visit: Visit, Asked(search): Asked<Search>) -> Answer {
    let Some(admin) = &visit.app.parts.sagas else {
        return Content::new("Sagas", &NoDatabase { title: "Sagas", has_outbox: visit.app.parts.outbox.is_some() });
    };
    let mut filter = SagaFilter::default();
    filter.saga = Some(search.saga.as_str()).filter(|saga| !saga.is_empty());
    filter.running_only = search.running;
    filter.after = Some((&search.after_saga, &search.after_id));
    let (sagas, found) = tokio::try_join!(admin.summary(), admin.list(filter, ROWS_PER_PAGE + 1))?;
    let has_more = found.len() > ROWS_PER_PAGE;
    let rows = found.into_iter().take(ROWS_PER_PAGE).map(Row::from).collect();
    Content::new("Sagas", &List { visit: &visit, search: &search, sagas, rows, has_more })
}

#[derive(Template)]
#[template(path = "saga.html")]
struct Instance<'a> {
    visit: &'a Visit,
    facts: Vec<(&'static str, String)>,
    state: String,
}

pub(super) async fn instance(visit: Visit, Asked(search): Asked<Search>) -> Answer {
    let missing = || Problem::new(StatusCode::NOT_FOUND, "No such instance", "It never began, or finished long ago.");
    let admin = visit.app.parts.sagas.as_ref().ok_or_else(missing)?;
    let row = admin.find(&search.saga, &search.id).await?.ok_or_else(missing)?;
    let (facts, state) = (display::saga_facts(&row), display::payload(row.state.as_bytes()));
    Content::new("Saga", &Instance { visit: &visit, facts, state })
}
