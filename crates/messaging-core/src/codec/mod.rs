//! Payload formats for serde types. JSON is built in, and XML comes with the `xml` feature.

pub(crate) mod json;
mod long_strings;
mod problem;
#[cfg(feature = "xml")]
mod xml;

use std::sync::Arc;

pub use erased_serde;
pub(crate) use problem::describe;

use crate::{BoxError, Error, ErrorKind, Result, media_type};

/// What a [`Codec`] calls with its deserializer, to have the message read from it.
pub type Visit<'a> = dyn FnMut(&mut dyn erased_serde::Deserializer<'_>) -> Result<(), erased_serde::Error> + 'a;

/// A payload format for serde types, given to [`RegistryBuilder::codec`](crate::RegistryBuilder::codec).
///
/// The text of a codec's errors is not shown, since it may quote the payload, unless the error is an [`Error`].
pub trait Codec: Send + Sync + 'static {
    /// The label of what it writes. It reads whatever has this type, ignoring case and parameters.
    fn content_type(&self) -> &str;

    /// Appends `message` to `out`.
    fn encode(&self, message: &dyn erased_serde::Serialize, out: &mut Vec<u8>) -> Result<(), BoxError>;

    /// Calls `visit` with a deserializer of `data`. A format that nests must limit its depth.
    fn decode(&self, data: &[u8], visit: &mut Visit<'_>) -> Result<(), BoxError>;
}

/// The codec that a content type selects.
#[derive(Clone)]
pub(crate) enum Selected {
    /// The built-in JSON codec, which is called without type erasure.
    Json,
    Erased(Arc<dyn Codec>),
}

/// The application's codecs, which go before the built-in ones.
#[derive(Clone, Default)]
pub(crate) struct Codecs(Arc<[Arc<dyn Codec>]>);

impl Codecs {
    pub(crate) fn new(codecs: Vec<Arc<dyn Codec>>) -> Result<Self> {
        for (at, codec) in codecs.iter().enumerate() {
            let content_type = codec.content_type();
            if !media_type::is_valid(content_type) {
                let message = format!("the codec's content type `{content_type}` is not a media type");
                return Err(Error::new(ErrorKind::InvalidConfiguration, message));
            }
            if codecs.iter().take(at).any(|earlier| media_type::same(earlier.content_type(), content_type)) {
                let message = format!("two codecs are registered for `{content_type}`: remove one");
                return Err(Error::new(ErrorKind::DuplicateRegistration, message));
            }
        }
        Ok(Self(codecs.into()))
    }

    pub(crate) fn select(&self, content_type: &str) -> Option<Selected> {
        if let Some(codec) = self.0.iter().find(|codec| media_type::same(codec.content_type(), content_type)) {
            return Some(Selected::Erased(codec.clone()));
        }
        #[cfg(feature = "xml")]
        if media_type::is_xml(content_type) {
            return Some(Selected::Erased(Arc::new(xml::Xml)));
        }
        media_type::is_json(content_type).then_some(Selected::Json)
    }
}
