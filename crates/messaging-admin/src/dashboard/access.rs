use std::fmt;
use std::sync::Arc;

use axum::http::request::Parts;
use messaging_core::{Error, ErrorKind, Result};
use subtle::ConstantTimeEq;

const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=256;

/// Who may use a [`Dashboard`](crate::Dashboard).
#[derive(Clone)]
pub struct Access(pub(super) Rule);

#[derive(Clone)]
pub(super) enum Rule {
    Token(Token),
    Check(Arc<dyn Fn(&Parts) -> Permission + Send + Sync>),
}

impl Access {
    /// Whoever has this token. A browser gives it once as `?token=` and gets a cookie; a script sends it as
    /// `Authorization: Bearer`.
    pub fn token(token: Token) -> Self {
        Self(Rule::Token(token))
    }

    /// Whoever `check` lets in. It sees each request, with the extensions that the application's own layers added.
    pub fn check(check: impl Fn(&Parts) -> Permission + Send + Sync + 'static) -> Self {
        Self(Rule::Check(Arc::new(check)))
    }

    /// Everybody whose request gets this far, because a layer or a proxy in front has turned the others away.
    pub fn guarded_elsewhere() -> Self {
        Self::check(|_| Permission::Change)
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

/// What one request may do.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Permission {
    /// Nothing.
    Denied,
    /// See every page, payloads included.
    Look,
    /// Also redrive and purge.
    Change,
}

/// A secret. `Debug` does not show it.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// 128 random bits from the operating system.
    pub fn generate() -> Result<Self> {
        let mut bytes = [0; 16];
        let no_randomness = |error| Error::new(ErrorKind::Unavailable, format!("cannot make a random token: {error}"));
        getrandom::fill(&mut bytes).map_err(no_randomness)?;
        Ok(Self(format!("{:032x}", u128::from_le_bytes(bytes))))
    }

    /// A token of your own: 16 to 256 letters, digits, `-` and `_`.
    pub fn new(secret: &str) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if TOKEN_LENGTHS.contains(&secret.len()) && secret.bytes().all(is_plain) {
            return Ok(Self(secret.to_owned()));
        }
        let rule = "the dashboard's token must be 16 to 256 letters, digits, `-` and `_`";
        Err(Error::new(ErrorKind::InvalidConfiguration, rule))
    }

    /// The secret itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub(super) fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(***)")
    }
}
