use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use futures::stream;
use messaging_admin::display::counted;
use messaging_core::{Bytes, Destination, Envelope, Error, ErrorKind, Identity, Source, Topic, json, segment};
use serde_json::json;

use crate::event_file::EventFile;
use crate::output::Output;
use crate::target::Target;
use crate::{report, terminal};

const MOST_REPORTED: u64 = 20;

#[derive(clap::Args)]
pub(crate) struct Command {
    /// The topic.
    topic: Topic,
    /// One CloudEvent, a JSON array of them, or JSON Lines. `-` is standard input.
    file: PathBuf,
    /// Take each JSON object as the data of a new message of this type.
    #[arg(long = "type", value_name = "TYPE")]
    ty: Option<Identity>,
    /// The source of those messages.
    #[arg(long, requires = "ty", default_value = "/messaging")]
    source: Source,
    /// Their key, which keeps them in order.
    #[arg(long, requires = "ty")]
    key: Option<String>,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, output: Output) -> Result<()> {
        let operator = target.operator().await?;
        let (topic, is_plain) = (self.topic.clone(), self.ty.is_some());
        let (mut spool, total) =
            check(self.events(operator.transport().capabilities().max_message_bytes())?, is_plain)?;
        let unreadable = |error| Error::new(ErrorKind::Storage, format!("cannot read the temporary file: {error}"));
        let envelopes = std::iter::from_fn(|| read(&mut spool).map_err(unreadable).transpose());
        let (to, bar) = (Destination::Topic(topic.clone()), terminal::progress("Publishing", Some(total)));
        let sent = operator.send(&to, stream::iter(envelopes), move |sent| bar.set_position(sent)).await?;
        output.outcome(format!("Published {} to {topic}.", counted(sent, "message")), json!({ "published": sent }))?;
        // Any name is accepted, so this is the only sign of a mistyped one.
        if !output.json && operator.queues_of(Some(&topic), None).await.is_ok_and(|queues| queues.is_empty()) {
            terminal::note(format!("Topic {topic} has no subscriber yet. Check its name."));
        }
        Ok(())
    }

    fn events(self, largest_message: usize) -> Result<EventFile> {
        let Self { file, ty, source, key, .. } = self;
        let read = move |text: &[u8]| {
            let mut envelope = match &ty {
                None => json::from_slice(text)?,
                Some(ty) => {
                    let mut envelope = Envelope::new(&source, ty);
                    envelope.set_data("application/json", Bytes::copy_from_slice(text))?;
                    envelope
                }
            };
            key.iter().try_for_each(|key| envelope.set_key(key))?;
            envelope.check_limits(largest_message).map(|()| envelope)
        };
        EventFile::open_with(&file, Box::new(read))
    }
}

/// Copies the events to a temporary file, since a pipe cannot be read twice and a file may change meanwhile.
fn check(events: EventFile, is_plain: bool) -> Result<(BufReader<File>, u64)> {
    let no_room = "cannot write a temporary file; set TMPDIR to a folder with room";
    let mut spool = BufWriter::new(tempfile::tempfile().context(no_room)?);
    let (bar, mut accepted, mut refused) = (terminal::progress("Checking", None), 0, 0);
    let mut has_other_json = false;
    for event in events {
        bar.inc(1);
        match event {
            Ok(envelope) => {
                write(&mut spool, &envelope).context(no_room)?;
                accepted += 1;
            }
            Err(error) => {
                refused += 1;
                has_other_json |=
                    error.downcast_ref::<Error>().is_some_and(|error| error.kind() != ErrorKind::TooLarge);
                if refused <= MOST_REPORTED {
                    bar.suspend(|| report(&error));
                }
            }
        }
    }
    let hint = if accepted == 0 && has_other_json && !is_plain { " (plain JSON needs --type)" } else { "" };
    ensure!(refused == 0, "nothing was published: {} refused{hint}", counted(refused, "event"));
    let mut spool = spool.into_inner().context(no_room)?;
    spool.rewind()?;
    Ok((BufReader::new(spool), accepted))
}

fn write(spool: &mut impl Write, envelope: &Envelope) -> io::Result<()> {
    let mut packed = Vec::new();
    segment::pack([envelope], &mut packed);
    spool.write_all(&packed.len().to_ne_bytes())?;
    spool.write_all(&packed)
}

fn read(spool: &mut BufReader<File>) -> Result<Option<Envelope>> {
    if spool.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; size_of::<usize>()];
    spool.read_exact(&mut length)?;
    let mut packed = vec![0; usize::from_ne_bytes(length)];
    spool.read_exact(&mut packed)?;
    Ok(segment::unpack(packed.into())?.pop())
}
