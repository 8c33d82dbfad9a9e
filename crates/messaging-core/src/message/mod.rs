mod contract;
mod message_type;
mod registry;
mod serialization;
mod type_map;

pub use contract::Contract;
pub use message_type::MessageType;
pub use registry::{Registry, RegistryBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use serialization::Serialization;

/// A type that can be published and handled. Derive it: see [the macro](macro@crate::Message).
///
/// `()`, `bool`, `String` and the numbers are messages too, to serve as replies.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a message",
    note = "add `#[derive(Message)]` to it, or wrap a type of another crate in `Foreign` or `Protobuf`",
    note = "a list or an `Option` goes in a field of such a type; to publish each item of a list, use `publish_many`"
)]
pub trait Message: Send + Sync + Sized + 'static {
    /// What a handler answers with: `()` for an event or a command.
    type Reply: Message;

    /// What the type says about itself. A contract given to the registry overrides it, setting by setting.
    fn contract() -> Contract<Self>;

    /// How it becomes bytes.
    fn serialization() -> Serialization<Self>;
}

macro_rules! std_messages {
    ($($ty:ty = $name:expr),+) => {$(
        impl Message for $ty {
            type Reply = ();

            fn contract() -> Contract<Self> {
                Contract::new().identity(concat!("urn:message:std:", $name))
            }

            fn serialization() -> Serialization<Self> {
                Serialization::serde()
            }
        }
    )+};
}

std_messages!(() = "unit", bool = "bool", String = "string", f32 = "f32", f64 = "f64");
std_messages!(i8 = "i8", i16 = "i16", i32 = "i32", i64 = "i64", i128 = "i128", isize = "isize");
std_messages!(u8 = "u8", u16 = "u16", u32 = "u32", u64 = "u64", u128 = "u128", usize = "usize");

/// Makes a message of a serde type from another crate. Register it with a [`Contract`] that names its identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Foreign<T>(pub T);

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Message for Foreign<T> {
    type Reply = ();

    fn contract() -> Contract<Self> {
        Contract::new()
    }

    fn serialization() -> Serialization<Self> {
        Serialization::serde()
    }
}

/// Makes a message of a prost type from another crate. Register it with a [`Contract`] that names its identity.
#[cfg(feature = "protobuf")]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Protobuf<T>(pub T);

#[cfg(feature = "protobuf")]
impl<T: prost::Message + Default + 'static> Message for Protobuf<T> {
    type Reply = ();

    fn contract() -> Contract<Self> {
        Contract::new()
    }

    fn serialization() -> Serialization<Self> {
        Serialization::from_prost(
            |message, out| serialization::encode_prost(&message.0, out),
            |data| serialization::decode_prost(data).map(Self),
        )
    }
}
