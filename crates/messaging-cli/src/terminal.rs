//! Talking with a person. It goes to standard error, so that standard output holds only results.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW_EVERY: Duration = Duration::from_millis(120);

pub(crate) fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Do not ask first.
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails unless the answer is yes.
    pub(crate) fn ask(&self, question: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        _ = write!(io::stderr(), "{question} [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ensure!(agreed, "nothing was changed; answer `y`, or pass --yes");
        Ok(())
    }
}

/// A bar if the total is known, and else a running count. It is drawn only on a terminal, and clears when dropped.
pub(crate) fn progress(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} {wide_bar} {human_pos}/{human_len}, {eta} left",
        None => "{spinner} {msg} {human_pos}",
    };
    draw(doing, total, template)
}

/// Like [`progress`], for work that tells nothing until it is done.
pub(crate) fn spinner(doing: &'static str) -> ProgressBar {
    draw(doing, None, "{spinner} {msg} {elapsed}")
}

fn draw(doing: &'static str, total: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(REDRAW_EVERY);
    }
    bar
}
