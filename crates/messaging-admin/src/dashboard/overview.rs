use askama::Template;
use axum::response::Html;
use messaging_core::{Error, Timestamp};
use messaging_ports::QueueStatus;

use super::chart::Chart;
use super::page::{Answer, Content, Visit};
use super::sampler::Reading;
use super::trouble::{self, Severity, Trouble};
use crate::display;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    visit: &'a Visit,
    live: Live<'a>,
}

/// The part that the page's script fetches again and again.
#[derive(Template)]
#[template(path = "overview_live.html")]
struct Live<'a> {
    visit: &'a Visit,
    counted_at: String,
    has_estimates: bool,
    troubles: Vec<Trouble>,
    charts: [Chart; 2],
    headings: [&'static str; 6],
    /// `None` if they could not be read.
    rows: Option<Vec<Row>>,
}

struct Row {
    topic: String,
    subscriber: Option<String>,
    severity: Option<Severity>,
    cells: Vec<Cell>,
}

struct Cell {
    heading: &'static str,
    text: String,
    is_faint: bool,
    path: Option<String>,
}

pub(super) async fn page(visit: Visit) -> Answer {
    let reading = visit.app.reading().await;
    Content::new("Overview", &Overview { visit: &visit, live: Live::new(&visit, &reading) })
}

pub(super) async fn live(visit: Visit) -> Answer<Html<String>> {
    let reading = visit.app.reading().await;
    Ok(Html(Live::new(&visit, &reading).render()?))
}

impl<'a> Live<'a> {
    fn has_queues(&self) -> bool {
        self.rows.as_ref().is_some_and(|rows| !rows.is_empty())
    }

    fn new(visit: &'a Visit, reading: &Reading) -> Self {
        let unreadable = |what: &str, error: &Error| {
            let (what, place) = (format!("Cannot read the {what}"), messaging_core::scrub(&error.to_string()));
            vec![Trouble { severity: Severity::Critical, what, place, path: None }]
        };
        let mut troubles = match &reading.queues {
            Ok(queues) => queues.iter().flat_map(|queue| trouble::of_queue(queue, reading.at)).collect(),
            Err(error) => unreadable("queues", error),
        };
        troubles.extend(
            reading.outbox.iter().flat_map(|outbox| {
                outbox.as_ref().map_or_else(|error| unreadable("outbox", error), trouble::of_outbox)
            }),
        );
        troubles.sort_by_key(|trouble| trouble.severity);

        let rows = reading.queues.as_ref().ok().map(|queues| {
            let mut rows: Vec<_> = queues.iter().map(|queue| Row::new(queue, reading.at)).collect();
            rows.sort_by_key(|row| (row.severity.is_none(), row.severity));
            rows
        });
        let any = |test: fn(&QueueStatus) -> bool| reading.queues.iter().flatten().any(test);
        let charts = [
            Chart::new("Backlog", "backlog", reading, |totals| totals.waiting, any(|queue| queue.waiting_is_estimate)),
            Chart::new("Dead letters", "dead", reading, |totals| totals.dead, false),
        ];
        let has_estimates = any(|queue| queue.waiting_is_estimate || queue.scheduled_is_estimate);
        Self {
            visit,
            counted_at: display::time(reading.at),
            has_estimates,
            troubles,
            charts,
            headings: display::QUEUE_HEADINGS,
            rows,
        }
    }
}

impl Row {
    fn new(queue: &QueueStatus, now: Timestamp) -> Self {
        let cell = |(heading, text): (&'static str, String)| {
            let is_faint = matches!(text.as_str(), "0" | "~0" | "-" | "unknown");
            let path = (heading == "Dead" && !is_faint).then(|| trouble::dead_letters_path(queue));
            Cell { heading, text, is_faint, path }
        };
        Self {
            topic: queue.topic.to_string(),
            subscriber: queue.subscriber.as_ref().map(ToString::to_string),
            severity: trouble::of_queue(queue, now).iter().map(|trouble| trouble.severity).min(),
            cells: display::QUEUE_HEADINGS.into_iter().zip(display::queue_figures(queue, now)).map(cell).collect(),
        }
    }
}
