//! serde_json's output, sooner. It looks at a string one byte at a time, which is most of what a message with a long
//! text costs. This passes everything on to it, except that a long string with nothing to escape is copied whole.

use std::cell::RefCell;
use std::fmt::Display;
use std::io;

use serde::ser::{SerializeMap, SerializeSeq, SerializeStruct, SerializeStructVariant};
use serde::{Serialize, Serializer};

use crate::envelope::rules::any_byte_in_blocks;
use crate::json::needs_escape;

const LONG: usize = 32;

pub(super) fn write<T: Serialize>(message: &T, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let shared = RefCell::new(std::mem::take(out));
    let written = serde_json::to_writer(Out(&shared), &Watched(message, Some(Out(&shared))));
    *out = shared.into_inner();
    written
}

/// The buffer that serde_json and the shortcut both append to.
#[derive(Clone, Copy)]
struct Out<'o>(&'o RefCell<Vec<u8>>);

impl io::Write for Out<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.borrow_mut().extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A value or a part of the serializer, with the buffer if its strings may take the shortcut.
struct Watched<'o, T>(T, Option<Out<'o>>);

impl<T: Serialize + ?Sized> Serialize for Watched<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Watched(serializer, self.1))
    }
}

type Name = &'static str;

macro_rules! pass_on {
    ($($method:ident($($argument:ident: $type:ty),*) -> $output:ident;)+) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<S::$output, S::Error> {
            self.0.$method($($argument),*)
        }
    )+};
}

impl<'o, S: Serializer> Serializer for Watched<'o, S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Watched<'o, S::SerializeSeq>;
    type SerializeMap = Watched<'o, S::SerializeMap>;
    type SerializeStruct = Watched<'o, S::SerializeStruct>;
    type SerializeStructVariant = Watched<'o, S::SerializeStructVariant>;
    type SerializeTuple = S::SerializeTuple;
    type SerializeTupleStruct = S::SerializeTupleStruct;
    type SerializeTupleVariant = S::SerializeTupleVariant;

    #[inline]
    fn serialize_str(self, text: &str) -> Result<S::Ok, S::Error> {
        let Some(out) = self.1.filter(|_| text.len() >= LONG && !any_byte_in_blocks::<LONG>(text, needs_escape)) else {
            return self.0.serialize_str(text);
        };
        // Only the serializer can make its `Ok`, so it writes the quotes and the text goes between them.
        let done = self.0.serialize_str("")?;
        let mut out = out.0.borrow_mut();
        out.pop();
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
        Ok(done)
    }

    #[inline]
    fn serialize_struct(self, name: Name, len: usize) -> Result<Self::SerializeStruct, S::Error> {
        // serde_json's raw values and exact numbers pose as structs, with a string that is written without quotes.
        Ok(Watched(self.0.serialize_struct(name, len)?, self.1.filter(|_| !name.starts_with('$'))))
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        Ok(Watched(self.0.serialize_seq(len)?, self.1))
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        Ok(Watched(self.0.serialize_map(len)?, self.1))
    }

    fn serialize_struct_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        Ok(Watched(self.0.serialize_struct_variant(name, index, variant, len)?, self.1))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_some(&Watched(value, self.1))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_struct(name, &Watched(value, self.1))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        self.0.serialize_newtype_variant(name, index, variant, &Watched(value, self.1))
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.collect_str(value)
    }

    pass_on! {
        serialize_bool(value: bool) -> Ok;
        serialize_i8(value: i8) -> Ok;
        serialize_i16(value: i16) -> Ok;
        serialize_i32(value: i32) -> Ok;
        serialize_i64(value: i64) -> Ok;
        serialize_i128(value: i128) -> Ok;
        serialize_u8(value: u8) -> Ok;
        serialize_u16(value: u16) -> Ok;
        serialize_u32(value: u32) -> Ok;
        serialize_u64(value: u64) -> Ok;
        serialize_u128(value: u128) -> Ok;
        serialize_f32(value: f32) -> Ok;
        serialize_f64(value: f64) -> Ok;
        serialize_char(value: char) -> Ok;
        serialize_bytes(value: &[u8]) -> Ok;
        serialize_none() -> Ok;
        serialize_unit() -> Ok;
        serialize_unit_struct(name: Name) -> Ok;
        serialize_unit_variant(name: Name, index: u32, variant: Name) -> Ok;
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize) -> SerializeTupleVariant;
    }
}

/// Implements one of serde's traits for containers, watching the values and leaving the keys to serde_json.
macro_rules! container {
    ($kind:ident, $method:ident($($key:ident)?) $(, $other:item)?) => {
        impl<S: $kind> $kind for Watched<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error> {
                self.0.$method($($key,)? &Watched(value, self.1))
            }

            $($other)?

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    };
}

container!(SerializeSeq, serialize_element());
container!(SerializeStruct, serialize_field(key));
container!(SerializeStructVariant, serialize_field(key));
container!(
    SerializeMap,
    serialize_value(),
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), S::Error> {
        self.0.serialize_key(key)
    }
);
