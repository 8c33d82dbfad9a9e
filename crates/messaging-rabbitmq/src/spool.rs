//! Bounds the bytes of messages that wait in memory.
//!
//! AMQP limits what the broker sends ahead by count only, and a message cannot be sent back without losing its place or
//! counting as a crash. So what exceeds the bound waits in temporary files. The broker still has it, unacknowledged.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once, Weak};

use lapin::protocol::basic::{gen_properties, parse_properties};
use messaging_core::Bytes;
use parking_lot::Mutex;

use crate::call::{CallError, Called};
use crate::wire::Raw;

/// What one consumer keeps in memory, besides what it has lent out.
pub(crate) const MEMORY_BYTES: usize = 32 << 20;
/// A file takes no more messages past this size, and goes away with its last one.
const FILE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct Spool {
    in_memory: Arc<AtomicUsize>,
    newest: Mutex<Weak<Mutex<File>>>,
}

/// A message that waits.
pub(crate) struct Kept {
    size: usize,
    place: Place,
}

enum Place {
    Memory { raw: Arc<Raw>, in_memory: Arc<AtomicUsize> },
    File { extent: Extent, fingerprint: u64 },
}

/// The properties as AMQP encodes them, and then the body.
#[derive(Clone)]
struct Extent {
    file: Arc<Mutex<File>>,
    start: u64,
    length: usize,
}

impl Spool {
    /// Blocks while it writes, if there is no room in memory.
    pub(crate) fn keep(&self, raw: Arc<Raw>) -> Kept {
        static COMPLAINT: Once = Once::new();
        let size = raw.size();
        if self.in_memory.load(Ordering::Relaxed).saturating_add(size) > MEMORY_BYTES {
            match self.write(&raw) {
                Ok(extent) => return Kept { size, place: Place::File { extent, fingerprint: raw.fingerprint() } },
                Err(error) => COMPLAINT.call_once(|| {
                    tracing::warn!(%error, "prefetched messages stay in memory; set TMPDIR to a writable folder");
                }),
            }
        }
        self.in_memory.fetch_add(size, Ordering::Relaxed);
        Kept { size, place: Place::Memory { raw, in_memory: self.in_memory.clone() } }
    }

    fn write(&self, raw: &Raw) -> io::Result<Extent> {
        let properties = gen_properties(&raw.properties)(Vec::new().into()).map_err(io::Error::other)?.write;
        let mut newest = self.newest.lock();
        let shared = match newest.upgrade() {
            Some(file) if file.lock().metadata()?.len() < FILE_BYTES => file,
            _ => Arc::new(Mutex::new(tempfile::tempfile()?)),
        };
        *newest = Arc::downgrade(&shared);
        let mut file = shared.lock();
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(&properties)?;
        file.write_all(&raw.body)?;
        Ok(Extent { file: shared.clone(), start, length: properties.len() + raw.body.len() })
    }
}

impl Kept {
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(self.place, Place::Memory { .. })
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        match &self.place {
            Place::Memory { raw, .. } => raw.fingerprint(),
            Place::File { fingerprint, .. } => *fingerprint,
        }
    }

    pub(crate) async fn read(&self) -> Called<Arc<Raw>> {
        let extent = match &self.place {
            Place::Memory { raw, .. } => return Ok(raw.clone()),
            Place::File { extent, .. } => extent.clone(),
        };
        let read = tokio::task::spawn_blocking(move || extent.read()).await.unwrap_or_else(|error| Err(error.into()));
        read.map(Arc::new).map_err(|error| CallError::new(format_args!("a temporary file is unreadable: {error}")))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if let Place::Memory { in_memory, .. } = &self.place {
            in_memory.fetch_sub(self.size, Ordering::Relaxed);
        }
    }
}

impl Extent {
    fn read(&self) -> io::Result<Raw> {
        let mut bytes = vec![0; self.length];
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.start))?;
        file.read_exact(&mut bytes)?;
        let bytes = Bytes::from(bytes);
        let (body, properties) = parse_properties(&bytes[..]).map_err(|_| io::ErrorKind::InvalidData)?;
        Ok(Raw { properties, body: bytes.slice_ref(body) })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use lapin::BasicProperties;

    use super::*;
    use crate::layout::text;

    #[tokio::test]
    async fn any_mix_of_sizes_keeps_to_the_bound_and_comes_back_whole() {
        let (spool, mut waiting, mut random) = (Spool::default(), VecDeque::new(), fastrand::Rng::with_seed(7));
        let filler = Bytes::from((0..=250).collect::<Vec<u8>>().repeat(20_000));
        for number in 0..80 {
            let body = filler.slice(number..number + random.choice([0, 300, 4 << 20, 4 << 20]).unwrap());
            let mut raw = Raw { properties: BasicProperties::default().with_message_id("m".into()), body };
            raw.set_header("own", text(&"x".repeat(random.usize(..100_000))));
            waiting.push_back((spool.keep(Arc::new(raw.clone())), raw));
            if random.u8(..5) == 0 {
                waiting.pop_front();
            }
            let in_memory = waiting.iter().filter(|(kept, _)| kept.is_in_memory());
            assert!(in_memory.map(|(_, raw)| raw.size()).sum::<usize>() <= MEMORY_BYTES);
        }
        for (kept, raw) in waiting {
            let read = kept.read().await.unwrap();
            assert!(read.body == raw.body && read.properties == raw.properties);
            assert_eq!(kept.fingerprint(), raw.fingerprint());
        }
        assert_eq!((spool.in_memory.load(Ordering::Relaxed), spool.newest.lock().strong_count()), (0, 0));
    }
}
