//! What pages share. A handler returns only its content, which the guard then frames.

use std::fmt::Display;
use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use messaging_core::{Error, ErrorKind, Result, Timestamp, scrub};
use messaging_outbox::Entry;
use messaging_ports::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{App, Permission, Token};
use crate::Operator;
use crate::display::{self, MessageText};

pub(super) const ROWS_PER_PAGE: usize = 50;
pub(super) const PREVIEW_CHARACTERS: usize = 100;
const SECTIONS: [(&str, &str); 5] = [
    ("", "Overview"),
    ("/dead", "Dead letters"),
    ("/outbox", "Outbox"),
    ("/scheduled", "Scheduled"),
    ("/sagas", "Sagas"),
];

pub(super) type Answer<T = Content> = Result<T, Problem>;

/// One request's view of the dashboard.
#[derive(Clone)]
pub(super) struct Visit {
    pub(super) app: Arc<App>,
    pub(super) base: String,
    pub(super) permission: Permission,
}

impl Visit {
    pub(super) fn operator(&self) -> &Operator {
        &self.app.parts.operator
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.permission != Permission::Denied
    }

    pub(super) fn may_change(&self) -> bool {
        self.permission == Permission::Change
    }

    pub(super) fn home(&self) -> &str {
        if self.base.is_empty() { "/" } else { &self.base }
    }

    pub(super) fn form_secret(&self) -> &str {
        self.app.form_secret.reveal()
    }

    /// Makes a change, which goes on if the browser gives up, then shows `path` with the count that ends it.
    pub(super) async fn change(
        &self,
        path: &str,
        work: impl Future<Output = Result<u64>> + Send + 'static,
    ) -> Answer<Redirect> {
        let count = tokio::spawn(work).await.map_err(Problem::internal)?;
        self.app.sampler.forget().await;
        Ok(Redirect::to(&format!("{}{path}{}", self.base, count?)))
    }

    /// Puts the layout around a response that is a [`Content`].
    pub(super) fn frame(&self, path: &str, mut response: Response) -> Response {
        let Some(content) = response.extensions_mut().remove::<Content>() else { return response };
        let framed = Token::generate().map_err(Problem::from).and_then(|nonce| {
            let nonce = nonce.reveal();
            let html = Layout { visit: self, content: &content, links: self.links(path), nonce }.render()?;
            let policy = format!(
                "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
                 connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
            );
            Ok(([(header::CONTENT_SECURITY_POLICY, policy)], Html(html)))
        });
        match framed {
            Ok(page) => (response.into_parts().0, page).into_response(),
            Err(problem) => (problem.status, problem.detail).into_response(),
        }
    }

    fn links(&self, path: &str) -> Vec<Link> {
        let link = |(start, label): (&str, &'static str)| match start {
            "" => Link { label, url: self.home().to_owned(), is_current: path == "/" },
            _ => Link { label, url: format!("{}{start}", self.base), is_current: path.starts_with(start) },
        };
        SECTIONS.into_iter().map(link).collect()
    }
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        request.extensions.remove().ok_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

/// A query string, whose mistakes are shown as a page.
pub(super) struct Asked<T>(pub(super) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Asked<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Answer<Self> {
        serde_urlencoded::from_str(request.uri.query().unwrap_or_default()).map(Self).map_err(Problem::bad_request)
    }
}

struct Link {
    label: &'static str,
    url: String,
    is_current: bool,
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    visit: &'a Visit,
    content: &'a Content,
    links: Vec<Link>,
    nonce: &'a str,
}

impl Layout<'_> {
    fn style(&self) -> &'static str {
        include_str!("../../assets/style.css")
    }

    fn script(&self) -> &'static str {
        include_str!("../../assets/script.js")
    }
}

/// The part of a page that differs from the others.
#[derive(Clone)]
pub(super) struct Content {
    title: &'static str,
    html: String,
}

impl Content {
    pub(super) fn new(title: &'static str, template: &impl Template) -> Answer {
        Ok(Self { title, html: template.render()? })
    }
}

impl IntoResponse for Content {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

/// Why there is nothing else to show.
#[derive(Clone, Template)]
#[template(path = "problem.html")]
pub(super) struct Problem {
    status: StatusCode,
    pub(super) title: &'static str,
    pub(super) detail: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, title: &'static str, detail: impl Display) -> Self {
        Self { status, title, detail: scrub(&detail.to_string()) }
    }

    pub(super) fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "That request is not valid", detail)
    }

    fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "Something went wrong", detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidName | ErrorKind::InvalidTopic => Self::bad_request(error),
            ErrorKind::Unsupported => Self::new(StatusCode::NOT_IMPLEMENTED, "Not available on this transport", error),
            ErrorKind::Unavailable | ErrorKind::InDoubt | ErrorKind::Stopped => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "The server is not answering", error)
            }
            _ => Self::internal(error),
        }
    }
}

impl From<askama::Error> for Problem {
    fn from(error: askama::Error) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Content { title: self.title, html: self.render().unwrap_or_default() }).into_response()
    }
}

pub(super) async fn not_found() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "No such page", "Check the address, or choose a section above.")
}

/// What the last change did. These are numbers, so that a link cannot put words on the page.
#[derive(Deserialize)]
pub(super) struct Done {
    redriven: Option<u64>,
    purged: Option<u64>,
}

impl Done {
    pub(super) fn notice(&self) -> Option<String> {
        let changes = [("Redrove", self.redriven), ("Purged", self.purged)];
        changes
            .into_iter()
            .find_map(|(verb, count)| Some(format!("{verb} {}.", display::counted(count?, "dead letter"))))
    }
}

/// A time, told relative to now.
#[derive(Template)]
#[template(source = r#"<time datetime="{{ exact }}" title="{{ exact }}">{{ relative }}</time>"#, ext = "html")]
pub(super) struct When {
    pub(super) exact: String,
    relative: String,
}

impl From<Timestamp> for When {
    fn from(time: Timestamp) -> Self {
        Self { exact: display::time(time), relative: display::relative(time, Timestamp::now()) }
    }
}

/// A message's payload and attributes.
#[derive(Template)]
#[template(path = "message.html")]
pub(super) struct Message {
    pub(super) id: String,
    pub(super) ty: String,
    pub(super) text: MessageText,
}

impl From<&Body> for Message {
    fn from(body: &Body) -> Self {
        let (id, ty) = display::id_and_type(body);
        Self { id, ty, text: MessageText::of(body) }
    }
}

impl From<Entry> for Message {
    fn from(entry: Entry) -> Self {
        Self::from(&display::body_of(entry))
    }
}
