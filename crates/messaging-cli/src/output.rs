//! Results on standard output, for people or as JSON Lines. Either way, no text from a message can steer a terminal.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use comfy_table::{CellAlignment, Table, presets};
use messaging_admin::display;
use messaging_core::{json, steers_display};
use messaging_ports::Body;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::terminal::note;

const WIDEST_CELL: usize = 160;
const PREVIEW_CHARACTERS: usize = 200;
const DEFAULT_TABLE_ROWS: usize = 100;

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Output {
    /// Print JSON Lines.
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Output {
    /// Tells what a command did.
    pub(crate) fn outcome(self, sentence: impl Display, fields: Value) -> Result<()> {
        if self.json { print_json(&fields) } else { print(sentence) }
    }

    /// Prints a message on one line. In JSON it is a CloudEvent, which `publish` reads.
    pub(crate) fn event(self, body: &Body) -> Result<()> {
        let envelope = match body {
            _ if self.json => return print_json(&body_json(body)?),
            Body::Envelope(envelope) => envelope,
            Body::Unreadable(unreadable) => {
                return print(format!("(unreadable) {}", display::line(&unreadable.reason, PREVIEW_CHARACTERS)));
            }
        };
        let (id, ty) = display::id_and_type(body);
        let time = envelope.time().map_or("-".into(), display::time);
        print(format!("{time}  {ty}  {id}  {}", display::preview(body, PREVIEW_CHARACTERS)))
    }

    /// Begins a list of up to `limit` rows. A table is laid out at its end, while JSON is printed as it comes.
    pub(crate) fn list(self, headings: &[&str], limit: usize) -> List {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(headings.iter().map(|heading| heading.to_uppercase()));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        List { table: (!self.json).then_some(table), rows: 0, limit }
    }
}

#[derive(clap::Args)]
pub(crate) struct Limit {
    /// The most to list [default: 100, and no limit with --json]
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
}

impl Limit {
    pub(crate) fn of(&self, output: Output) -> usize {
        self.limit.map_or(if output.json { usize::MAX } else { DEFAULT_TABLE_ROWS }, Into::into)
    }
}

pub(crate) struct List {
    table: Option<Table>,
    /// How many were offered, which is one over the limit if there are more.
    rows: usize,
    limit: usize,
}

impl List {
    /// Sets these columns to the right.
    pub(crate) fn numbers(mut self, columns: impl IntoIterator<Item = usize>) -> Self {
        for number in columns {
            if let Some(column) = self.table.as_mut().and_then(|table| table.column_mut(number)) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        self
    }

    /// How many more rows to offer: one more than fit, which tells whether the list is complete.
    pub(crate) fn wanted(&self) -> usize {
        self.limit.saturating_add(1).saturating_sub(self.rows)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows == 0
    }

    pub(crate) fn add(&mut self, cells: impl IntoIterator<Item = String>, record: &impl Serialize) -> Result<()> {
        self.rows += 1;
        match &mut self.table {
            _ if self.rows > self.limit => {}
            Some(table) => _ = table.add_row(cells.into_iter().map(|cell| display::line(&cell, WIDEST_CELL))),
            None => print_json(record)?,
        }
        Ok(())
    }

    pub(crate) fn finish(self, if_empty: &str) -> Result<()> {
        match self.table {
            Some(_) if self.rows == 0 => note(if_empty),
            Some(table) => print(table.trim_fmt())?,
            None => {}
        }
        if self.rows > self.limit {
            note(format!("Only the first {} are listed; raise --limit for more.", self.limit));
        }
        Ok(())
    }
}

pub(crate) fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Prints names and values in two columns.
pub(crate) fn print_pairs(pairs: &[(impl AsRef<str>, String)]) -> Result<()> {
    let width = pairs.iter().map(|(name, _)| name.as_ref().chars().count()).max().unwrap_or(0).min(WIDEST_CELL);
    pairs
        .iter()
        .try_for_each(|(name, value)| print(display::line(&format!("{:width$}  {value}", name.as_ref()), usize::MAX)))
}

pub(crate) fn print_json(record: &impl Serialize) -> Result<()> {
    let mut line = String::new();
    for character in serde_json::to_string(record)?.chars() {
        match character {
            // Unescaped, these can only be the layout of embedded data, and the others only stand within strings.
            '\n' | '\r' | '\t' => {}
            _ if steers_display(character) => write!(line, "\\u{:04x}", u32::from(character))?,
            _ => line.push(character),
        }
    }
    print(line)
}

/// Fields, and beside them the message, whose data is written exactly as it is stored.
#[derive(Serialize)]
pub(crate) struct WithMessage<'a> {
    #[serde(flatten)]
    pub(crate) fields: Value,
    #[serde(serialize_with = "serialize_body")]
    pub(crate) message: &'a Body,
}

fn serialize_body<S: serde::Serializer>(body: &&Body, serializer: S) -> Result<S::Ok, S::Error> {
    body_json(body).map_err(serde::ser::Error::custom)?.serialize(serializer)
}

fn body_json(body: &Body) -> serde_json::Result<Box<RawValue>> {
    match body {
        Body::Envelope(envelope) => serde_json::from_slice(&json::to_vec(envelope)),
        Body::Unreadable(it) => {
            let headers: BTreeMap<_, _> =
                it.properties.iter().map(|(name, value)| (name, String::from_utf8_lossy(value))).collect();
            to_raw_value(&json!({ "unreadable": it.reason, "headers": headers, "base64": STANDARD.encode(&it.bytes) }))
        }
    }
}
