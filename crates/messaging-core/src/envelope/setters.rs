use bytes::Bytes;
use jiff::Timestamp;

use super::{DataForm, Envelope, ExtensionValue, Slot, Value, rules};
use crate::{Address, Error, HeaderValue, Headers, Identity, Result, Source, time};

macro_rules! text_setters {
    ($($(#[$doc:meta])* $name:ident: $slot:ident,)+) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, value: &str) -> Result<()> {
            self.set(Slot::$slot, Value::string(value))
        }
    )+};
}

impl Envelope {
    text_setters! {
        /// Replaces the id. Inboxes take two messages with one source and id for the same message.
        set_id: Id,
        /// Sets the `subject`, which must not be empty.
        set_subject: Subject,
        /// Sets the `dataschema`, an absolute URI.
        set_data_schema: DataSchema,
        /// Sets the `partitionkey`, which must not be empty.
        set_key: Key,
        /// Sets the `traceparent`.
        set_traceparent: Traceparent,
        /// Sets the `tracestate`.
        set_tracestate: Tracestate,
        /// Sets the `baggage`.
        set_baggage: Baggage,
        /// Sets the `correlationid`.
        set_correlation_id: CorrelationId,
        /// Sets the `causationid`.
        set_causation_id: CausationId,
        /// Sets the `tenant`.
        set_tenant: Tenant,
        /// Sets the `principal`.
        set_principal: Principal,
        /// Sets the `locale`.
        set_locale: Locale,
    }

    /// Makes this a consequence of `cause`. Where it has none of its own, it gets that one's id as its causation id, and
    /// its tenant, principal, correlation id, locale and baggage. They are passed on as they were accepted.
    pub fn follow(&mut self, cause: &Self) -> Result<()> {
        let kept = [Slot::Tenant, Slot::Principal, Slot::CorrelationId, Slot::Locale, Slot::Baggage];
        for (from, to) in kept.map(|slot| (slot, slot)).into_iter().chain([(Slot::Id, Slot::CausationId)]) {
            if let (Some(text), None) = (cause.0.get(from), self.0.get(to)) {
                self.contents_mut().set(to, Value::string(text))?;
            }
        }
        Ok(())
    }

    /// Replaces the source.
    pub fn set_source(&mut self, source: &Source) -> Result<()> {
        self.contents_mut().set(Slot::Source, Value::string(source.as_str()))
    }

    /// Replaces the type.
    pub fn set_type(&mut self, identity: &Identity) -> Result<()> {
        self.contents_mut().set(Slot::Type, Value::string(identity.as_str()))
    }

    /// Sets the time, which cannot be before year 0.
    pub fn set_time(&mut self, time: Timestamp) -> Result<()> {
        if !time::is_writable(time) {
            return Err(Error::attribute(Slot::Time.name(), "must not be before year 0"));
        }
        let contents = self.contents_mut();
        contents.clear(Slot::Time);
        contents.time = Some(time);
        Ok(())
    }

    /// Sets the `expirytime`.
    pub fn set_expiry(&mut self, time: Timestamp) -> Result<()> {
        self.set(Slot::Expiry, Value::string(&time::format(time)))
    }

    /// Sets `replyto`.
    pub fn set_reply_to(&mut self, address: &Address) -> Result<()> {
        self.set(Slot::ReplyTo, Value::string(&address.to_string()))
    }

    /// Sets an extension. Its name is made of a-z and 0-9, and is not that of a core attribute.
    pub fn set_extension<'a>(&mut self, name: &str, value: impl Into<ExtensionValue<'a>>) -> Result<()> {
        match value.into() {
            ExtensionValue::String(text) => self.set_named(name, Value::string(text)),
            other => self.set_named(name, Value { text: &other.to_string(), quoted: false }),
        }
    }

    /// Removes an extension, well-known or not, if it is there.
    pub fn remove_extension(&mut self, name: &str) {
        if self.extension(name).is_some() {
            match Slot::named(name) {
                Some(slot) => self.contents_mut().clear(slot),
                None => self.contents_mut().remove_other(name),
            }
        }
    }

    /// Adds or replaces one header: see [`Headers::insert`].
    pub fn set_header(&mut self, key: &str, value: impl Into<HeaderValue>) -> Result<()> {
        let mut headers = self.headers().clone();
        headers.insert(key, value)?;
        self.set_headers(headers)
    }

    /// Replaces all headers.
    pub fn set_headers(&mut self, headers: Headers) -> Result<()> {
        self.contents_mut().set_headers(headers)
    }

    /// Sets the data together with its content type. Its size is checked by [`check_limits`](Self::check_limits).
    pub fn set_data(&mut self, content_type: &str, data: Bytes) -> Result<()> {
        self.set(Slot::ContentType, Value::string(content_type))?;
        let contents = self.contents_mut();
        contents.data = Some(data);
        contents.data_form = DataForm::ByContentType;
        contents.data_is_checked_json = false;
        Ok(())
    }

    fn set(&mut self, slot: Slot, value: Value<'_>) -> Result<()> {
        rules::check_strictly(slot, value)?;
        self.contents_mut().set(slot, value)
    }

    fn set_named(&mut self, name: &str, value: Value<'_>) -> Result<()> {
        // `Number` can hold any text, and Rust reads integers in spellings that JSON does not.
        rules::check_extension_tolerantly(name, value)?;
        if let Some(slot) = Slot::named(name).filter(|slot| slot.is_extension()) {
            return self.set(slot, value);
        }
        if rules::is_reserved(name) {
            return Err(Error::attribute(name, "is reserved and cannot be set as an extension"));
        }
        rules::check_name_strictly(name)?;
        rules::check_extension_strictly(name, value)?;
        self.contents_mut().set_other(name, value)
    }
}
