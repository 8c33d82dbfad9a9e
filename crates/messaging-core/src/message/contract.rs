use std::fmt::{self, Display, Write};
use std::sync::Arc;

/// Writes an attribute's text for a message, or gives `None` if that message has none.
pub(super) type Extract<M> = Arc<dyn Fn(&M, &mut String) -> Option<fmt::Result> + Send + Sync>;

/// The settings that do not depend on the type.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    /// The crate and the type, for the naming policy.
    pub rust_name: Option<(&'static str, &'static str)>,
    pub identity: Option<String>,
    pub aliases: Vec<(String, Option<String>)>,
    pub topic: Option<String>,
    pub content_type: Option<String>,
}

/// How one message type appears on the wire. Its names are checked when the registry is built.
pub struct Contract<M> {
    pub(super) settings: Settings,
    pub(super) key: Option<Extract<M>>,
    pub(super) subject: Option<Extract<M>>,
}

impl<M: 'static> Contract<M> {
    /// A contract that overrides nothing.
    pub fn new() -> Self {
        Self { settings: Settings::default(), key: None, subject: None }
    }

    /// Sets the CloudEvents `type`.
    #[must_use]
    pub fn identity(mut self, identity: impl AsRef<str>) -> Self {
        self.settings.identity = Some(identity.as_ref().to_owned());
        self
    }

    /// Also reads messages of an earlier identity: on the type's topic if that is named, and otherwise on the topic
    /// derived from the alias.
    #[must_use]
    pub fn alias(mut self, identity: impl AsRef<str>) -> Self {
        self.settings.aliases.push((identity.as_ref().to_owned(), None));
        self
    }

    /// Also reads messages of an earlier identity, or of the present one, on the given topic.
    #[must_use]
    pub fn alias_on(mut self, identity: impl AsRef<str>, topic: impl AsRef<str>) -> Self {
        self.settings.aliases.push((identity.as_ref().to_owned(), Some(topic.as_ref().to_owned())));
        self
    }

    /// Names the topic, instead of deriving it from the identity.
    #[must_use]
    pub fn topic(mut self, topic: impl AsRef<str>) -> Self {
        self.settings.topic = Some(topic.as_ref().to_owned());
        self
    }

    /// Chooses the codec that writes the type. Reading goes by each envelope's content type.
    #[must_use]
    pub fn content_type(mut self, content_type: impl AsRef<str>) -> Self {
        self.settings.content_type = Some(content_type.as_ref().to_owned());
        self
    }

    /// Takes the key from each message. Messages that share a key are handled in order.
    #[must_use]
    pub fn key<K: Display>(mut self, key: impl Fn(&M) -> K + Send + Sync + 'static) -> Self {
        self.key = Some(Arc::new(move |message, out| Some(write!(out, "{}", key(message)))));
        self
    }

    /// Takes the `subject` from each message.
    #[must_use]
    pub fn subject<S: Display>(mut self, subject: impl Fn(&M) -> S + Send + Sync + 'static) -> Self {
        self.subject = Some(Arc::new(move |message, out| Some(write!(out, "{}", subject(message)))));
        self
    }

    /// Like [`key`](Self::key), for a key that is borrowed from the message or that some messages lack.
    #[must_use]
    pub fn key_field(mut self, field: fn(&M) -> Option<&dyn Display>) -> Self {
        self.key = Some(extract(field));
        self
    }

    /// Like [`subject`](Self::subject), for one that is borrowed from the message or that some messages lack.
    #[must_use]
    pub fn subject_field(mut self, field: fn(&M) -> Option<&dyn Display>) -> Self {
        self.subject = Some(extract(field));
        self
    }

    /// Gives the naming policy what it makes an identity from. The derive calls this.
    #[doc(hidden)]
    #[must_use]
    pub fn rust_name(mut self, module_path: &'static str, type_name: &'static str) -> Self {
        self.settings.rust_name = Some((module_path.split("::").next().unwrap_or(module_path), type_name));
        self
    }

    /// This contract, with what it leaves open taken from `base`. Aliases add up.
    pub(super) fn over(self, base: Self) -> Self {
        Self {
            settings: self.settings.over(base.settings),
            key: self.key.or(base.key),
            subject: self.subject.or(base.subject),
        }
    }
}

impl Settings {
    fn over(self, base: Self) -> Self {
        Self {
            rust_name: self.rust_name.or(base.rust_name),
            identity: self.identity.or(base.identity),
            aliases: [base.aliases, self.aliases].concat(),
            topic: self.topic.or(base.topic),
            content_type: self.content_type.or(base.content_type),
        }
    }
}

fn extract<M: 'static>(field: fn(&M) -> Option<&dyn Display>) -> Extract<M> {
    Arc::new(move |message, out| field(message).map(|value| write!(out, "{value}")))
}

impl<M: 'static> Default for Contract<M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<M> Clone for Contract<M> {
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone(), key: self.key.clone(), subject: self.subject.clone() }
    }
}

impl<M> fmt::Debug for Contract<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Contract").field(&self.settings).finish()
    }
}
