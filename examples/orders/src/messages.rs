//! What the services say to each other.

use messaging_core::Message;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, Message)]
#[message(identity = "urn:message:shop.orders:order-placed")]
pub(crate) struct OrderPlaced {
    pub(crate) order: i64,
    /// Messages with one key are handled in order.
    #[message(key)]
    pub(crate) customer: String,
    pub(crate) cents: i64,
}

#[derive(Serialize, Deserialize, Message)]
#[message(identity = "urn:message:billing.invoices:invoice-issued")]
pub(crate) struct InvoiceIssued {
    pub(crate) order: i64,
    #[message(key)]
    pub(crate) customer: String,
    pub(crate) cents: i64,
}
