//! A total over time, as an SVG of 100 by 100 units that the page stretches.

use std::fmt::Write;
use std::time::Duration;

use askama::Template;

use super::sampler::{Reading, Totals};
use crate::display;

const SHORTEST_SPAN: Duration = Duration::from_secs(30);
/// After a longer silence nobody was looking, and the line breaks.
const LONGEST_GAP: Duration = Duration::from_secs(90);

#[derive(Template)]
#[template(path = "chart.html")]
pub(super) struct Chart {
    title: &'static str,
    class: &'static str,
    current: String,
    top: String,
    span: String,
    line: String,
    area: String,
}

impl Chart {
    pub(super) fn new(
        title: &'static str,
        class: &'static str,
        reading: &Reading,
        of: fn(&Totals) -> Option<u64>,
        is_estimate: bool,
    ) -> Self {
        let history: Vec<_> =
            reading.history.iter().map(|totals| (display::age(totals.at, reading.at), of(totals))).collect();
        let span = history.first().map_or(SHORTEST_SPAN, |(age, _)| SHORTEST_SPAN.max(*age));
        let top = round_up(history.iter().filter_map(|(_, value)| *value).max().unwrap_or(0));
        let place = |&(age, value): &(Duration, Option<u64>)| {
            Some((100.0 * (1.0 - age.div_duration_f64(span)), 100.0 * (1.0 - value? as f64 / top as f64)))
        };
        let (mut line, mut area) = (String::new(), String::new());
        for run in history.chunk_by(|a, b| a.1.is_some() && b.1.is_some() && a.0.abs_diff(b.0) <= LONGEST_GAP) {
            let points: Vec<_> = run.iter().filter_map(place).collect();
            let Some((left, first)) = points.first() else { continue };
            let path: String = points.iter().map(|(x, y)| format!("L{x:.1} {y:.1}")).collect();
            _ = write!(line, "M{left:.1} {first:.1}{path}");
            _ = write!(area, "M{left:.1} 100{path}V100Z");
        }
        let current = display::estimate(history.last().and_then(|(_, value)| *value), is_estimate);
        Self { title, class, current, top: display::number(top), span: display::duration(span), line, area }
    }
}

/// The next of 10, 20, 50, 100 and so on that is above `value`.
fn round_up(value: u64) -> u64 {
    let mut steps = (1..19).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)));
    steps.find(|step| *step > value).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use messaging_core::Timestamp;

    use super::*;

    #[test]
    fn the_line_breaks_where_nothing_is_known() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let samples = [(0, Some(0)), (10, Some(5)), (20, None), (30, Some(5)), (200, Some(9))];
        let history = samples.map(|(second, waiting)| Totals { at: at(second), waiting, dead: None }).into();
        let reading = Reading { at: at(200), queues: Ok(Vec::new()), outbox: None, history };
        let chart = Chart::new("", "", &reading, |totals| totals.waiting, false);
        assert_eq!(chart.line, "M0.0 100.0L0.0 100.0L5.0 50.0M15.0 50.0L15.0 50.0M100.0 10.0L100.0 10.0");
        let unknown = Chart::new("", "", &reading, |totals| totals.dead, false);
        assert_eq!([unknown.line, unknown.current], ["", "unknown"]);
    }
}
