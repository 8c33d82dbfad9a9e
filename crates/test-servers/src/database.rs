use std::io;

use url::Url;

use crate::{Recipe, Shared, blocking};

/// Runs SQL at a URL with the server's own client, and returns the rows as text.
pub(crate) type Client = fn(url: &str, sql: &str) -> io::Result<String>;

/// An empty database of one test's own, on a shared server. Keep it for as long as the test uses it.
#[derive(Debug)]
pub struct Database {
    url: String,
    client: Client,
    /// The URL and statement that remove it, from a server that outlives the tests.
    removal: Option<(String, String)>,
}

impl Database {
    pub(crate) async fn create(
        shared: &'static Shared,
        recipe: impl Recipe,
        client: Client,
        drop_options: &str,
    ) -> io::Result<Self> {
        let server = shared.url(recipe).await?;
        let name = format!("test_{:016x}", fastrand::u64(..));
        let mut url = Url::parse(&server).map_err(io::Error::other)?;
        url.set_path(&name);
        let removal = shared.is_external().then(|| (server.clone(), format!("drop database {name} {drop_options}")));
        blocking(move || client(&server, &format!("create database {name}"))).await?;
        Ok(Self { url: url.into(), client, removal })
    }

    /// Its URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Runs SQL with the server's own client, and returns the rows as text.
    pub async fn execute(&self, sql: &str) -> io::Result<String> {
        execute(self.client, &self.url, sql).await
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.removal.as_ref().map(|(server, sql)| (self.client)(server, sql)) {
            eprintln!("a test database was left behind: {error}");
        }
    }
}

pub(crate) async fn execute(client: Client, url: &str, sql: &str) -> io::Result<String> {
    let (url, sql) = (url.to_owned(), sql.to_owned());
    blocking(move || Ok(client(&url, &sql)?.trim_end().to_owned())).await
}
