use messaging_core::{Address, Destination, Error, ErrorKind, Result, Subscriber};

/// One subscriber, given as a [`Subscriber`], as the [`Address`] of its queue, or as the text of either.
#[derive(Clone, Debug)]
pub struct Recipient(Result<Form>);

#[derive(Clone, Debug)]
enum Form {
    Name(Subscriber),
    Address(Address),
}

impl Recipient {
    /// The recipient's queue, on the topic of `current` unless an address names another.
    pub(super) fn destination(self, scheme: &str, current: &Destination) -> Result<Destination> {
        let invalid = |problem: String| Err(Error::new(ErrorKind::InvalidAddress, problem));
        match (self.0?, current.topic()) {
            (Form::Name(subscriber), Some(topic)) => Ok(Destination::Queue(topic.clone(), subscriber)),
            (Form::Name(subscriber), None) => invalid(format!("a reply cannot be sent to subscriber {subscriber}")),
            (Form::Address(address), _) if address.scheme() != scheme => {
                invalid(format!("cannot send to {address}: this bus is on {scheme}://"))
            }
            (Form::Address(address), _) => match address.destination() {
                queue @ Destination::Queue(..) => Ok(queue.clone()),
                _ => invalid(format!("cannot send to {address}; use {scheme}://queue/TOPIC/SUBSCRIBER")),
            },
        }
    }
}

impl From<&str> for Recipient {
    fn from(text: &str) -> Self {
        Self(if text.contains("://") { text.parse().map(Form::Address) } else { text.parse().map(Form::Name) })
    }
}

impl From<&String> for Recipient {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Recipient {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Subscriber> for Recipient {
    fn from(subscriber: Subscriber) -> Self {
        Self(Ok(Form::Name(subscriber)))
    }
}

impl From<Address> for Recipient {
    fn from(address: Address) -> Self {
        Self(Ok(Form::Address(address)))
    }
}

impl From<&Subscriber> for Recipient {
    fn from(subscriber: &Subscriber) -> Self {
        subscriber.clone().into()
    }
}

impl From<&Address> for Recipient {
    fn from(address: &Address) -> Self {
        address.clone().into()
    }
}
