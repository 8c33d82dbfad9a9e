//! Reads `kafka://[user:password@]host[:port][,host[:port]...][?option=value&...]`.
//!
//! The list of hosts is more than a URL parser takes. No error repeats a value, which may be part of a password.

use std::str::FromStr;

use messaging_core::Error;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::value::{Error as ValueError, StrDeserializer};

use crate::KafkaOptions;
use crate::faults::invalid;

/// Where the cluster is, and who we are to it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub brokers: String,
    pub login: Option<(String, String)>,
}

impl Endpoint {
    /// Also applies the query to `options`.
    pub(crate) fn parse(url: &str, options: &mut KafkaOptions) -> Result<Self, Error> {
        let rest = url.strip_prefix("kafka://").ok_or_else(|| invalid("a Kafka URL begins with `kafka://`"))?;
        let (authority, query) = rest.split_once('?').unwrap_or((rest, ""));
        if query.contains('@') {
            return Err(invalid("in a Kafka URL, write `?` in a password as %3F, and `@` in an option as %40"));
        }
        let (login, brokers) = match authority.rsplit_once('@') {
            Some((login, brokers)) => (Some(parse_login(login)?), brokers),
            None => (None, authority),
        };
        let brokers = brokers.strip_suffix('/').unwrap_or(brokers);
        if !brokers.split(',').all(is_broker) {
            return Err(invalid("a Kafka URL lists its brokers as host:port, with commas between, and has no path"));
        }
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            apply(options, name, &decode(value)?)?;
        }
        Ok(Self { brokers: brokers.to_owned(), login })
    }
}

fn parse_login(login: &str) -> Result<(String, String), Error> {
    match login.split_once(':') {
        Some((user, password)) if !user.is_empty() && !password.is_empty() => Ok((decode(user)?, decode(password)?)),
        _ => Err(invalid("the login in a Kafka URL is user:password")),
    }
}

fn is_broker(broker: &str) -> bool {
    let (host, port) = broker.rsplit_once(':').filter(|_| !broker.ends_with(']')).unwrap_or((broker, "9092"));
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)),
    };
    is_host && port.parse::<u16>().is_ok_and(|port| port > 0)
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|decoded| !decoded.contains('\0'));
    decoded.map(Into::into).ok_or_else(|| invalid("a part of the Kafka URL does not decode to text"))
}

fn apply(options: &mut KafkaOptions, name: &str, value: &str) -> Result<(), Error> {
    let expected = |what: &str| invalid(format!("{name} in the Kafka URL must be {what}"));
    let flag = || value.parse().map_err(|_| expected("true or false"));
    let text = StrDeserializer::<ValueError>::new(value);
    match name {
        "content_mode" => {
            options.content_mode = Deserialize::deserialize(text).map_err(|_| expected("binary or structured"))?;
        }
        "sasl_mechanism" => {
            let mechanisms = "plain, scram-sha-256 or scram-sha-512";
            options.sasl_mechanism = Deserialize::deserialize(text).map_err(|_| expected(mechanisms))?;
        }
        "timeout" => {
            options.timeout = humantime_serde::deserialize(text).map_err(|_| expected("a time such as 10s"))?
        }
        "create_topics" => options.create_topics = flag()?,
        "tls" => options.tls = flag()?,
        "partitions" => options.partitions = number(name, value)?,
        "replication_factor" => options.replication_factor = Some(number(name, value)?),
        "max_message_bytes" => options.max_message_bytes = number(name, value)?,
        "dead_letter_suffix" => options.dead_letter_suffix = value.into(),
        "reply_topic" => options.reply_topic = value.into(),
        "ca_file" => options.ca_file = Some(value.into()),
        "cert_file" => options.cert_file = Some(value.into()),
        "key_file" => options.key_file = Some(value.into()),
        _ if name.contains('.') => drop(options.properties.set(name, value)),
        _ => return Err(invalid(format!("the Kafka URL has an unknown option {name:?}"))),
    }
    Ok(())
}

fn number<T: FromStr>(name: &str, value: &str) -> Result<T, Error> {
    value.parse().map_err(|_| invalid(format!("{name} in the Kafka URL must be a whole number in range")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{KafkaTransport, SaslMechanism};

    #[test]
    fn every_part_is_read() {
        let mut options = KafkaOptions::default();
        let url = "kafka://me:p%40ss@a:1,[::1]:2,b/?tls=true&sasl_mechanism=plain&timeout=3s&compression.type=lz4";
        let endpoint = Endpoint::parse(url, &mut options).unwrap();
        assert_eq!((endpoint.brokers.as_str(), endpoint.login), ("a:1,[::1]:2,b", Some(("me".into(), "p@ss".into()))));
        assert_eq!((options.tls, options.sasl_mechanism, options.timeout.as_secs()), (true, SaslMechanism::Plain, 3));
        assert_eq!(options.properties.iter().collect::<Vec<_>>(), [("compression.type", "lz4")]);
    }

    #[test]
    fn mistakes_are_named_and_secrets_are_not() {
        let cases = [
            ("amqp://me:secret@a", "kafka://"),
            ("kafka://", "brokers"),
            ("kafka://a/secret", "no path"),
            ("kafka://me:secret", "brokers"),
            ("kafka://secret@a", "user:password"),
            ("kafka://me:1?secret@a", "%3F"),
            ("kafka://a?partitons=3", "partitons"),
            ("kafka://a?partitions=0", "partitions"),
            ("kafka://a?tls=secret", "tls"),
            ("kafka://a?ca_file=ca.pem", "tls=true"),
            ("kafka://a?enable.auto.commit=true", "enable.auto.commit"),
            ("kafka://a?linger.ms=secret", "linger.ms"),
            ("kafka://a?no.such.thing=secret", "no.such.thing"),
        ];
        for (url, expected) in cases {
            let text = KafkaTransport::new(url).unwrap_err().to_string();
            assert!(text.contains(expected) && !text.contains("secret"), "{url}: {text}");
        }
        let transport = KafkaTransport::new("kafka://me:secret@a?ssl.key.password=secret").unwrap();
        assert!(!format!("{transport:?}").contains("secret"));
    }
}
