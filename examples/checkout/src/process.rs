//! The business process: reserve stock, take payment, ship.

use messaging_saga::{Definition, Saga, Step};
use serde::{Deserialize, Serialize};

use crate::messages::*;

/// One order on its way through the shop.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Checkout {
    /// What was ordered.
    pub order: Order,
    /// How far it has come.
    pub stage: Stage,
}

/// Where a checkout is.
#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum Stage {
    /// Nothing has happened yet.
    #[default]
    New,
    /// The warehouse looks for the goods.
    Reserving,
    /// The goods are set aside, and the bank is asked for the money.
    Paying,
    /// The order is paid for.
    Shipping,
    /// It is over.
    Ended(Ending),
}

impl Saga for Checkout {
    const NAME: &str = "checkout";

    fn define() -> Definition<Self> {
        Definition::started_by(|m: &OrderPlaced| m.0.id, Self::order_placed)
            .continued_by(|m: &StockReserved| m.order, Self::stock_reserved)
            .continued_by(|m: &StockRanOut| m.order, Self::stock_ran_out)
            .continued_by(|m: &PaymentTaken| m.order, Self::payment_taken)
            .continued_by(|m: &PaymentDeclined| m.order, Self::payment_declined)
            .on_timeout(Self::payment_overdue)
            .continued_by(|m: &OrderShipped| m.order, Self::order_shipped)
    }
}

impl Checkout {
    /// First set the goods aside. An order that is placed twice counts once.
    pub fn order_placed(&mut self, OrderPlaced(order): OrderPlaced, step: &mut Step) {
        if self.stage == Stage::New {
            *self = Self { order, stage: Stage::Reserving };
            step.publish(ReserveStock(self.order.clone()));
        }
    }

    /// Then ask for the money, but do not wait for ever.
    pub fn stock_reserved(&mut self, _: StockReserved, step: &mut Step) {
        self.stage = Stage::Paying;
        step.publish(TakePayment(self.order.clone()));
        step.set_timeout(self.order.pay_within, PaymentOverdue);
    }

    /// Once it is paid, ship.
    pub fn payment_taken(&mut self, _: PaymentTaken, step: &mut Step) {
        self.stage = Stage::Shipping;
        step.cancel_timeout::<PaymentOverdue>();
        step.publish(ShipOrder(self.order.clone()));
    }

    /// That is all.
    pub fn order_shipped(&mut self, _: OrderShipped, step: &mut Step) {
        self.end(Ending::Shipped, step);
    }

    /// Without goods there is nothing to undo.
    pub fn stock_ran_out(&mut self, _: StockRanOut, step: &mut Step) {
        self.end(Ending::OutOfStock, step);
    }

    /// Without money the goods go back on the shelf.
    pub fn payment_declined(&mut self, _: PaymentDeclined, step: &mut Step) {
        step.publish(ReleaseStock(self.order.clone()));
        self.end(Ending::Declined, step);
    }

    /// So they do if the bank is silent. It may be taking the money just now, so that is called off too.
    pub fn payment_overdue(&mut self, _: PaymentOverdue, step: &mut Step) {
        step.publish(CancelPayment(self.order.clone()));
        step.publish(ReleaseStock(self.order.clone()));
        self.end(Ending::NotPaidInTime, step);
    }

    fn end(&mut self, ending: Ending, step: &mut Step) {
        self.stage = Stage::Ended(ending);
        step.publish(CheckoutEnded { order: self.order.id, ending });
        step.complete();
    }
}
