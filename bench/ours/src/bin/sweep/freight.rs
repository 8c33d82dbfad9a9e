//! The harness's order as a message of each kind.

use harness::Order;
use messaging_runtime::Message;
use serde::{Deserialize, Serialize};

pub trait Freight: Message {
    fn new(order: Order) -> Self;
    /// Makes it the next message to send.
    fn stamp(&mut self, id: u64, key: Option<u64>);
    fn into_order(self) -> Order;
    fn reply() -> Self::Reply;
}

#[derive(Deserialize, Message, Serialize)]
#[message(identity = "urn:message:bench:order")]
#[serde(transparent)]
pub struct Event {
    order: Order,
    #[message(key)]
    #[serde(skip)]
    key: Option<u64>,
}

impl Freight for Event {
    fn new(order: Order) -> Self {
        Self { order, key: None }
    }

    fn stamp(&mut self, id: u64, key: Option<u64>) {
        self.order.renumber(id);
        self.key = key;
    }

    fn into_order(self) -> Order {
        self.order
    }

    fn reply() {}
}

#[derive(Deserialize, Message, Serialize)]
#[message(identity = "urn:message:bench:ask", reply = bool)]
#[serde(transparent)]
pub struct Ask(Order);

impl Freight for Ask {
    fn new(order: Order) -> Self {
        Self(order)
    }

    fn stamp(&mut self, id: u64, _: Option<u64>) {
        self.0.renumber(id);
    }

    fn into_order(self) -> Order {
        self.0
    }

    fn reply() -> bool {
        true
    }
}

#[derive(Message, prost::Message)]
#[message(identity = "urn:message:bench:packed", content_type = "application/protobuf")]
pub struct Packed {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    customer: String,
    #[prost(uint64, tag = "3")]
    cents: u64,
    #[prost(string, tag = "4")]
    note: String,
}

impl Freight for Packed {
    fn new(Order { id, customer, cents, note }: Order) -> Self {
        Self { id, customer, cents, note }
    }

    fn stamp(&mut self, id: u64, _: Option<u64>) {
        let mut order = std::mem::take(self).into_order();
        order.renumber(id);
        *self = Self::new(order);
    }

    fn into_order(self) -> Order {
        Order { id: self.id, customer: self.customer, cents: self.cents, note: self.note }
    }

    fn reply() {}
}
