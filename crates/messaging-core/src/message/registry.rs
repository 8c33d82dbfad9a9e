use std::any::type_name;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, iter};

use heck::ToKebabCase;

use super::message_type::Names;
use super::type_map::TypeMap;
use crate::codec::Codecs;
use crate::limits::MAX_MESSAGE_TYPES;
use crate::names::IDENTITY_PREFIX;
use crate::{Codec, Contract, Error, ErrorKind, Identity, Message, MessageType, Result};

pub(super) type NamingPolicy = dyn Fn(&str, &str) -> String + Send + Sync;
type Registration = Box<dyn FnOnce(&Registry) -> Result<()> + Send + Sync>;

/// The message types and codecs of one application.
pub struct Registry {
    types: TypeMap,
    owners: Mutex<Owners>,
    naming: Box<NamingPolicy>,
    codecs: Codecs,
}

struct Entry<M> {
    ty: Arc<MessageType<M>>,
    /// Whether it was given to the builder, as opposed to added on first use.
    registered: bool,
}

impl Registry {
    /// Starts a registry with contracts, codecs or a naming policy of its own.
    pub fn builder() -> RegistryBuilder {
        RegistryBuilder::default()
    }

    /// The settled form of `M`, which is added on first use. Fails if its contract is invalid or another type has
    /// its identity.
    #[inline]
    pub fn get<M: Message>(&self) -> Result<&Arc<MessageType<M>>> {
        match self.types.get::<Entry<M>>() {
            Some(entry) => Ok(&entry.ty),
            None => self.add(Contract::new(), false),
        }
    }

    /// The settled form of `M`, only if it was given to [`RegistryBuilder::message`].
    pub fn registered<M: Message>(&self) -> Result<Arc<MessageType<M>>> {
        let entry = self.types.get::<Entry<M>>().filter(|entry| entry.registered);
        entry.map(|entry| entry.ty.clone()).ok_or_else(|| {
            let name = type_name::<M>();
            let message =
                format!("`{name}` is not registered: add `.message(Contract::<{name}>::new())` to the builder");
            Error::new(ErrorKind::UnregisteredEvent, message)
        })
    }

    #[cold]
    fn add<M: Message>(&self, contract: Contract<M>, registered: bool) -> Result<&Arc<MessageType<M>>> {
        let ty = Arc::new(MessageType::new(contract, &*self.naming, &self.codecs)?);
        let mut owners = self.owners.lock().unwrap_or_else(PoisonError::into_inner);
        if self.types.get::<Entry<M>>().is_none() {
            owners.claim(&ty.names, type_name::<M>())?;
        } else if registered {
            return Err(duplicate(format!("`{}` is registered twice: keep one contract for it", type_name::<M>())));
        }
        Ok(&self.types.get_or_insert(|| Entry { ty: ty.clone(), registered }).ty)
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self { types: TypeMap::new(), owners: Mutex::default(), naming: Box::new(kebab_urn), codecs: Codecs::default() }
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("owners", &self.owners).finish_non_exhaustive()
    }
}

/// Which Rust type has each identity.
#[derive(Debug, Default)]
struct Owners {
    by_identity: HashMap<Identity, &'static str>,
    types: usize,
}

impl Owners {
    fn claim(&mut self, names: &Names, rust_type: &'static str) -> Result<()> {
        if self.types == MAX_MESSAGE_TYPES {
            return Err(duplicate(format!(
                "no room for `{rust_type}`: the limit is {MAX_MESSAGE_TYPES} message types"
            )));
        }
        let identities = || iter::once(&names.identity).chain(names.aliases.iter().map(|(alias, _)| alias));
        if let Some((identity, owner)) = identities().find_map(|identity| self.by_identity.get_key_value(identity)) {
            return Err(duplicate(format!(
                "`{owner}` and `{rust_type}` both have the identity `{identity}`: give one of them another"
            )));
        }
        self.by_identity.extend(identities().map(|identity| (identity.clone(), rust_type)));
        self.types += 1;
        Ok(())
    }
}

/// Collects contracts, codecs and a naming policy. Mistakes are reported by [`build`](Self::build).
#[derive(Default)]
pub struct RegistryBuilder {
    messages: Vec<Registration>,
    codecs: Vec<Arc<dyn Codec>>,
    naming: Option<Box<NamingPolicy>>,
}

impl RegistryBuilder {
    /// Registers `M`, with `contract` overriding what the type says about itself.
    #[must_use]
    pub fn message<M: Message>(mut self, contract: Contract<M>) -> Self {
        self.messages.push(Box::new(move |registry| registry.add(contract, true).map(drop)));
        self
    }

    /// Adds a payload format. It takes the place of a built-in one with the same content type.
    #[must_use]
    pub fn codec(mut self, codec: impl Codec) -> Self {
        self.codecs.push(Arc::new(codec));
        self
    }

    /// Sets how a type that names no identity gets one, from the names of its crate and of the type.
    ///
    /// The default gives `urn:message:{crate}:{type}` in kebab case.
    #[must_use]
    pub fn naming(mut self, policy: impl Fn(&str, &str) -> String + Send + Sync + 'static) -> Self {
        self.naming = Some(Box::new(policy));
        self
    }

    /// Checks every contract, and that no two types share an identity.
    pub fn build(self) -> Result<Registry> {
        let naming = self.naming.unwrap_or_else(|| Box::new(kebab_urn));
        let registry = Registry { naming, codecs: Codecs::new(self.codecs)?, ..Registry::default() };
        self.messages.into_iter().try_for_each(|register| register(&registry))?;
        Ok(registry)
    }
}

impl fmt::Debug for RegistryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryBuilder").field("messages", &self.messages.len()).finish_non_exhaustive()
    }
}

fn kebab_urn(crate_name: &str, type_name: &str) -> String {
    format!("{IDENTITY_PREFIX}{}:{}", crate_name.to_kebab_case(), type_name.to_kebab_case())
}

fn duplicate(message: String) -> Error {
    Error::new(ErrorKind::DuplicateRegistration, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Topic;

    #[test]
    fn the_type_after_the_limit_is_refused() {
        let names = |number: usize| Names {
            identity: Identity::new(&format!("type-{number}")).unwrap(),
            topic: Topic::new("topic").unwrap(),
            aliases: Vec::new(),
        };
        let mut owners = Owners::default();
        (0..MAX_MESSAGE_TYPES).for_each(|number| owners.claim(&names(number), "Fits").unwrap());
        let error = owners.claim(&names(MAX_MESSAGE_TYPES), "OneTooMany").unwrap_err();
        assert_eq!(error.code(), "MESSAGING_VALIDATION_004");
        assert!(error.message().contains("10000"), "{error}");
    }
}
