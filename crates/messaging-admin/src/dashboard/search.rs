//! A choice of dead letters, as it stands in an address.

use std::str::FromStr;

use messaging_ports::{Cause, DeadFilter, DeadGroup, DeadReason};
use serde::{Deserialize, Serialize};

use super::page::{Answer, Problem};

/// An empty field sets no condition, which is how a form sends it.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Search {
    pub(super) topic: String,
    pub(super) subscriber: String,
    /// Part of the error's text.
    pub(super) error: String,
    pub(super) id: String,
    #[serde(rename = "type")]
    pub(super) ty: String,
    /// With `detail`, the exact reason of a group.
    pub(super) cause: String,
    pub(super) detail: String,
    pub(super) handle: String,
    pub(super) before: String,
}

impl Search {
    /// The part of this choice that is in `group`.
    pub(super) fn within(&self, group: &DeadGroup) -> Self {
        Self {
            topic: group.topic.to_string(),
            subscriber: group.subscriber.to_string(),
            error: String::new(),
            cause: group.reason.cause().to_string(),
            detail: group.reason.detail().to_owned(),
            ..self.clone()
        }
    }

    pub(super) fn filter(&self) -> Answer<DeadFilter> {
        let mut filter = DeadFilter::default();
        filter.topic = parse(self.topic.trim())?;
        filter.subscriber = parse(self.subscriber.trim())?;
        filter.error_contains = parse(&self.error)?;
        filter.id = parse(self.id.trim())?;
        filter.ty = parse(self.ty.trim())?;
        filter.handle = parse(&self.handle)?;
        filter.before = parse(&self.before)?;
        filter.reason = (!self.cause.is_empty()).then(|| DeadReason::new(Cause::from_name(&self.cause), &self.detail));
        Ok(filter)
    }

    /// The filter for a change, which is never to every queue because of a mistyped address.
    pub(super) fn narrow_filter(&self) -> Answer<DeadFilter> {
        let filter = self.filter()?;
        if filter.handle.is_none() && (filter.topic.is_none() || filter.subscriber.is_none()) {
            return Err(Problem::bad_request("Choose one dead letter, or a topic and a subscriber."));
        }
        Ok(filter)
    }

    pub(super) fn query(&self) -> String {
        let all = serde_urlencoded::to_string(self).unwrap_or_default();
        all.split('&').filter(|pair| !pair.ends_with('=')).collect::<Vec<_>>().join("&")
    }
}

fn parse<T: FromStr<Err: std::fmt::Display>>(text: &str) -> Answer<Option<T>> {
    Some(text).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(Problem::bad_request)
}
