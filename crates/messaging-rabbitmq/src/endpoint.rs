use std::path::Path;
use std::{fmt, fs};

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Connection, ConnectionProperties};
use messaging_core::{Error, ErrorKind, Result};
use url::Url;

use crate::RabbitMqOptions;
use crate::call::{CallError, Called, within};
use crate::options::invalid;

/// Where the broker is and how to log in. It prints without the credentials.
pub(crate) struct Endpoint {
    uri: AMQPUri,
    pub(crate) options: RabbitMqOptions,
}

impl Endpoint {
    pub(crate) fn new(url: &str, mut options: RabbitMqOptions) -> Result<Self> {
        let unusable = |why: &dyn fmt::Display| {
            let text = format!("the RabbitMQ URL is not like amqp://user:password@host:5672/vhost: {why}");
            Error::new(ErrorKind::InvalidConfiguration, text)
        };
        let mut url = Url::parse(url).map_err(|why| unusable(&why))?;
        // An unescaped `/`, `?` or `#` in a password would put the rest of it where errors quote from.
        if url.path().contains('@') || url.query().is_some_and(|query| query.contains('@')) || url.fragment().is_some()
        {
            return Err(unusable(&"percent-encode `@`, `/`, `?` and `#` within its parts"));
        }
        url.query_pairs().try_for_each(|(key, value)| options.set(&key, &value))?;
        options.check()?;
        let mechanism = url.query_pairs().find(|(key, _)| key == "auth_mechanism");
        let query = mechanism.map(|(key, value)| format!("{key}={value}"));
        url.set_query(query.as_deref());
        let mut uri: AMQPUri = url.as_str().parse().map_err(|why| unusable(&why))?;
        if uri.vhost.is_empty() {
            uri.vhost = "/".to_owned();
        }
        uri.query.heartbeat = options.heartbeat.as_secs().try_into().ok();
        let files = [("ca_file", &options.ca_file), ("cert_file", &options.cert_file)];
        if let Some((key, _)) = files.iter().find(|(_, file)| file.is_some() && uri.scheme == AMQPScheme::AMQP) {
            return Err(invalid(key, &"it needs an amqps:// URL"));
        }
        let endpoint = Self { uri, options };
        endpoint.tls()?;
        Ok(endpoint)
    }

    pub(crate) async fn connect(&self, name: &str) -> Called<Connection> {
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let tls = self.tls().map_err(CallError::new)?;
        let runtime = lapin::runtime::default_runtime()?;
        let connecting = Connection::connect_uri_with_config(self.uri.clone(), properties, tls, runtime);
        within(self.options.timeout, connecting).await
    }

    /// Read for each connection, so that renewed certificates are picked up.
    fn tls(&self) -> Result<OwnedTLSConfig> {
        let read = |key, file: Option<&Path>| {
            let read =
                |file| fs::read_to_string(file).map_err(|e| invalid(key, &format!("{}: {e}", Path::display(file))));
            file.map(read).transpose()
        };
        let certificate = read("cert_file", self.options.cert_file.as_deref())?;
        let key = read("key_file", self.options.key_file.as_deref())?;
        Ok(OwnedTLSConfig {
            identity: certificate.zip(key).map(|(pem, key)| OwnedIdentity::PKCS8 { pem: pem.into(), key: key.into() }),
            cert_chain: read("ca_file", self.options.ca_file.as_deref())?,
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} (virtual host {:?})", self.uri.authority.host, self.uri.authority.port, self.uri.vhost)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn parse(url: &str) -> Result<Endpoint> {
        Endpoint::new(url, RabbitMqOptions::default())
    }

    #[test]
    fn the_query_sets_options() {
        let endpoint = parse("amqp://u:p@broker/?lanes=8&retention=2h&heartbeat=20s&timeout=3").unwrap();
        assert_eq!((endpoint.options.lanes, endpoint.options.timeout), (8, Duration::from_secs(3)));
        assert_eq!((endpoint.uri.query.heartbeat, endpoint.uri.vhost.as_str()), (Some(20), "/"));
    }

    #[test]
    fn a_bad_option_is_named() {
        let endless = "timeout=18446744073709551615";
        for pair in
            ["lanes=0", "lane=2", "retention=soon", "content_mode=xml", "ca_file=/ca.pem", "prefix=a+b", endless]
        {
            let error = parse(&format!("amqp://broker?{pair}")).err().unwrap();
            assert!(error.message().contains(&format!("`{}`", pair.split_once('=').unwrap().0)), "{error}");
        }
    }

    #[test]
    fn passwords_stay_out_of_errors() {
        for url in [
            "amqp://u:hunter2@h:x",
            "http://u:hunter2@h",
            "amqp://u:1/hunter2@h",
            "amqp://u:1?hunter2@h",
            "amqp://u:1#hunter2@h",
        ] {
            assert!(!parse(url).err().unwrap().to_string().contains("hunter2"), "{url}");
        }
    }
}
