//! Values that are set once, for all clients: the lane settings, and a topic's first subscriber.
//!
//! A marker is an exchange that routes nothing. The broker refuses to declare it again with another alternate exchange,
//! which makes that argument a value that is set atomically and can be compared.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, ExchangeDeleteOptions};
use messaging_core::{ErrorKind, Subscriber, Topic};
use messaging_ports::Fault;

use crate::call::{ACCESS_REFUSED, PRECONDITION_FAILED, unless};
use crate::layout::{Home, short};
use crate::session::Session;

/// Whose a marker is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Claim {
    Ours,
    Theirs,
    Unknown,
}

impl Session {
    async fn claim(&self, marker: &str, value: &str, create: bool) -> Result<Claim, Fault> {
        if !(create && self.options().declare || self.exchange_exists(marker).await?) {
            return Ok(Claim::Unknown);
        }
        let options = ExchangeDeclareOptions { internal: true, auto_delete: true, ..ExchangeDeclareOptions::default() };
        match self.exchange(marker, ExchangeKind::Direct, options, Some(value)).await {
            Ok(()) => Ok(Claim::Ours),
            Err(error) if error.is(PRECONDITION_FAILED) => Ok(Claim::Theirs),
            Err(error) if error.is(ACCESS_REFUSED) && !self.options().declare => Ok(Claim::Unknown),
            Err(error) => Err(error.fault(format_args!("declare exchange `{marker}`"))),
        }
    }

    /// Clients that disagree on the lanes would send one key two ways. One with a smaller prefetch would take only
    /// some of the messages that came back, and could return them behind the others.
    pub(crate) async fn agree_on_settings(&self, create: bool) -> Result<(), Fault> {
        let marker = self.layout.settings_marker();
        let settings = format!("lanes={}&lane_prefetch={}", self.options().lanes, self.options().lane_prefetch);
        if self.claim(&marker, &settings, create).await? != Claim::Theirs {
            return Ok(());
        }
        let text = format!(
            "this RabbitMQ is not set up for {settings}; use the values in the arguments of exchange `{marker}`"
        );
        Err(Fault::permanent(ErrorKind::InvalidConfiguration, text))
    }

    pub(crate) async fn is_first(&self, topic: &Topic, subscriber: &Subscriber) -> Result<bool, Fault> {
        Ok(self.claim(&self.layout.topic(topic).first_marker(), subscriber.as_str(), false).await? == Claim::Ours)
    }

    /// Whether this subscriber is its topic's first, and there may be messages held for it. If it `wants_to`, it
    /// becomes the first where there is none.
    pub(crate) async fn inherits(&self, home: &Home, wants_to: bool) -> Result<bool, Fault> {
        if !self.options().declare {
            return Ok(false);
        }
        let names = self.layout.topic(&home.topic);
        let (marker, held) = (names.first_marker(), names.held());
        let (claim, holds) =
            tokio::try_join!(self.claim_first(home, &marker, wants_to), self.queue_exists(&held.name))?;
        if !holds {
            return Ok(false);
        }
        let first = match claim {
            Claim::Theirs if wants_to && self.delete_if_unbound(&marker).await? => {
                self.claim_first(home, &marker, true).await?
            }
            claim => claim,
        };
        // Its creation may have been interrupted.
        Ok(first == Claim::Ours && self.provide(&held).await?)
    }

    /// The marker is bound to its owner's main queue, so that the broker deletes it with that queue, whoever does that.
    async fn claim_first(&self, home: &Home, marker: &str, create: bool) -> Result<Claim, Fault> {
        let (queue, owner) = (home.queue_name(None), home.subscriber.as_str());
        loop {
            let claim = self.claim(marker, owner, create).await?;
            if claim != Claim::Ours {
                return Ok(claim);
            }
            // Until it is bound, another subscriber may take it for abandoned and put its own in its place.
            let bound = self.bind(&queue, marker, "").await;
            if self.claim(marker, owner, false).await? == Claim::Ours {
                return bound.map(|()| Claim::Ours);
            }
            self.unbind(&queue, marker, "").await?;
        }
    }

    /// A marker without a binding is left by a subscriber that died as it first started.
    async fn delete_if_unbound(&self, marker: &str) -> Result<bool, Fault> {
        let unused = ExchangeDeleteOptions { if_unused: true, ..ExchangeDeleteOptions::default() };
        let deleted = self.control(|channel| async move { channel.exchange_delete(short(marker), unused).await }).await;
        let deleted = unless(PRECONDITION_FAILED, deleted);
        Ok(deleted.map_err(|error| error.fault(format_args!("delete exchange `{marker}`")))?.is_some())
    }
}
