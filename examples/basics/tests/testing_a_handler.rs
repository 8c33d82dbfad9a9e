//! Testing a handler with the test kit: `cargo test -p basics --test testing_a_handler`.

use std::time::Duration;

use anyhow::{Result, ensure};
use messaging_runtime::testing::TestKit;
use messaging_runtime::{Context, Message, RetryPolicy, Runtime, Subscription};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
struct SignedUp {
    email: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
struct AskForReview {
    email: String,
}

const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);

async fn welcome(SignedUp { email }: SignedUp, cx: Context) -> Result<()> {
    ensure!(email.contains('@'), "the mail server refused the address");
    cx.publish_with(&AskForReview { email }, |reminder| reminder.after(WEEK))?;
    Ok(())
}

async fn sign_up(email: &str) -> Result<TestKit> {
    let mut kit = TestKit::new("mail").await?;
    let subscription = Subscription::new("welcome").on(welcome).retry(RetryPolicy::attempts(20));
    kit.start(Runtime::builder(kit.bus()).subscription(subscription)).await?;
    kit.bus().publish(&SignedUp { email: email.into() }).await?;
    kit.idle().await?;
    Ok(kit)
}

#[tokio::test(start_paused = true)]
async fn a_new_customer_is_asked_for_a_review_later() -> Result<()> {
    let kit = sign_up("customer@example.com").await?;
    assert_eq!(kit.scheduled().of::<AskForReview>()?, [AskForReview { email: "customer@example.com".into() }]);
    Ok(())
}

/// These retries span about an hour, which the paused clock skips.
#[tokio::test(start_paused = true)]
async fn a_bad_address_ends_as_a_dead_letter() -> Result<()> {
    let kit = sign_up("nowhere").await?;
    assert_eq!((kit.retried().len(), kit.dead_lettered().len(), kit.scheduled().len()), (19, 1, 0));
    Ok(())
}
