//! The sizes beyond which a message is refused.

use crate::{Error, ErrorKind};

/// The largest message, attributes included. A transport may accept less.
pub const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;

/// The most that one message's attributes, extensions and headers may take together.
pub const MAX_METADATA_BYTES: usize = 64 * 1024;

/// The deepest nesting of JSON or XML data.
pub const MAX_NESTING: usize = 128;

/// The most message types that one [`Registry`](crate::Registry) holds.
pub const MAX_MESSAGE_TYPES: usize = 10_000;

pub(crate) fn too_deep() -> Error {
    Error::new(ErrorKind::TooLarge, format!("the value is nested deeper than the limit of {MAX_NESTING} levels"))
}
