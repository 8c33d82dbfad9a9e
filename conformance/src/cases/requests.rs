use std::time::Duration;

use futures::future::try_join_all;
use messaging_core::{ErrorKind, Result};
use messaging_runtime::{Bus, Subscription};

use crate::case::cases;
use crate::finding::{Checked, ensure, same};
use crate::hosting::{Answer, Question, double};
use crate::lab::Lab;

cases! {
    each_request_gets_its_own_reply: "Requests from several instances at once each get their own reply.",
    responder_failure_reaches_the_caller: "After its last attempt, a responder's error reaches the caller.",
    late_reply_is_dropped: "A request times out if nobody answers, and its late reply answers no other.",
}

pub(super) async fn ask(bus: &Bus, number: u32) -> Checked {
    same("the reply", bus.request(&Question { number }).await?, Answer { doubled: 2 * number })
}

fn fails_with(reply: Result<Answer>, kind: ErrorKind, text: &str) -> Checked {
    let is_right = reply.as_ref().is_err_and(|error| error.kind() == kind && error.message().contains(text));
    ensure(is_right, &format!("the request fails with {kind:?} {text}"), reply)
}

async fn each_request_gets_its_own_reply(lab: &Lab) -> Checked {
    let responder = lab.host(Subscription::new("a").on(double)).await?;
    let callers = [lab.bus().await?, lab.bus().await?];
    let requests = (1..=20).zip(callers.iter().cycle()).map(|(number, bus)| ask(bus, number));
    responder.run_until(try_join_all(requests)).await?.map(drop)
}

async fn responder_failure_reaches_the_caller(lab: &Lab) -> Checked {
    let (responder, caller) = (lab.host(Subscription::new("a").on(double)).await?, lab.bus().await?);
    let reply = responder.run_until(caller.request(&Question { number: 0 })).await?;
    fails_with(reply, ErrorKind::ResponderFailed, "nothing to double")
}

async fn late_reply_is_dropped(lab: &Lab) -> Checked {
    let (responder, caller) = (lab.host(Subscription::new("a").on(double)).await?, lab.bus().await?);
    let unanswered = caller.request(&Question { number: 1 }).timeout(Duration::from_millis(500)).await;
    fails_with(unanswered, ErrorKind::RequestTimeout, "")?;
    responder.run_until(ask(&caller, 2)).await?
}
