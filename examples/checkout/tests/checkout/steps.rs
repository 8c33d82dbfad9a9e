//! Testing a saga with no database.

use std::time::Duration;

use anyhow::Result;
use checkout::messages::*;
use checkout::process::{Checkout, Stage};
use messaging_runtime::Runtime;
use messaging_runtime::testing::TestKit;
use messaging_saga::{Saga, Sagas, Step};

const HALF_AN_HOUR: Duration = Duration::from_secs(30 * 60);

fn order() -> Order {
    Order { id: 7, pay_within: HALF_AN_HOUR, ..Order::default() }
}

#[test]
fn a_paid_order_is_shipped() {
    let (mut checkout, mut step) = (Checkout { order: order(), stage: Stage::Paying }, Step::new());
    checkout.payment_taken(PaymentTaken { order: 7 }, &mut step);

    assert_eq!(checkout.stage, Stage::Shipping);
    assert_eq!(step.published::<ShipOrder>()[0].0, order());
    assert!(step.is_cancelled::<PaymentOverdue>());
}

#[tokio::test(start_paused = true)]
async fn a_payment_that_comes_too_late_is_cancelled_and_nothing_ships() -> Result<()> {
    let mut kit = TestKit::new("shop").await?;
    let sagas = Sagas::in_memory(kit.bus());
    kit.start(Runtime::builder(kit.bus()).subscription(sagas.subscription(Checkout::define()))).await?;

    kit.bus().publish(&OrderPlaced(order())).await?;
    kit.bus().publish(&StockReserved { order: 7 }).await?;
    kit.idle().await?;
    tokio::time::sleep(HALF_AN_HOUR + Duration::from_secs(1)).await;
    kit.bus().publish(&PaymentTaken { order: 7 }).await?;
    kit.idle().await?;

    assert_eq!(kit.published().of::<CheckoutEnded>()?[0].ending, Ending::NotPaidInTime);
    assert_eq!(kit.published().of::<CancelPayment>()?.len(), 1);
    assert_eq!(kit.published().of::<ReleaseStock>()?.len(), 1);
    assert!(kit.published().of::<ShipOrder>()?.is_empty());
    Ok(())
}
