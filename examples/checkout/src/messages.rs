//! What the checkout and the departments say to each other.

#![allow(missing_docs, reason = "the names say it")]

use std::time::Duration;

use messaging_core::Message;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Order {
    pub id: i64,
    pub customer: String,
    pub item: String,
    pub quantity: i64,
    pub cents: i64,
    pub pay_within: Duration,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Ending {
    Shipped,
    OutOfStock,
    Declined,
    NotPaidInTime,
}

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct OrderPlaced(pub Order);

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct CheckoutEnded {
    pub order: i64,
    pub ending: Ending,
}

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct PaymentOverdue;

// To and from the warehouse.

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct ReserveStock(pub Order);

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct ReleaseStock(pub Order);

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct ShipOrder(pub Order);

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct StockReserved {
    pub order: i64,
}

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct StockRanOut {
    pub order: i64,
}

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct OrderShipped {
    pub order: i64,
}

// To and from the bank.

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct TakePayment(pub Order);

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct CancelPayment(pub Order);

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct PaymentTaken {
    pub order: i64,
}

#[derive(Debug, Deserialize, Message, Serialize)]
pub struct PaymentDeclined {
    pub order: i64,
}
