#![doc = include_str!("../README.md")]

#[cfg(feature = "memory")]
mod memory;

use std::sync::Arc;

use messaging_core::{Error, ErrorKind, Result};
pub use messaging_ports::Transport;

/// Every scheme, compiled in or not, with its feature.
const SCHEMES: [(&str, &str); 7] = [
    ("memory", "memory"),
    ("sqlite", "sqlite"),
    ("postgres", "postgres"),
    ("postgresql", "postgres"),
    ("amqp", "rabbitmq"),
    ("amqps", "rabbitmq"),
    ("kafka", "kafka"),
];

/// The transport that `url` names, with the default for each option that the URL does not set.
///
/// This checks the URL. The transport reaches its server, or creates its file, when the bus that it is given to is
/// built. An error never repeats a password.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> messaging_core::Result<()> {
/// # #[cfg(feature = "memory")]
/// let transport = messaging_connect::connect("memory://").await?;
/// # Ok(()) }
/// ```
pub async fn connect(url: &str) -> Result<Arc<dyn Transport>> {
    match scheme_of(url)? {
        #[cfg(feature = "memory")]
        "memory" => Ok(Arc::new(memory::broker(url)?)),
        #[cfg(feature = "sqlite")]
        "sqlite" => Ok(Arc::new(messaging_sql::SqlTransport::sqlite(url, Default::default())?)),
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => Ok(Arc::new(messaging_sql::SqlTransport::postgres(url, Default::default())?)),
        #[cfg(feature = "kafka")]
        "kafka" => Ok(Arc::new(messaging_kafka::KafkaTransport::new(url)?)),
        #[cfg(feature = "rabbitmq")]
        "amqp" | "amqps" => Ok(Arc::new(messaging_rabbitmq::RabbitMqTransport::new(url)?)),
        other => Err(unavailable(other)),
    }
}

/// Only what is shaped like a scheme is returned, because errors quote it and anything else may be a secret.
fn scheme_of(url: &str) -> Result<&str> {
    let is_scheme = |text: &&str| {
        (1..=32).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    if url.starts_with("sqlite::memory:") {
        return Err(invalid(
            "the SQLite transport needs a file, as in sqlite://bus.db; for a bus in memory use memory://",
        ));
    }
    let scheme = url.split_once("://").map(|(scheme, _)| scheme).filter(is_scheme);
    scheme.ok_or_else(|| invalid(format!("the transport's URL has no scheme; begin it with one of {}", known())))
}

fn unavailable(scheme: &str) -> Error {
    invalid(match SCHEMES.iter().find(|(name, _)| *name == scheme) {
        Some((_, feature)) => {
            format!("{scheme}:// is not compiled in; turn on the `{feature}` feature of messaging-connect")
        }
        None => format!("no transport has the scheme {scheme}://; use one of {}", known()),
    })
}

fn known() -> String {
    SCHEMES.map(|(scheme, _)| format!("{scheme}://")).join(", ")
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, message)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_scheme_that_is_compiled_out_names_its_feature() {
        assert!(super::unavailable("amqps").message().contains("turn on the `rabbitmq` feature"));
    }
}
