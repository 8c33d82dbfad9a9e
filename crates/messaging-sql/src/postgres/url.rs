use messaging_core::Result;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use crate::options::invalid;

/// What sqlx reads. It would log any other parameter with its value and go on, so that a mistyped `sslmode` would
/// leave the connection unverified.
const PARAMETERS: &str = "sslmode sslrootcert sslcert sslkey host hostaddr port dbname user password application_name \
                          options statement-cache-capacity";
const ALIASES: &str = "ssl-mode ssl-root-cert ssl-ca ssl-cert ssl-key";

pub(super) fn parse(text: &str) -> Result<PgConnectOptions> {
    let malformed = || invalid("the PostgreSQL URL is not valid; write postgres://USER:PASSWORD@HOST/DATABASE");
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
    let url = url.ok_or_else(malformed)?;
    // The name is not quoted, because an unescaped `?` in a password would put part of the password there.
    if !url.query_pairs().all(|(name, _)| is_known(&name)) {
        return Err(invalid(format!("the PostgreSQL URL has an unknown parameter; the known ones are: {PARAMETERS}")));
    }
    PgConnectOptions::from_url(&url).map_err(|_| invalid("a parameter of the PostgreSQL URL has an unknown value"))
}

fn is_known(name: &str) -> bool {
    PARAMETERS.split(' ').chain(ALIASES.split(' ')).any(|known| known == name)
        || (name.starts_with("options[") && name.ends_with(']'))
}
