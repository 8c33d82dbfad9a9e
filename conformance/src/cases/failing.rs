use std::time::Duration;

use messaging_core::{Failure, FailureKind, Timestamp, Topic};
use messaging_ports::{Cause, Queue};
use messaging_runtime::{Context, RetryPolicy, Subscription};
use tokio_util::sync::CancellationToken;

use super::fidelity::same_envelope;
use crate::case::{Need, cases};
use crate::finding::{Checked, ensure, same};
use crate::hosting::{Call, Journal, Question, double, retryable};
use crate::lab::{HOUR, Lab};

cases! {
    huge_errors_stay_small [Admin]: "After 100 failures with a 1 MB error, even a large message is a dead letter, intact.",
    failures_end_in_dead_letters: "A failing message gets exactly its attempts, and is then a dead letter with the error.",
    failed_attempts_publish_nothing: "Only what the successful attempt published is sent, and once.",
    bad_messages_are_dead_letters [Admin]: "Undecodable, unknown and expired messages die intact, and the next is handled.",
}

async fn huge_errors_stay_small(lab: &Lab) -> Checked {
    const ATTEMPTS: u32 = 100;
    // With a key it retries in place, and without one by way of the transport.
    let mut sent = [lab.message("plain")?, lab.sized("large", lab.largest() - 100)?];
    sent[1].set_key("k")?;
    let (journal, error) = (Journal::default(), "no luck ".repeat(1 << 17));
    let handler = move |_, _| std::future::ready(Err(Failure::new(FailureKind::Retry, error.clone())));
    let at_once = RetryPolicy::attempts(ATTEMPTS).delay(Duration::ZERO).max_delay(Duration::ZERO);
    let runtime = lab.host(journal.subscription(lab, handler).retry(at_once)).await?;
    lab.publish_all(sent.clone()).await?;
    let buried = async {
        for calls in (10..=ATTEMPTS as usize).step_by(10) {
            tokio::try_join!(journal.await_calls(lab, "plain", calls), journal.await_calls(lab, "large", calls))?;
        }
        lab.dead_letters(&lab.dead_of("a")?, sent.len()).await
    };
    for letter in runtime.run_until(buried).await?? {
        same("the failures", letter.history.failures, ATTEMPTS)?;
        let kept = letter.reason.detail().len();
        ensure((1..=2048).contains(&kept), "up to 2 KiB of the error is kept", kept)?;
        let found = letter.body.envelope();
        same_envelope(found, &sent[usize::from(found.is_some_and(|envelope| envelope.id() == "large"))])?;
    }
    Ok(())
}

async fn failures_end_in_dead_letters(lab: &Lab) -> Checked {
    let journal = Journal::default();
    let runtime = lab.host(journal.subscription(lab, |_, _| async { Err(retryable("out of tea")) })).await?;
    lab.publish(&["plain"]).await?;
    lab.publish_keyed("k", &["keyed"]).await?;
    let both = async { tokio::try_join!(journal.await_calls(lab, "plain", 3), journal.await_calls(lab, "keyed", 3)) };
    runtime.run_until(both).await??;
    same("the attempts", [journal.attempts("plain"), journal.attempts("keyed")], [[1, 2, 3]; 2])?;
    lab.subscribe("a").await?.expect_empty(lab).await?;
    if lab.has(Need::Admin) {
        for letter in lab.dead_letters(&lab.dead_of("a")?, 2).await? {
            let is_right = letter.history.failures == 3 && letter.reason.detail().contains("out of tea");
            ensure(is_right, "a dead letter with 3 failures and the handler's error", letter)?;
        }
    }
    Ok(())
}

async fn failed_attempts_publish_nothing(lab: &Lab) -> Checked {
    let (journal, results) = (Journal::default(), Topic::new(&format!("{}.results", lab.topic))?);
    let observer = lab.open(&lab.spec(Queue::Shared(results.clone(), lab.subscriber("observer")?))).await?;
    let handler = move |call: Call, context: Context| {
        let results = results.clone();
        async move {
            let mut result = call.envelope.clone();
            result.set_id(&format!("{}-{}", call.id(), call.attempt)).map_err(Failure::permanent)?;
            context.publish_raw(&results, result).map_err(Failure::permanent)?;
            if call.id().ends_with("lucky") && call.attempt == 3 { Ok(()) } else { Err(retryable("not yet")) }
        }
    };
    let runtime = lab.host(journal.subscription(lab, handler)).await?;
    lab.publish(&["doomed", "lucky"]).await?;
    lab.publish_keyed("k", &["keyed-doomed", "keyed-lucky"]).await?;
    let tried = async {
        journal.await_calls(lab, "doomed", 3).await?;
        journal.await_successes(lab, &["lucky", "keyed-lucky"]).await
    };
    runtime.run_until(tried).await??;
    observer.finish(&["lucky-3", "keyed-lucky-3"]).await?;
    observer.expect_nothing().await
}

async fn bad_messages_are_dead_letters(lab: &Lab) -> Checked {
    let handled = CancellationToken::new();
    let signal = handled.clone();
    let handler = move |question: Question| {
        signal.cancel();
        double(question)
    };
    let runtime = lab.host(Subscription::new("a").topic(lab.topic.as_str()).on(handler)).await?;
    let mut valid = messaging_runtime::extend::prepare(&lab.bus().await?, &Question { number: 1 })?.message.envelope;
    valid.set_header("Origin", "elsewhere")?;
    let mut bad = vec![(lab.message("alien")?, Cause::UnknownType)];
    for (id, data, cause) in [
        ("broken", r#"{"number":"#, Cause::Undecodable),
        ("newer", r#"{"number":{"value":1}}"#, Cause::Undecodable),
        ("expired", r#"{"number":1}"#, Cause::Expired),
    ] {
        let mut envelope = valid.clone();
        envelope.set_id(id)?;
        envelope.set_data("application/json", data.into())?;
        if cause == Cause::Expired {
            envelope.set_expiry(Timestamp::now() - HOUR)?;
        }
        bad.push((envelope, cause));
    }
    lab.publish_all(bad.iter().map(|(envelope, _)| envelope.clone()).chain([valid])).await?;

    let settled = async {
        lab.eventually("the valid message is handled", async || Ok(handled.is_cancelled()), |is| *is).await?;
        lab.dead_letters(&lab.dead_of("a")?, bad.len()).await
    };
    let letters = runtime.run_until(settled).await??;
    bad.iter().try_for_each(|(sent, cause)| {
        let letter = letters.iter().find(|letter| letter.body.envelope().is_some_and(|dead| dead.id() == sent.id()));
        same(&format!("the cause for {}", sent.id()), letter.map(|letter| letter.reason.cause()), Some(*cause))?;
        same_envelope(letter.and_then(|letter| letter.body.envelope()), sent)
    })
}
