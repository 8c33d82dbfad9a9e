use messaging_core::scrub;
use serde::Serialize;

use super::{Host, Hosted, Phase};
use crate::driver::Link;

/// A snapshot of a runtime. It serializes, for a health route.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The transport, then each subscription, then each task.
    pub components: Vec<Component>,
}

/// One part of a runtime.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Component {
    /// What it is.
    pub kind: ComponentKind,
    /// The transport's scheme, the subscriber, or the task's name.
    pub name: String,
    /// How it stands.
    pub status: Status,
    /// What is wrong, if anything is.
    pub detail: Option<String>,
}

/// The kinds of [`Component`].
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ComponentKind {
    /// The bus's transport.
    Transport,
    /// A subscription.
    Subscription,
    /// A background task, such as an outbox's relay.
    Task,
}

/// How a [`Component`] stands, from best to worst.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It is working.
    Up,
    /// It was paused on purpose.
    Paused,
    /// Its handlers say that something they need is unavailable.
    Waiting,
    /// It has yet to begin.
    Starting,
    /// It is failing, and is tried again by itself.
    Down,
    /// The runtime is shutting down, or has.
    Stopped,
}

macro_rules! display_as_serialized {
    ($($kind:ty),*) => {$(
        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialized!(ComponentKind, Status);

impl Health {
    /// The worst status of any component.
    pub fn status(&self) -> Status {
        self.components.iter().map(|component| component.status).max().unwrap_or(Status::Up)
    }

    /// The answer for a readiness probe. A subscription that is paused or waiting does not make it `false`, since
    /// taking this instance out of service would not help.
    pub fn is_ready(&self) -> bool {
        self.status() < Status::Starting
    }

    pub(super) fn of(host: &Host) -> Self {
        let phase = *host.phase.lock();
        let component = |kind, name: String, (status, detail): Standing| {
            let status = match phase {
                Phase::Built => status.max(Status::Starting),
                Phase::Running => status,
                Phase::Stopped => Status::Stopped,
            };
            Component { kind, name, status, detail: detail.as_deref().map(scrub) }
        };
        let transport = host.bus.transport();
        let mut components = vec![component(
            ComponentKind::Transport,
            transport.scheme().to_owned(),
            standing(transport.health().err()),
        )];
        for hosted in &host.subscriptions {
            components.push(component(ComponentKind::Subscription, hosted.info.subscriber.to_string(), worst(hosted)));
        }
        for supervised in &host.tasks {
            components.push(component(ComponentKind::Task, supervised.task.name(), standing(supervised.trouble())));
        }
        Self { components }
    }
}

type Standing = (Status, Option<String>);

fn standing(trouble: Option<impl ToString>) -> Standing {
    trouble.map_or((Status::Up, None), |trouble| (Status::Down, Some(trouble.to_string())))
}

fn worst(hosted: &Hosted) -> Standing {
    let each = hosted.drivers.iter().map(|driver| match driver.link() {
        _ if driver.is_paused() => (Status::Paused, None),
        Link::Failed(fault) => standing(Some(fault)),
        Link::Closed => (Status::Starting, None),
        Link::Open if driver.in_outage() => (Status::Waiting, Some(driver.consumer.get().outage.lock().clone())),
        Link::Open => (Status::Up, None),
    });
    each.max().unwrap_or((Status::Up, None))
}
