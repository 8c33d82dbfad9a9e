//! The dashboard as an application mounts it. messaging-cli's tests use it on real transports, and in a browser.
#![cfg(test)]

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::request::Builder;
use axum::http::{Request, Response};
use futures::{StreamExt, stream};
use messaging_admin::{Access, Dashboard, Operator, Permission, Token};
use messaging_core::{Destination, Envelope, InstanceId};
use messaging_inmemory::InMemoryTransport;
use messaging_ports::{Budget, Cause, DeadReason, Queue, QueueSpec};
use tower::ServiceExt;

const QUEUE: &str = "topic=orders&subscriber=shop.mail";
const TOKEN: &str = "a-token-of-our-own";

struct Mounted {
    operator: Operator,
    app: Router,
}

impl Mounted {
    async fn with(access: Access, dead_letters: usize) -> Self {
        let operator = Operator::start(Arc::new(InMemoryTransport::new())).await.unwrap();
        let app = Router::new().nest("/ops/bus", Dashboard::new(operator.clone(), access).router().unwrap());
        let mounted = Self { operator, app };
        mounted.bury(dead_letters).await;
        mounted
    }

    async fn bury(&self, count: usize) {
        let queue = Queue::Shared("orders".parse().unwrap(), "shop.mail".parse().unwrap());
        let queue = self.operator.transport().open(&QueueSpec::new(queue, InstanceId::generate())).await.unwrap();
        let order = || Ok(Envelope::new(&"/shop".parse().unwrap(), &"placed".parse().unwrap()));
        let to = Destination::Topic("orders".parse().unwrap());
        self.operator.send(&to, stream::repeat_with(order).take(count), drop).await.unwrap();
        for delivery in queue.fetch(Budget { messages: count, bytes: 1 << 20 }).await.unwrap() {
            delivery.lease.dead_letter(DeadReason::new(Cause::Failed, "timed out"));
        }
        queue.close().await.unwrap();
    }

    async fn dead(&self) -> u64 {
        self.operator.status().await.unwrap()[0].dead.unwrap()
    }

    async fn send(&self, request: Builder, body: &str) -> Response<String> {
        let answer = self.app.clone().oneshot(request.body(Body::from(body.to_owned())).unwrap()).await;
        let (head, body) = answer.unwrap().into_parts();
        Response::from_parts(head, String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap())
    }

    async fn page(&self, path: &str) -> String {
        let answer = self.send(Request::get(path), "").await;
        assert_eq!(answer.status(), 200, "{path}");
        answer.into_body()
    }

    async fn form(&self) -> String {
        format!("csrf={}", attributes(&self.page("/ops/bus/dead").await, r#"name="csrf" value"#)[0])
    }
}

fn attributes(page: &str, name: &str) -> Vec<String> {
    let values = page
        .split(&format!(" {name}=\""))
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap().to_owned())
        .collect::<Vec<_>>();
    values.iter().map(|value| value.replace("&#38;", "&").replace("&amp;", "&")).collect()
}

#[tokio::test]
async fn every_link_stays_under_the_mount_point_and_leads_to_a_page() {
    let mounted = Mounted::with(Access::guarded_elsewhere(), 120).await;
    let mut found = vec!["/ops/bus".to_owned()];
    let mut visited = 0;
    while let Some(path) = found.get(visited) {
        for link in attributes(&mounted.page(path).await, "href") {
            if link.starts_with('/') && !found.contains(&link) {
                found.push(link);
            }
        }
        visited += 1;
    }
    assert_eq!(found.iter().filter(|path| path.starts_with("/ops/bus/dead/letter?")).count(), 120);
}

#[tokio::test]
async fn a_mistaken_search_can_be_corrected() {
    let mounted = Mounted::with(Access::guarded_elsewhere(), 1).await;
    let answer = mounted.send(Request::get("/ops/bus/dead?topic=Orders&error=timed"), "").await;
    assert_eq!(answer.status(), 400);
    assert!(answer.body().contains("is not a valid topic") && !answer.body().contains("No dead letters"));
    assert_eq!(attributes(answer.body(), r#"name="error" value"#), ["timed"]);
}

#[tokio::test]
async fn the_token_becomes_a_cookie_for_the_mount_point() {
    let mounted = Mounted::with(Access::token(Token::new(TOKEN).unwrap()), 1).await;
    let answer = mounted.send(Request::get(format!("/ops/bus?token={TOKEN}")), "").await;
    assert_eq!(answer.headers()["location"], "/ops/bus");
    let (cookie, rules) = answer.headers()["set-cookie"].to_str().unwrap().split_once("; ").unwrap();
    assert_eq!(rules, "Path=/ops/bus; HttpOnly; SameSite=Lax");
    for (cookie, status) in [(cookie, 200), (&cookie[..cookie.len() - 1], 401), ("", 401)] {
        let request = Request::get("/ops/bus/dead").header("cookie", format!("theirs=1; {cookie}"));
        assert_eq!(mounted.send(request, "").await.status(), status);
    }
    assert!(Token::new("short").is_err() && !format!("{:?}", Token::new(TOKEN)).contains(TOKEN));
}

#[tokio::test]
async fn the_application_decides_who_may_look_and_change() {
    let access = Access::check(|request| request.extensions.get().copied().unwrap_or(Permission::Change));
    let mounted = Mounted::with(access, 1).await;
    let form = mounted.form().await;
    for (who, look, change) in
        [(Permission::Denied, 403, 403), (Permission::Look, 200, 403), (Permission::Change, 200, 303)]
    {
        assert_eq!(mounted.dead().await, 1);
        assert_eq!(mounted.send(Request::get("/ops/bus/dead").extension(who), "").await.status(), look);
        let purge = Request::post(format!("/ops/bus/dead/purge?{QUEUE}")).extension(who);
        assert_eq!(mounted.send(purge, &form).await.status(), change);
    }
    assert_eq!(mounted.dead().await, 0);
}

#[tokio::test]
async fn a_change_needs_a_post_from_our_own_form_that_names_a_queue() {
    let mounted = Mounted::with(Access::guarded_elsewhere(), 2).await;
    let (form, redrive) = (mounted.form().await, format!("/ops/bus/dead/redrive?{QUEUE}"));
    for (request, body, status) in [
        (Request::get(&redrive), form.as_str(), 405),
        (Request::post(&redrive), "", 403),
        (Request::post(&redrive), "csrf=wrong", 403),
        (Request::post(&redrive).header("sec-fetch-site", "same-site"), &form, 403),
        (Request::post("/ops/bus/dead/redrive?topik=orders"), &form, 400),
    ] {
        assert_eq!(mounted.send(request, body).await.status(), status);
    }
    assert!(mounted.page("/ops/bus").await.contains("2 dead letters"));
    assert_eq!(mounted.send(Request::post(&redrive), &form).await.headers()["location"], "/ops/bus/dead?redriven=2");
    assert!(!mounted.page("/ops/bus").await.contains("2 dead letters"));
}

#[tokio::test]
async fn a_purge_spares_what_died_after_the_question() {
    let mounted = Mounted::with(Access::guarded_elsewhere(), 2).await;
    let question = mounted.page(&format!("/ops/bus/dead/purge?{QUEUE}")).await;
    assert!(question.contains("Purge 2 dead letters?"));
    mounted.bury(1).await;
    mounted.send(Request::post(&attributes(&question, "action")[0]), &mounted.form().await).await;
    assert_eq!(mounted.dead().await, 1);
}
