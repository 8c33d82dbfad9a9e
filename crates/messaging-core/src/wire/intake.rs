use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

use super::{Policy, VERSION};
use crate::envelope::{Contents, Slot, Value, rules};
use crate::limits::MAX_MESSAGE_BYTES;
use crate::time::{self, Spelling};
use crate::{Envelope, Error, Headers, Result};

const SPEC_VERSION_BIT: u32 = 1 << Slot::COUNT;
const HEADERS_BIT: u32 = SPEC_VERSION_BIT << 1;

/// Builds an envelope from attributes that arrive from outside, in any order.
pub(crate) struct Intake<'a> {
    pub contents: Contents,
    policy: &'a Policy,
    /// The attributes that have come, null or not.
    seen: u32,
}

impl<'a> Intake<'a> {
    pub(crate) fn new(policy: &'a Policy) -> Self {
        Self { contents: Contents::default(), policy, seen: 0 }
    }

    /// Takes one attribute. A value of `None` is null, which means unset.
    pub(crate) fn accept(&mut self, name: &str, value: Option<Value<'_>>) -> Result<()> {
        match (self.policy.names.slot(name), name) {
            (Some(slot), _) => self.accept_slot(slot, value),
            (None, rules::SPEC_VERSION) => self.accept_version(value),
            (None, rules::HEADERS) => self.accept_headers(value),
            (None, _) => self.accept_other(name, value),
        }
    }

    pub(crate) fn finish(self) -> Result<Envelope> {
        if self.seen & SPEC_VERSION_BIT == 0 {
            return Err(Error::attribute(rules::SPEC_VERSION, "is missing"));
        }
        if let Some(slot) = Slot::REQUIRED.into_iter().find(|&slot| self.contents.get(slot).is_none()) {
            return Err(Error::attribute(slot.name(), "is missing"));
        }
        let envelope = Envelope::from_contents(self.contents);
        envelope.check_limits(MAX_MESSAGE_BYTES)?;
        Ok(envelope)
    }

    fn is_repeat(&mut self, bit: u32) -> bool {
        let repeat = self.seen & bit != 0;
        self.seen |= bit;
        repeat
    }

    /// An attribute that comes twice is tolerated only if it says the same.
    fn check_repeat(&self, name: &str, same: bool) -> Result<()> {
        if same && !self.policy.strict { Ok(()) } else { Err(Error::attribute(name, "is given twice")) }
    }

    fn accept_version(&mut self, value: Option<Value<'_>>) -> Result<()> {
        if value != Some(Value::string(VERSION)) {
            return Err(Error::attribute(rules::SPEC_VERSION, "must be the string \"1.0\""));
        }
        if self.is_repeat(SPEC_VERSION_BIT) { self.check_repeat(rules::SPEC_VERSION, true) } else { Ok(()) }
    }

    fn accept_slot(&mut self, slot: Slot, value: Option<Value<'_>>) -> Result<()> {
        if self.is_repeat(slot.bit()) {
            let same = match slot {
                Slot::Time => {
                    value.and_then(|value| time::parse(value.text)).map(|(time, _)| time) == self.contents.time
                }
                _ => value.map(|value| value.text) == self.contents.get(slot),
            };
            return self.check_repeat(slot.name(), same);
        }
        let Some(value) = value else { return Ok(()) };
        if self.policy.strict {
            rules::check_tolerantly(slot, value)?;
            rules::check_strictly(slot, value)?;
        }
        match slot {
            // Libraries without optional strings write an empty one for "unset".
            Slot::Subject | Slot::DataSchema | Slot::ContentType | Slot::Time | Slot::Expiry
                if value.text.is_empty() =>
            {
                Ok(())
            }
            Slot::Time => self.accept_time(value),
            _ => rules::check_tolerantly(slot, value).and_then(|()| self.contents.set(slot, value)),
        }
    }

    fn accept_time(&mut self, value: Value<'_>) -> Result<()> {
        let parsed = time::parse(value.text).ok_or_else(|| Error::attribute(Slot::Time.name(), rules::NOT_A_TIME))?;
        self.contents.time = Some(parsed.0);
        match parsed.1 {
            Spelling::Plain => Ok(()),
            Spelling::Detailed => self.contents.set(Slot::Time, value),
            Spelling::Loose => time::respell(value.text, parsed.0)
                .map_or(Ok(()), |text| self.contents.set(Slot::Time, Value::string(&text))),
        }
    }

    fn accept_headers(&mut self, value: Option<Value<'_>>) -> Result<()> {
        let block = value.map_or(Ok(Vec::new()), |value| decode_base64(rules::HEADERS, value, self.policy.strict))?;
        if self.is_repeat(HEADERS_BIT) {
            return self.check_repeat(rules::HEADERS, block == *self.contents.headers().as_bytes());
        }
        self.contents.set_headers(Headers::from_bytes(block.into()))
    }

    fn accept_other(&mut self, name: &str, value: Option<Value<'_>>) -> Result<()> {
        if self.policy.strict {
            rules::check_name_strictly(name)?;
        }
        if rules::any_byte(name, |byte| byte.is_ascii_uppercase()) {
            // Kept as an extension, `Subject` or `partitionKey` would go unnoticed.
            let lower = name.to_ascii_lowercase();
            if rules::is_reserved(&lower) || self.policy.names.slot(&lower).is_some() {
                return self.accept(&lower, value);
            }
        }
        if rules::is_reserved(name) {
            return Err(Error::attribute(name, "is reserved for the data"));
        }
        let Some(value) = value else { return Ok(()) };
        if let Some(earlier) = self.contents.other(name) {
            return self.check_repeat(name, earlier == value);
        }
        rules::check_name_tolerantly(name)?;
        rules::check_extension_tolerantly(name, value)?;
        if self.policy.strict {
            rules::check_extension_strictly(name, value)?;
        }
        self.contents.set_other(name, value)
    }
}

/// Unless `strict`, it also reads base64 that lacks padding, is broken into lines or uses the URL-safe alphabet.
pub(crate) fn decode_base64(name: &str, value: Value<'_>, strict: bool) -> Result<Vec<u8>> {
    let tolerantly = || {
        let standard = value.text.replace(['\r', '\n'], "").replace('-', "+").replace('_', "/");
        STANDARD.decode(&standard).or_else(|_| STANDARD_NO_PAD.decode(&standard)).ok()
    };
    let decoded = STANDARD.decode(value.text).ok().or_else(|| if strict { None } else { tolerantly() });
    decoded.filter(|_| value.quoted).ok_or_else(|| Error::attribute(name, "must be a base64 string"))
}
