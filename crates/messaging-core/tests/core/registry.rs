use messaging_core::ErrorKind::{DuplicateRegistration, InvalidConfiguration, InvalidEnvelope, InvalidTopic};
use messaging_core::{Contract, DomainEvents, ErrorKind, Foreign, Message, MessageType, Registry};
use serde::{Deserialize, Serialize};

use crate::{assert_refused, source};

#[derive(Serialize, Deserialize, Message)]
struct OrderPlaced {
    #[message(key)]
    customer: String,
}

#[derive(Serialize, Deserialize, Message)]
#[message(identity = "urn:message:shop:order-shipped", alias = "urn:message:shop:order-sent")]
struct OrderShipped;

fn names<M: Message>(ty: &MessageType<M>) -> Vec<String> {
    let aliases = ty.aliases().iter().map(|(identity, topic)| (identity, topic));
    [(ty.identity(), ty.topic())].into_iter().chain(aliases).map(|(id, topic)| format!("{id} on {topic}")).collect()
}

#[test]
fn the_builder_goes_before_the_attribute_and_that_before_the_policy() {
    let builder = || Registry::builder().naming(|crate_name, type_name| format!("{crate_name}.{type_name}"));
    let registry = builder().build().unwrap();
    assert_eq!(names(registry.get::<OrderPlaced>().unwrap()), ["core.OrderPlaced on core.orderplaced"]);
    assert_eq!(registry.get::<OrderShipped>().unwrap().topic().as_str(), "shop.order-shipped");

    let contract = Contract::<OrderShipped>::new().identity("shipped").alias_on("dispatched", "legacy");
    let registry = builder().message(contract).build().unwrap();
    let expected = ["shipped on shipped", "urn:message:shop:order-sent on shop.order-sent", "dispatched on legacy"];
    assert_eq!(names(registry.get::<OrderShipped>().unwrap()), expected);
}

#[test]
fn an_identity_or_alias_belongs_to_one_type() {
    for taken in ["urn:message:shop:order-shipped", "urn:message:shop:order-sent"] {
        let builder = || Registry::builder().message(Contract::<OrderPlaced>::new().identity(taken));
        assert_refused(builder().message(Contract::<OrderShipped>::new()).build(), DuplicateRegistration, taken);
        assert_refused(builder().build().unwrap().get::<OrderShipped>(), DuplicateRegistration, "OrderPlaced");
    }
}

#[test]
fn mistakes_in_a_contract_fail_the_build() {
    let build = |contract: Contract<OrderPlaced>| Registry::builder().message(contract);
    assert_refused(
        build(Contract::new()).message(Contract::<OrderPlaced>::new()).build(),
        DuplicateRegistration,
        "twice",
    );
    assert_refused(build(Contract::new().topic("Orders")).build(), InvalidTopic, "OrderPlaced");
    assert_refused(build(Contract::new().content_type("a/b+json; x")).build(), InvalidConfiguration, "media type");
}

#[test]
fn a_foreign_type_is_registered_without_the_derive() {
    type Pair = Foreign<(String, u8)>;
    assert_refused(Registry::default().get::<Pair>(), InvalidConfiguration, "no identity");
    let contract = Contract::<Pair>::new().identity("pair").key(|pair| pair.0.1).subject(|pair| pair.0.0.clone());
    let ty = Registry::builder().message(contract).build().unwrap().get::<Pair>().unwrap().clone();
    let pair = Foreign(("ada".to_owned(), 7));
    let envelope = ty.encode(&pair, &source()).unwrap();
    assert_eq!((envelope.ty(), envelope.key(), envelope.subject()), ("pair", Some("7"), Some("ada")));
    assert_eq!(ty.decode(&envelope).unwrap(), pair);
}

#[test]
fn an_unusable_key_fails_that_message_alone() {
    let ty = Registry::default().get::<OrderPlaced>().unwrap().clone();
    let encode = |customer: &str| ty.encode(&OrderPlaced { customer: customer.into() }, &source());
    assert_refused(encode(""), InvalidEnvelope, "`partitionkey` must not be empty");
    assert_refused(encode("a\n"), InvalidEnvelope, "`partitionkey`");
    assert_eq!(encode("ada").unwrap().key(), Some("ada"));
}

#[test]
fn threads_that_meet_a_type_together_share_it() {
    let registry = Registry::default();
    let resolve = || registry.get::<OrderPlaced>().unwrap().clone();
    let types = std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(resolve)).map(|thread| thread.join().unwrap()));
    assert!(types.iter().all(|ty| std::sync::Arc::ptr_eq(ty, &types[0])));
}

#[test]
fn domain_events_keep_their_order_and_must_be_registered() {
    let mut events = DomainEvents::new();
    events.record(OrderPlaced { customer: "ada".into() });
    events.record(OrderShipped);
    let builder = || Registry::builder().message(Contract::<OrderPlaced>::new());

    let partial = builder().build().unwrap();
    partial.get::<OrderShipped>().unwrap();
    assert_refused(events.envelopes(&partial), ErrorKind::UnregisteredEvent, "OrderShipped");

    let whole = builder().message(Contract::<OrderShipped>::new()).build().unwrap();
    let (first, again) = (events.envelopes(&whole).unwrap(), events.envelopes(&whole).unwrap());
    assert_eq!([first[0].0.as_str(), first[1].1.source()], ["core.order-placed", "/shop.order-shipped"]);
    assert_eq!(first[0].1.time(), again[0].1.time());
}
