use std::any::type_name;
use std::fmt;
use std::sync::Arc;

#[cfg(feature = "protobuf")]
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{self, Codecs, Selected};
use crate::error::Quoted;
use crate::{BoxError, Codec, Envelope, Error, ErrorKind, Result, media_type};

type Encode<M> = fn(&M, &mut Vec<u8>) -> Result<()>;

/// How a [`Message`](crate::Message) becomes bytes: through serde and a codec, or through prost.
pub struct Serialization<M>(Library<M>);

enum Library<M> {
    Serde(SerdeCalls<M>),
    #[cfg(feature = "protobuf")]
    Prost(Encode<M>, fn(Bytes) -> Result<M>),
}

struct SerdeCalls<M> {
    to_json: Encode<M>,
    from_json: fn(&[u8]) -> Result<M>,
    erase: fn(&M) -> &dyn erased_serde::Serialize,
    from_erased: FromErased<M>,
}

type FromErased<M> = fn(&mut dyn erased_serde::Deserializer<'_>) -> Result<M, erased_serde::Error>;

/// A serialization bound to one content type.
pub(super) enum Format<M> {
    Json(Encode<M>, fn(&[u8]) -> Result<M>),
    Erased(Arc<dyn Codec>, fn(&M) -> &dyn erased_serde::Serialize, FromErased<M>),
    #[cfg(feature = "protobuf")]
    Prost(Encode<M>, fn(Bytes) -> Result<M>),
}

impl<M> Serialization<M> {
    /// Through serde: JSON, or any other [`Codec`].
    pub fn serde() -> Self
    where
        M: Serialize + DeserializeOwned,
    {
        Self(Library::Serde(SerdeCalls {
            to_json: codec::json::encode,
            from_json: codec::json::decode,
            erase: |message| message,
            from_erased: |deserializer| erased_serde::deserialize(deserializer),
        }))
    }

    /// Through prost, as `application/protobuf`.
    #[cfg(feature = "protobuf")]
    pub fn protobuf() -> Self
    where
        M: prost::Message + Default,
    {
        Self::from_prost(encode_prost, decode_prost)
    }

    #[cfg(feature = "protobuf")]
    pub(super) fn from_prost(encode: Encode<M>, decode: fn(Bytes) -> Result<M>) -> Self {
        Self(Library::Prost(encode, decode))
    }

    pub(super) fn default_content_type(&self) -> &'static str {
        match self.0 {
            Library::Serde(_) => media_type::JSON,
            #[cfg(feature = "protobuf")]
            Library::Prost(..) => "application/protobuf",
        }
    }

    pub(super) fn format(&self, content_type: &str, codecs: &Codecs) -> Result<Format<M>> {
        match &self.0 {
            Library::Serde(calls) => match codecs.select(content_type) {
                Some(Selected::Json) => Ok(Format::Json(calls.to_json, calls.from_json)),
                Some(Selected::Erased(codec)) => Ok(Format::Erased(codec, calls.erase, calls.from_erased)),
                None if media_type::is_xml(content_type) => {
                    Err(no_codec(content_type, type_name::<M>(), "turn on the `xml` feature of messaging-core"))
                }
                None => Err(no_codec(content_type, type_name::<M>(), "register a codec for it")),
            },
            #[cfg(feature = "protobuf")]
            Library::Prost(encode, decode) if media_type::is_protobuf(content_type) => {
                Ok(Format::Prost(*encode, *decode))
            }
            #[cfg(feature = "protobuf")]
            Library::Prost(..) => Err(no_codec(content_type, type_name::<M>(), "a prost type is only Protobuf")),
        }
    }
}

impl<M> fmt::Debug for Serialization<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Serialization").field(&self.default_content_type()).finish()
    }
}

impl<M> Format<M> {
    pub(super) fn encode(&self, message: &M, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Json(encode, _) => encode(message, out),
            Self::Erased(codec, erase, _) => codec.encode(erase(message), out).map_err(without_payload),
            #[cfg(feature = "protobuf")]
            Self::Prost(encode, _) => encode(message, out),
        }
    }

    pub(super) fn decode(&self, envelope: &Envelope) -> Result<M> {
        let data = envelope.data();
        match self {
            // An event without data is read as `null`, which suits unit types.
            Self::Json(_, decode) => match data {
                Some(data) if envelope.contents().data_is_checked_json => decode(data),
                Some(data) => codec::json::check_nesting(data).and_then(|()| decode(data)),
                None => decode(b"null").map_err(|_| Error::envelope("the event has no data")),
            },
            Self::Erased(codec, _, deserialize) => {
                let mut message = None;
                let mut visit = |deserializer: &mut dyn erased_serde::Deserializer<'_>| {
                    deserialize(deserializer).map(|decoded| message = Some(decoded))
                };
                codec.decode(data.map_or(&[], |data| data), &mut visit).map_err(without_payload)?;
                message.ok_or_else(|| Error::envelope("the codec gave no message"))
            }
            #[cfg(feature = "protobuf")]
            Self::Prost(_, decode) => decode(data.cloned().unwrap_or_default()),
        }
    }
}

#[cfg(feature = "protobuf")]
pub(super) fn encode_prost<T: prost::Message>(message: &T, out: &mut Vec<u8>) -> Result<()> {
    message.encode(out).map_err(|error| Error::envelope(error.to_string()))
}

/// prost's errors name fields and never quote values.
#[cfg(feature = "protobuf")]
pub(super) fn decode_prost<T: prost::Message + Default>(data: Bytes) -> Result<T> {
    T::decode(data).map_err(|error| Error::envelope(error.to_string()))
}

fn without_payload(error: BoxError) -> Error {
    error.downcast::<Error>().map_or_else(|other| Error::envelope(codec::describe(&other.to_string())), |own| *own)
}

fn no_codec(content_type: &str, rust_type: &str, advice: &str) -> Error {
    Error::new(
        ErrorKind::MissingCodec,
        format!("no codec handles {} for `{rust_type}`: {advice}", Quoted(content_type)),
    )
}
