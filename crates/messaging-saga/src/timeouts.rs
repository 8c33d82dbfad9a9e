//! An instance's pending timeouts. Its own list is the truth: one that arrives and is not on it is stale.

use messaging_core::{Envelope, Result, Timestamp};
use messaging_ports::{Due, ScheduleToken};
use messaging_runtime::{Context, extend};
use serde::{Deserialize, Serialize};

use crate::step::{Options, Timer};

/// The CloudEvents extension in which a timeout carries its instance's correlation value.
pub(crate) const INSTANCE: &str = "sagaid";

/// A timeout that an instance has set, and has neither handled nor cancelled.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PendingTimeout {
    /// Its message type.
    pub identity: String,
    /// When it is due, by the clock of the host that set it.
    pub due: Timestamp,
    token: ScheduleToken,
}

#[derive(Default)]
pub(crate) struct Timeouts {
    pub(crate) pending: Vec<PendingTimeout>,
    /// Those to take back from the scheduler.
    pub(crate) cancelled: Vec<ScheduleToken>,
}

impl Timeouts {
    /// Strikes a timeout that has arrived off the list, and says whether it was on it.
    pub(crate) fn arrive(&mut self, envelope: &Envelope) -> bool {
        let token = ScheduleToken::of(envelope);
        self.pending.extract_if(.., |timeout| timeout.token == token).count() > 0
    }

    pub(crate) fn cancel(&mut self, chosen: impl Fn(&PendingTimeout) -> bool) {
        self.cancelled.extend(self.pending.extract_if(.., |timeout| chosen(timeout)).map(|timeout| timeout.token));
    }

    pub(crate) fn apply(&mut self, timer: Timer, instance: &str, context: &Context) -> Result<()> {
        let identities = (timer.identities)(context.bus())?;
        self.cancel(|timeout| identities.contains(&timeout.identity));
        let (Some((due, message)), Some(identity)) = (timer.setting, identities.into_iter().next()) else {
            return Ok(());
        };
        let options: Options<'_> = Box::new(|publish| {
            let publish = publish.to(context.subscriber()).extension(INSTANCE, instance);
            match due {
                Due::After(delay) => publish.after(delay),
                Due::At(time) => publish.at(time),
            }
        });
        let token = message.emit(context, options)?.token();
        let due = match due {
            Due::After(delay) => extend::now(context.bus()).checked_add(delay).unwrap_or(Timestamp::MAX),
            Due::At(time) => time,
        };
        self.pending.push(PendingTimeout { identity, due, token });
        Ok(())
    }
}
