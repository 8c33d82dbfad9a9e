//! messaging-core through its public API.

use messaging_core::{Message, Registry, Source, segment};

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize, Message)]
#[message(topic = "orders", reply = String)]
struct OrderPlaced {
    #[message(key)]
    customer: String,
}

#[test]
fn a_message_survives_a_segment() {
    let ty = Registry::default().resolve::<OrderPlaced>().unwrap();
    let order = OrderPlaced { customer: "ada".into() };
    let envelope = ty.encode(&order, &Source::new("/shop").unwrap()).unwrap();
    let mut packed = Vec::new();
    segment::pack([&envelope, &envelope], &mut packed);
    let unpacked = segment::unpack(packed.into()).unwrap();
    assert_eq!(unpacked, [envelope.clone(), envelope]);
    assert_eq!((unpacked[1].key(), ty.decode(&unpacked[1]).unwrap()), (Some("ada"), order));
}
