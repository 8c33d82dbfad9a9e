use messaging_runtime::{Context, Envelope, Scope, Subscription};

use crate::support::*;

const NOT_SAMPLED: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00";

fn values(envelope: &Envelope) -> [Option<&str>; 7] {
    let e = envelope;
    [e.tenant(), e.principal(), e.correlation_id(), e.locale(), e.baggage(), e.traceparent(), e.tracestate()]
}

#[tokio::test(start_paused = true)]
async fn context_follows_the_work_and_does_not_leak() {
    let handler = async |job: Job, cx: Context| -> Handled {
        assert_eq!(Scope::current().tenant(), cx.envelope().tenant());
        cx.bus().publish(&Note(job.0)).await?;
        cx.publish(&Note(job.0))?;
        cx.publish_with(&Note(job.0), |note| note.correlation_id("own"))?;
        Ok(())
    };
    let kit = kit(|host| host.subscription(Subscription::new("jobs").on(handler).concurrency(1))).await;
    let scope = Scope::new().with_tenant("acme").with_principal("svc").with_correlation_id("c").with_locale("de");
    let scope = scope.with_baggage("a=1").with_traceparent(NOT_SAMPLED).with_tracestate("v=1");
    let cause = scope.run(async { kit.bus().publish(&Job(1)).await }).await.unwrap();
    kit.idle().await.unwrap();
    kit.bus().publish(&Job(2)).await.unwrap();
    kit.idle().await.unwrap();

    let sent = kit.published();
    let expected = ["acme", "svc", "c", "de", "a=1", NOT_SAMPLED, "v=1"].map(Some);
    assert!(sent[..3].iter().all(|record| values(&record.envelope) == expected));
    assert_eq!((sent[3].envelope.correlation_id(), sent[3].envelope.tenant()), (Some("own"), Some("acme")));
    assert!(sent[1..4].iter().all(|record| record.envelope.causation_id() == Some(cause.id())));
    assert!(sent[4..7].iter().all(|record| values(&record.envelope) == [None; 7]));
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_narrow_its_scope() {
    let handler = async |_: Job, cx: Context| {
        Scope::current().with_tenant("other").run(async { cx.publish(&Note(1)).map(drop) }).await
    };
    let kit = kit(|host| host.subscribe("jobs", handler)).await;
    Scope::new().with_tenant("acme").with_locale("de").run(async { kit.bus().publish(&Job(1)).await }).await.unwrap();
    kit.idle().await.unwrap();
    let note = &kit.published()[1].envelope;
    assert_eq!((note.tenant(), note.locale()), (Some("other"), Some("de")));
}

#[tokio::test(start_paused = true)]
async fn values_that_were_only_tolerated_are_passed_on() {
    let handler = async |_: Envelope, cx: Context| cx.publish(&Note(1)).map(drop);
    let kit = kit(|host| host.subscription(Subscription::new("raw").on(handler).topic("foreign"))).await;
    let event = br#"{"specversion": "1.0", "id": "1", "source": "/other", "type": "t", "tenant": "a\tb"}"#;
    let event = messaging_runtime::core::json::from_slice(event).unwrap();
    kit.bus().publish_raw(&topic("foreign"), event).await.unwrap();
    kit.idle().await.unwrap();
    assert_eq!(kit.published()[1].envelope.tenant(), Some("a\tb"));
}
