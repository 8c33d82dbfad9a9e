//! Proves that the suite can fail: each flaw, wrapped around a good transport, is caught by the case meant for it.

mod consumer;
mod ports;
mod transport;

use messaging_conformance::{Finding, Suite};
use transport::Workshop;

async fn examine(flaw: Option<Flaw>, case: &str) -> Finding {
    let make = move || async move { Ok(Workshop::new(flaw)) };
    Suite::new("broken", make).with_restart(make).with_cut(make).check(case).await
}

/// Declares each flaw with a test: its case passes on the sound wrapper, and fails once the flaw is switched on.
macro_rules! flaws {
    ($($flaw:ident => $case:literal,)+) => {
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        enum Flaw {
            $($flaw),+
        }

        #[allow(non_snake_case)]
        mod caught {
            use super::*;
            $(
                #[tokio::test(start_paused = true)]
                async fn $flaw() {
                    assert_eq!(examine(None, $case).await, Finding::Passed);
                    let finding = examine(Some(Flaw::$flaw), $case).await;
                    assert!(matches!(finding, Finding::Failed(_)), "{finding:?}");
                }
            )+
        }
    };
}

flaws! {
    IgnoresStop => "stopped-transport-refuses-work",
    IgnoresAttach => "attach-is-never-ignored",
    GivesOneReceipt => "each-message-gets-a-receipt",
    DropsTheLastOfABatch => "each-message-gets-a-receipt",
    FailsTheWholeBatch => "oversized-message-is-refused-alone",
    LosesAHeader => "headers-survive-the-round-trip",
    FoldsHeaderCase => "headers-survive-the-round-trip",
    RoundsTheTime => "attributes-survive-the-round-trip",
    LosesAnExtension => "extensions-survive-the-round-trip",
    TreatsDataAsText => "payloads-survive-the-round-trip",
    OverstatesItsLargestMessage => "largest-message-survives",
    AcksOnReceipt => "at-least-once",
    ForgetsAcks => "settlement-exactly-once",
    AcksWhatIsDropped => "dropped-lease-is-redelivered",
    ReleaseSpendsAnAttempt => "release-spends-no-attempt",
    ClosesByCrashing => "close-gives-back-the-rest",
    OverfillsTheCount => "fetch-keeps-to-its-count",
    OverfillsTheBytes => "fetch-keeps-to-its-bytes",
    SpinsWhenIdle => "idle-wait-does-not-spin",
    NeverRenews => "renewed-lease-is-kept",
    NeverExpires => "silent-holder-loses-its-messages",
    HidesALostHold => "silent-holder-loses-its-messages",
    AcceptsAStaleLease => "stale-ack-changes-nothing",
    SharesOneQueueAmongSubscribers => "every-subscriber-gets-its-own-copy",
    CopiesToEveryInstance => "instances-compete",
    BroadcastsToOneInstance => "broadcast-reaches-every-instance",
    RetriesAtOnce => "retry-waits-and-counts",
    DiscardsDeadLetters => "dead-letter-keeps-message-and-reason",
    ReordersAKey => "a-key-means-order",
    ClaimsKeyOrder => "key-has-one-holder",
    PublishesWhatIsSent => "send-reaches-one-subscriber",
    HidesAMissingQueue => "send-to-missing-queue-is-refused",
    FiresEarly => "delay-is-honoured",
    IgnoresDueTimes => "due-time-is-never-ignored",
    PretendsToCancel => "cancelled-message-never-arrives",
    DropsWhenFull => "full-queue-pushes-back",
    ForgetsTheFirstSubscriber => "first-subscriber-misses-nothing",
    ClaimsDurability => "restart-keeps-what-was-accepted",
    StaysDisconnected => "connection-returns-after-a-cut",
    ReplaysFromTheBeginning => "replay-starts-at-a-time",
    CountsZeroForUnknown => "counts-are-right-or-unknown",
    ForgetsRecordedHistory => "poison-message-dies-alone",
    LosesReplies => "each-request-gets-its-own-reply",
    LosesSendsInDoubt => "traffic-rides-out-cuts",
    AcksAllBeforeIt => "later-ack-covers-nothing-earlier",
    RewritesTheSchema => "relative-schema-is-tolerated",
    HidesWhatWaits => "dead-holders-messages-stay-in-sight",
    LendsWhatIsNotDue => "scheduled-message-waits-unheld",
    ReordersABacklog => "backlog-runs-key-by-key",
    ListsDeadLettersWithoutHistory => "huge-errors-stay-small",
    PurgesEverything => "purge-takes-only-the-chosen",
}

#[tokio::test(start_paused = true)]
async fn a_failure_states_the_rule_the_expectation_and_the_outcome() {
    let report = "rule:     A fetch returns no more messages than its budget.\n\
                  expected: a fetch within Budget { messages: 3, bytes: 33554432 }\n\
                  happened: 4 messages of ";
    let finding = examine(Some(Flaw::OverfillsTheCount), "fetch-keeps-to-its-count").await;
    assert!(matches!(&finding, Finding::Failed(text) if text.starts_with(report)), "{finding:?}");
}

#[tokio::test(start_paused = true)]
async fn a_case_that_does_not_apply_says_why() {
    let undeclared = examine(Some(Flaw::IgnoresDueTimes), "delay-is-honoured").await;
    assert_eq!(undeclared, Finding::Ignored("the transport does not declare NativeSchedule".into()));

    let suite = Suite::new("plain", || async { Ok(Workshop::new(None)) }).skip("at-least-once", "not today");
    assert_eq!(suite.check("at-least-once").await, Finding::Ignored("not today".into()));
    let hookless = suite.check("connection-returns-after-a-cut").await;
    assert_eq!(hookless, Finding::Ignored("the suite has no Cut hook".into()));
}
