//! What the modules of the database servers have in common.

/// Defines a module's `$recipe`, `database`, `server` and `execute`. The module supplies `SHARED` and `client`.
/// `hurried` are the shared server's settings: nothing kills it, so it need not wait for the disk.
macro_rules! sql_server {
    ($recipe:ident, hurried: $hurried:expr, drop_options: $drop_options:literal) => {
        /// A fresh database on the shared server.
        pub async fn database() -> std::io::Result<$crate::Database> {
            let recipe = $hurried.iter().fold($recipe::default(), |recipe, (name, value)| recipe.setting(name, value));
            $crate::Database::create(&SHARED, recipe, client, $drop_options).await
        }

        /// A private server with the usual settings.
        pub async fn server() -> std::io::Result<$crate::Server> {
            $crate::Server::start($recipe::default()).await
        }

        /// Runs SQL with the server's own client, and returns the rows as text.
        pub async fn execute(url: &str, sql: &str) -> std::io::Result<String> {
            $crate::database::execute(client, url, sql).await
        }

        /// A server's settings, for [`Server::start`](crate::Server::start).
        #[derive(Clone, Debug, Default)]
        pub struct $recipe {
            settings: Vec<String>,
            files: Vec<(String, Vec<u8>)>,
        }

        impl $recipe {
            /// Sets a server parameter.
            #[must_use]
            pub fn setting(mut self, name: &str, value: &str) -> Self {
                self.settings.push(format!("--{name}={value}"));
                self
            }

            /// Puts a file, such as a certificate, in the data folder, where relative paths in settings begin.
            #[must_use]
            pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
                self.files.push((format!("data/{name}"), content.into()));
                self
            }

            fn write_files(&self, site: &$crate::Site) -> std::io::Result<()> {
                self.files.iter().try_for_each(|(name, content)| site.write(name, content).map(drop))
            }
        }
    };
}
pub(crate) use sql_server;
