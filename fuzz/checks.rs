//! What the targets assert of every envelope that a parser accepts.

use messaging_core::binary::Binding;
use messaging_core::{Envelope, json, segment};

/// Panics unless `envelope` can be stored and forwarded without loss.
pub fn assert_forwardable(envelope: &Envelope) {
    let document = json::to_vec(envelope);
    assert_eq!(&json::from_slice(&document).unwrap(), envelope);

    let mut packed = Vec::new();
    segment::pack([envelope, envelope], &mut packed);
    for unpacked in segment::unpack(packed.into()).unwrap() {
        assert_eq!(json::to_vec(&unpacked), document);
    }

    let binding = Binding::new("ce_");
    let mut pairs = Vec::new();
    let payload = binding.write(envelope, |name, value| pairs.push((name.to_owned(), value.to_owned()))).unwrap();
    let read = binding.read(payload.content_type, pairs, &payload.body.unwrap_or_default()).unwrap().unwrap();
    let extensions = |envelope: &Envelope| -> Vec<_> {
        envelope.extensions().map(|(name, value)| format!("{name}={value}")).collect()
    };
    assert_eq!(extensions(&read), extensions(envelope));
    assert_eq!((read.id(), read.source(), read.ty()), (envelope.id(), envelope.source(), envelope.ty()));
    assert_eq!((read.time(), read.subject()), (envelope.time(), envelope.subject()));
    assert_eq!((read.data(), read.headers()), (envelope.data(), envelope.headers()));
}
