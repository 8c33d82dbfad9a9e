#![no_main]

use messaging_core::{Bytes, segment};
use messaging_fuzz::assert_forwardable;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(envelopes) = segment::unpack(Bytes::copy_from_slice(input)) else { return };
    let mut packed = Vec::new();
    segment::pack(&envelopes, &mut packed);
    assert_eq!(segment::unpack(packed.into()).unwrap(), envelopes);
    envelopes.iter().for_each(assert_forwardable);
});
