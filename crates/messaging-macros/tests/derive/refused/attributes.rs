use messaging_core::Message;

#[derive(Message)]
#[message(name = "a")]
struct UnknownOption;

#[derive(Message)]
#[message(topic = "a", topic = "b")]
struct Twice;

#[derive(Message)]
#[message(identity = "")]
struct EmptyIdentity;

#[derive(Message)]
#[message(alias(topic = "a"))]
struct AliasWithoutIdentity;

#[derive(Message)]
#[message(content_type = "xml")]
struct NoMediaType;

#[derive(Message)]
#[message(reply = "Quote")]
struct QuotedReply;

#[derive(Message)]
#[message(key = "id")]
struct KeyOnTheType;

#[derive(Message)]
struct TwoKeys {
    #[message(key)]
    a: u8,
    #[message(key)]
    b: u8,
}

#[derive(Message)]
struct TopicOnAField(#[message(topic)] u8);

#[derive(Message)]
enum OnAVariant {
    #[message(identity = "a")]
    A,
}

#[derive(Message)]
struct GenericWithoutIdentity<T>(T);

#[derive(Message)]
struct Borrowed<'a>(&'a str);

#[derive(Message)]
union Union {
    a: u8,
}

fn main() {}
