use std::collections::BTreeMap;

use crate::envelope::{Contents, Slot, rules};
use crate::error::Quoted;
use crate::{Error, ErrorKind, Result};

/// Other names on the wire for well-known extensions, for talking to a service that has its own.
///
/// A renamed extension is written under its new name and read under both. In a configuration file this is a table
/// from the usual name to the new one, such as `{ tenant = "xihantenant" }`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct ExtensionNames(Vec<(Slot, Box<str>)>);

impl ExtensionNames {
    /// The usual names.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Writes the extension `usual` as `wire`.
    ///
    /// `usual` is one of `partitionkey`, `traceparent`, `tracestate`, `baggage`, `correlationid`, `causationid`,
    /// `expirytime`, `tenant`, `principal`, `locale` and `replyto`. `wire` is a valid name that means nothing else.
    pub fn rename(mut self, usual: &str, wire: &str) -> Result<Self> {
        let refuse = |problem: &str| {
            let message = format!("cannot rename the extension {} to {}: {problem}", Quoted(usual), Quoted(wire));
            Error::new(ErrorKind::InvalidConfiguration, message)
        };
        let slot = Slot::named(usual).filter(|slot| slot.is_extension());
        let slot = slot.ok_or_else(|| refuse("it is not a well-known extension"))?;
        self.0.retain(|(renamed, _)| *renamed != slot);
        if wire != usual {
            rules::check_name_strictly(wire).map_err(|_| refuse("use a-z and 0-9 only"))?;
            if rules::is_reserved(wire) || self.slot(wire).is_some() {
                return Err(refuse("that name is taken"));
            }
            self.0.push((slot, wire.into()));
        }
        Ok(self)
    }

    #[inline]
    pub(crate) fn wire_name(&self, slot: Slot) -> &str {
        self.0.iter().find(|(renamed, _)| *renamed == slot).map_or(slot.name(), |(_, wire)| wire)
    }

    #[inline]
    pub(crate) fn slot(&self, name: &str) -> Option<Slot> {
        Slot::named(name).or_else(|| self.0.iter().find(|(_, wire)| **wire == *name).map(|(slot, _)| *slot))
    }

    /// Fails if two extensions of the envelope would be written under one name.
    pub(crate) fn check_no_clash(&self, contents: &Contents) -> Result<()> {
        let is_taken = |wire: &str| contents.others().any(|(name, _)| name.eq_ignore_ascii_case(wire));
        match self.0.iter().find(|(slot, wire)| contents.get(*slot).is_some() && is_taken(wire)) {
            Some((slot, wire)) => Err(Error::attribute(wire, &format!("is also the name given to `{}`", slot.name()))),
            None => Ok(()),
        }
    }
}

impl TryFrom<BTreeMap<String, String>> for ExtensionNames {
    type Error = Error;

    fn try_from(table: BTreeMap<String, String>) -> Result<Self> {
        table.iter().try_fold(Self::new(), |names, (usual, wire)| names.rename(usual, wire))
    }
}
