use messaging_core::ErrorKind::{InvalidAddress, InvalidName, InvalidTopic};
use messaging_core::{Address, Destination, Identity, InstanceId, Service, Source, Subscriber, Topic};
use proptest::prelude::*;

use crate::assert_refused;
use crate::strategies::{damage, edits, seeded};

const ADDRESS: &str = "[a-z][a-z0-9+.-]{0,8}://(\
    topic/[a-z0-9][a-z0-9._-]{0,20}[0-9]|\
    (queue|dead)/[a-z0-9][a-z0-9._-]{0,20}[0-9]/[a-z0-9][a-z0-9_-]{0,47}\\.[a-z0-9][a-z0-9_-]{0,47}|\
    reply/[A-Za-z0-9][A-Za-z0-9._-]{0,63})";

#[test]
fn topics_follow_their_rule() {
    for topic in ["a", "0", "shop.order-placed_2", "dlq", "a.dlq.b", &"a".repeat(128)] {
        assert_eq!(Topic::new(topic).unwrap().as_str(), topic);
    }
    for topic in ["", ".a", "-a", "_a", "A", "a b", "a/b", "é", "a.dlq", &"a".repeat(129)] {
        assert_refused(Topic::new(topic), InvalidTopic, "not a valid topic");
    }
}

#[test]
fn other_names_follow_their_rules() {
    let subscriber = Subscriber::new("billing", &"a".repeat(48)).unwrap();
    assert_eq!((subscriber.service(), subscriber.subscription().len()), ("billing", 48));
    for (service, subscription) in [("", "a"), ("a", ""), ("a.b", "c"), ("A", "b"), ("a", &"a".repeat(49))] {
        assert_refused(Subscriber::new(service, subscription), InvalidName, "1 to 48");
    }
    assert_refused(Service::new("a.b"), InvalidName, "service name");
    assert_refused(InstanceId::new(&"a".repeat(65)), InvalidName, "instance id");
    assert_refused(Identity::new(""), InvalidName, "identity");
    assert_refused(Identity::new("a\nb"), InvalidName, r"`a\nb`");
    assert_refused(Source::new("Order Service"), InvalidName, "URI reference");

    let generated = InstanceId::generate();
    assert_eq!(InstanceId::new(generated.as_str()).unwrap(), generated);
    assert_ne!(InstanceId::generate(), generated);
}

#[test]
fn serde_cannot_make_an_invalid_name() {
    assert_eq!(serde_json::to_string(&Topic::new("a").unwrap()).unwrap(), r#""a""#);
    assert_eq!(serde_json::from_str::<Topic>(r#""a""#).unwrap().as_str(), "a");
    assert!(serde_json::from_str::<Topic>(r#""A""#).is_err());
}

#[test]
fn a_topic_is_derived_from_an_identity() {
    let derived = |identity| Topic::derived_from(&Identity::new(identity).unwrap());
    assert_eq!(derived("urn:message:shop.orders:order-placed").unwrap().as_str(), "shop.orders.order-placed");
    assert_eq!(derived("Microsoft.Storage/Blob Created").unwrap().as_str(), "microsoft.storage.blob-created");
    assert_refused(derived("/placed"), InvalidTopic, "name a topic for `/placed`");
}

#[test]
fn the_bad_part_of_a_subscriber_is_named() {
    let refusal = |service, subscription| Subscriber::new(service, subscription).unwrap_err().message().to_owned();
    assert!(refusal("desk", "desk.pickups").starts_with("`desk.pickups` is not a valid subscription name"));
    assert!(refusal("Desk", "pickups").starts_with("`Desk` is not a valid service"));
}

#[test]
fn addresses_have_four_forms() {
    let topic = || Topic::new("shop.orders.order-placed").unwrap();
    let subscriber = || Subscriber::new("billing", "invoices").unwrap();
    let forms = [
        (Address::new("amqp", Destination::Topic(topic())), "amqp://topic/shop.orders.order-placed"),
        (
            Address::new("amqp", Destination::Queue(topic(), subscriber())),
            "amqp://queue/shop.orders.order-placed/billing.invoices",
        ),
        (
            Address::new("amqp", Destination::Dead(topic(), subscriber())),
            "amqp://dead/shop.orders.order-placed/billing.invoices",
        ),
        (Address::for_reply("amqp", InstanceId::new("Host-1").unwrap()), "amqp://reply/Host-1"),
    ];
    for (made, text) in forms {
        let address: Address = text.parse().unwrap();
        assert_eq!((made.unwrap(), address.scheme()), (address.clone(), "amqp"));
        assert_eq!(address.topic().cloned(), text.contains("shop").then(topic));
        assert_eq!(address.subscriber().cloned(), text.contains("billing").then(subscriber));
        let identity = text.contains("shop").then_some("urn:message:shop.orders:order-placed");
        assert_eq!(address.identity().as_ref().map(Identity::as_str), identity);
    }
    assert_eq!("amqp://topic/orders".parse::<Address>().unwrap().identity(), None);
}

#[test]
fn anything_else_is_no_address() {
    for text in
        ["", "topic/a", "://topic/a", "A://topic/a", "s://topic/", "s://topic/a/", "s://queue/a", "s://dead/a/b"]
    {
        assert_refused(text.parse::<Address>(), InvalidAddress, "not a valid");
    }
    for url in ["postgres://ada:hunter2@db/shop", "postgres://db/shop?password=hunter2", "s://topic/a:hunter2@b"] {
        let error = assert_refused(url.parse::<Address>(), InvalidAddress, "the forms are");
        assert!(!error.message().contains("hunter2"), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_address_prints_as_it_was_written(text in ADDRESS) {
        let address: Address = text.parse().unwrap();
        prop_assert_eq!(address.to_string(), text);
        if let Some(identity) = address.identity() {
            prop_assert_eq!(Some(&Topic::derived_from(&identity).unwrap()), address.topic());
        }
    }

    #[test]
    fn a_damaged_address_is_refused_or_kept_exactly(text in ADDRESS, edits in edits()) {
        let text = String::from_utf8_lossy(&damage(text.into(), &edits)).into_owned();
        match text.parse::<Address>() {
            Ok(address) => prop_assert_eq!(address.to_string(), text),
            Err(error) => prop_assert!(error.kind() == InvalidAddress && !error.message().contains(char::is_control)),
        }
    }
}
