/// An attribute with a place of its own in every envelope. The numbers are part of the segment format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    Id = 0,
    Source = 1,
    Type = 2,
    ContentType = 3,
    Key = 4,
    Subject = 5,
    Traceparent = 6,
    CorrelationId = 7,
    CausationId = 8,
    Tenant = 9,
    Tracestate = 10,
    Baggage = 11,
    Principal = 12,
    Locale = 13,
    Expiry = 14,
    ReplyTo = 15,
    DataSchema = 16,
    /// The text of `time`, kept only when it says more than the instant does.
    Time = 17,
}

macro_rules! slot_names {
    ($($slot:ident = $name:literal,)+) => {
        impl Slot {
            /// In the order of their numbers.
            pub(crate) const ALL: [Self; Self::COUNT] = [$(Self::$slot),+];

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$slot => $name,)+
                }
            }

            pub(crate) fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$slot),)+
                    _ => None,
                }
            }
        }
    };
}

slot_names! {
    Id = "id",
    Source = "source",
    Type = "type",
    ContentType = "datacontenttype",
    Key = "partitionkey",
    Subject = "subject",
    Traceparent = "traceparent",
    CorrelationId = "correlationid",
    CausationId = "causationid",
    Tenant = "tenant",
    Tracestate = "tracestate",
    Baggage = "baggage",
    Principal = "principal",
    Locale = "locale",
    Expiry = "expirytime",
    ReplyTo = "replyto",
    DataSchema = "dataschema",
    Time = "time",
}

impl Slot {
    pub(crate) const COUNT: usize = 18;
    pub(crate) const REQUIRED: [Self; 3] = [Self::Id, Self::Source, Self::Type];

    pub(crate) const fn bit(self) -> u32 {
        1 << self as u32
    }

    pub(crate) const fn is_extension(self) -> bool {
        use Slot::{ContentType, DataSchema, Id, Source, Subject, Time, Type};
        !matches!(self, Id | Source | Type | ContentType | Subject | DataSchema | Time)
    }

    /// The slots whose bits are set in `mask`, in order.
    pub(crate) fn each_in(mut mask: u32) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let slot = Self::ALL.get(mask.trailing_zeros() as usize)?;
            mask &= mask - 1;
            Some(*slot)
        })
    }
}
