use futures::future::LocalBoxFuture;
use messaging_ports::{Capability, Transport};

use crate::finding::Checked;
use crate::lab::Lab;

/// One rule, and the code that checks it.
pub(crate) struct Case {
    pub(crate) function: &'static str,
    pub(crate) needs: &'static [Need],
    pub(crate) rule: &'static str,
    pub(crate) run: fn(&Lab) -> LocalBoxFuture<'_, Checked>,
}

impl Case {
    pub(crate) fn name(&self) -> String {
        self.function.replace('_', "-")
    }

    /// Why the case does not apply to a started transport.
    pub(crate) fn unmet_need(&self, transport: &dyn Transport) -> Option<String> {
        let unmet = self.needs.iter().find(|need| !need.is_met_by(transport))?;
        Some(format!("the transport does not declare {unmet:?}"))
    }
}

/// A capability, an optional port, or a fault hook.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Need {
    Durable,
    NativeSchedule,
    Backpressure,
    KeyOrder,
    Broadcast,
    Admin,
    Replay,
    Restart,
    Cut,
}

impl Need {
    pub(crate) fn is_met_by(self, transport: &dyn Transport) -> bool {
        let declares = |capability| transport.capabilities().has(capability);
        match self {
            Self::Durable => declares(Capability::Durable),
            Self::NativeSchedule => declares(Capability::NativeSchedule),
            Self::Backpressure => declares(Capability::Backpressure),
            Self::KeyOrder => declares(Capability::KeyOrder),
            Self::Broadcast => declares(Capability::Broadcast),
            Self::Admin => transport.admin().is_some(),
            Self::Replay => transport.replay().is_some(),
            // These choose the factory, and ask nothing of the transport.
            Self::Restart | Self::Cut => true,
        }
    }
}

/// Lists a group's cases as `function [needs]: "rule",`. A function that is left out is reported as dead code.
macro_rules! cases {
    ($($function:ident $([$($need:ident),+])?: $rule:literal,)+) => {
        pub(super) const CASES: &[$crate::case::Case] = &[$($crate::case::Case {
            function: stringify!($function),
            needs: &[$($($crate::case::Need::$need),+)?],
            rule: $rule,
            run: |lab| Box::pin($function(lab)),
        }),+];
    };
}
pub(crate) use cases;
