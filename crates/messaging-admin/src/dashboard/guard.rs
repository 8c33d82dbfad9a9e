//! What every request goes through: authorization, protection against forgery, and the page around the content.

use std::sync::Arc;

use askama::Template;
use axum::body::{Body, to_bytes};
use axum::extract::{OriginalUri, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::access::Rule;
use super::page::{Content, Problem, Visit};
use super::{App, Permission, Token};

const LONGEST_FORM: usize = 1024;
const COMMON_HEADERS: [(HeaderName, &str); 3] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

#[derive(Default, Deserialize)]
struct Secrets {
    token: Option<String>,
    csrf: Option<String>,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    home: &'a str,
    was_wrong: bool,
}

pub(super) async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (request, body) = request.into_parts();
    let permission = match &app.parts.access.0 {
        Rule::Token(token) if carries(&request, token) => Permission::Change,
        Rule::Token(_) => Permission::Denied,
        Rule::Check(check) => check(&request),
    };
    let permission =
        if app.parts.read_only && permission == Permission::Change { Permission::Look } else { permission };
    let visit = Visit { app, base: mount_point(&request), permission };
    let path = request.uri.path().to_owned();
    let response = admit(&visit, request, body, next).await.into_response();
    (COMMON_HEADERS, visit.frame(&path, response)).into_response()
}

async fn admit(visit: &Visit, mut request: Parts, body: Body, next: Next) -> Result<Response, Problem> {
    let forbidden = |title, advice: &str| Err(Problem::new(StatusCode::FORBIDDEN, title, advice));
    if let Rule::Token(token) = &visit.app.parts.access.0 {
        let query: Secrets = serde_urlencoded::from_str(request.uri.query().unwrap_or_default()).unwrap_or_default();
        if query.token.as_ref().is_some_and(|offered| token.matches(offered.trim())) {
            return Ok(sign_in(visit, &request, token));
        }
        if !visit.is_admitted() {
            let form = Content::new("Sign in", &SignIn { home: visit.home(), was_wrong: query.token.is_some() })?;
            return Ok((StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], form).into_response());
        }
    }
    if !visit.is_admitted() {
        return forbidden("No access", "You are not allowed to see this dashboard.");
    }
    if !request.method.is_safe() {
        if !visit.may_change() {
            return forbidden("Read-only", "You may look at this dashboard, but not change anything.");
        }
        if !is_our_form(visit, &request, body).await {
            return forbidden(
                "This form is out of date",
                "Nothing was changed. Go back, reload the page and try again.",
            );
        }
    }
    request.extensions.insert(visit.clone());
    Ok(next.run(Request::from_parts(request, Body::empty())).await)
}

/// Trades the token for a cookie, so that it does not stay in the address bar.
fn sign_in(visit: &Visit, request: &Parts, token: &Token) -> Response {
    let secure = if text(request, "x-forwarded-proto").any(|scheme| scheme == "https") { "; Secure" } else { "" };
    let (name, secret, path) = (cookie_name(request), token.reveal(), visit.home());
    let cookie = format!("{name}={secret}; Path={path}; HttpOnly; SameSite=Lax{secure}");
    ([(header::SET_COOKIE, cookie)], Redirect::to(path)).into_response()
}

fn carries(request: &Parts, token: &Token) -> bool {
    let name = cookie_name(request) + "=";
    let cookies = text(request, "cookie").flat_map(|cookies| cookies.split(';'));
    let bearer = text(request, "authorization").filter_map(|value| value.strip_prefix("Bearer "));
    cookies.filter_map(|cookie| cookie.trim().strip_prefix(&name)).chain(bearer).any(|offered| token.matches(offered))
}

/// A host's cookies are shared by all its ports, so two dashboards on one machine need two names.
fn cookie_name(request: &Parts) -> String {
    let port = text(request, "host").find_map(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    format!("messaging_token_{}", port.unwrap_or_default())
}

async fn is_our_form(visit: &Visit, request: &Parts, body: Body) -> bool {
    let body = to_bytes(body, LONGEST_FORM).await.unwrap_or_default();
    let form: Secrets = serde_urlencoded::from_bytes(&body).unwrap_or_default();
    text(request, "sec-fetch-site").all(|site| site == "same-origin")
        && form.csrf.is_some_and(|offered| visit.app.form_secret.matches(&offered))
}

/// The path that the application nested the routes under, with no slash at its end.
fn mount_point(request: &Parts) -> String {
    let whole = request.extensions.get().map_or(request.uri.path(), |OriginalUri(uri)| uri.path());
    whole.strip_suffix(request.uri.path()).unwrap_or(whole).to_owned()
}

fn text<'a>(request: &'a Parts, header: &'static str) -> impl Iterator<Item = &'a str> {
    request.headers.get_all(header).into_iter().map(|value| value.to_str().unwrap_or_default())
}
