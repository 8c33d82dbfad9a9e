use askama::Template;
use axum::http::StatusCode;
use axum::response::Redirect;
use futures::TryStreamExt;
use messaging_ports::{DeadGroup, DeadLetter};
use serde::Deserialize;

use super::page::{Answer, Asked, Content, Done, Message, PREVIEW_CHARACTERS, Problem, ROWS_PER_PAGE, Visit, When};
use super::search::Search;
use crate::{Chosen, display};

#[derive(Template)]
#[template(path = "dead_groups.html")]
struct Groups<'a> {
    visit: &'a Visit,
    notice: Option<String>,
    /// What is wrong with the search.
    mistake: Option<String>,
    search: &'a Search,
    groups: Vec<Group>,
    has_more: bool,
}

struct Group {
    dead: DeadGroup,
    count: String,
    latest: When,
    query: String,
}

pub(super) async fn groups(
    visit: Visit,
    Asked(search): Asked<Search>,
    Asked(done): Asked<Done>,
) -> Answer<(StatusCode, Content)> {
    let (status, found, mistake) = match search.filter() {
        Ok(filter) => (StatusCode::OK, visit.operator().dead_groups(&filter, ROWS_PER_PAGE + 1).await?, None),
        // The form stays, so that it can be corrected.
        Err(problem) => (StatusCode::BAD_REQUEST, Vec::new(), Some(problem.detail)),
    };
    let has_more = found.len() > ROWS_PER_PAGE;
    let group = |dead: DeadGroup| Group {
        count: display::number(dead.count),
        latest: dead.latest.into(),
        query: search.within(&dead).query(),
        dead,
    };
    let groups = found.into_iter().take(ROWS_PER_PAGE).map(group).collect();
    let page = Groups { visit: &visit, notice: done.notice(), mistake, search: &search, groups, has_more };
    Ok((status, Content::new("Dead letters", &page)?))
}

#[derive(Deserialize)]
pub(super) struct Place {
    after: Option<String>,
}

#[derive(Template)]
#[template(path = "dead_letters.html")]
struct Letters<'a> {
    visit: &'a Visit,
    search: &'a Search,
    query: String,
    rows: Vec<Row>,
    next: Option<String>,
}

struct Row {
    handle: String,
    id: String,
    ty: String,
    preview: String,
    attempts: u32,
    at: When,
}

impl From<DeadLetter> for Row {
    fn from(letter: DeadLetter) -> Self {
        let (id, ty) = display::id_and_type(&letter.body);
        let preview = display::preview(&letter.body, PREVIEW_CHARACTERS);
        Self { handle: letter.handle, id, ty, preview, attempts: letter.history.failures, at: letter.at.into() }
    }
}

pub(super) async fn letters(visit: Visit, Asked(search): Asked<Search>, Asked(place): Asked<Place>) -> Answer {
    let filter = search.narrow_filter()?;
    let letters = visit.operator().dead_letters(&filter, place.after, ROWS_PER_PAGE + 1);
    let mut rows: Vec<_> = letters.map_ok(Row::from).try_collect().await?;
    let has_more = rows.len() > ROWS_PER_PAGE;
    rows.truncate(ROWS_PER_PAGE);
    let next = rows.last().filter(|_| has_more).map(|last| last.handle.clone());
    Content::new("Dead letters", &Letters { visit: &visit, search: &search, query: search.query(), rows, next })
}

#[derive(Template)]
#[template(path = "dead_letter.html")]
struct Letter<'a> {
    visit: &'a Visit,
    query: String,
    letter: &'a DeadLetter,
    at: When,
    message: Message,
}

pub(super) async fn letter(visit: Visit, Asked(search): Asked<Search>) -> Answer {
    let filter = search.narrow_filter()?;
    let gone = || Problem::new(StatusCode::NOT_FOUND, "This dead letter is gone", "It has been redriven or purged.");
    let letter = visit.operator().dead_letters(&filter, None, 1).try_next().await?.ok_or_else(gone)?;
    let query = Search { handle: letter.handle.clone(), ..Search::default() }.query();
    let (at, message) = (letter.at.into(), Message::from(&letter.body));
    Content::new("Dead letter", &Letter { visit: &visit, query, letter: &letter, at, message })
}

#[derive(Template)]
#[template(path = "dead_purge.html")]
struct ConfirmPurge<'a> {
    visit: &'a Visit,
    search: &'a Search,
    chosen: Chosen,
}

pub(super) async fn confirm_purge(visit: Visit, Asked(mut search): Asked<Search>) -> Answer {
    let chosen = visit.operator().choose(&search.narrow_filter()?).await?;
    search.before = chosen.filter.before.map(|end| end.to_string()).unwrap_or_default();
    Content::new("Purge", &ConfirmPurge { visit: &visit, search: &search, chosen })
}

pub(super) async fn purge(visit: Visit, Asked(search): Asked<Search>) -> Answer<Redirect> {
    let (operator, filter) = (visit.operator().clone(), search.narrow_filter()?);
    visit.change("/dead?purged=", async move { operator.purge(&filter).await }).await
}

pub(super) async fn redrive(visit: Visit, Asked(search): Asked<Search>) -> Answer<Redirect> {
    let (operator, filter) = (visit.operator().clone(), search.narrow_filter()?);
    visit.change("/dead?redriven=", async move { operator.redrive(&filter).await }).await
}
