use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

use crate::{Dialect, Error};

/// Leaves 39 of PostgreSQL's 63 bytes for the rest of a name.
const LONGEST_PREFIX: usize = 24;
const LONGEST_SCHEMA: usize = 63;

/// Where a component's tables are: a prefix and, on PostgreSQL, perhaps a schema. Both are safe to put in SQL.
///
/// | In a template | Becomes |
/// |---|---|
/// | `{p}` | The schema and the prefix, for tables and functions. |
/// | `{n}` | The prefix alone, for indexes, constraints and channels. |
/// | `{now}` | [`Dialect::now_micros`]. |
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Namespace {
    dialect: Dialect,
    prefix: String,
    schema: Option<String>,
}

impl Namespace {
    /// The prefix that tables get unless configured.
    pub const DEFAULT_PREFIX: &str = "messaging_";

    /// Checks the names. Errors call them `table_prefix` and `schema`.
    pub fn new(dialect: Dialect, prefix: &str, schema: Option<&str>) -> Result<Self, Error> {
        check("table_prefix", prefix, LONGEST_PREFIX)?;
        if let Some(schema) = schema {
            check("schema", schema, LONGEST_SCHEMA)?;
            if dialect != Dialect::Postgres {
                return Err(Error::Configuration("`schema` works only on PostgreSQL; use `table_prefix`".into()));
            }
        }
        Ok(Self { dialect, prefix: prefix.to_owned(), schema: schema.map(str::to_owned) })
    }

    /// The SQL that it is written for.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// What each name begins with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The PostgreSQL schema, if it is not left to the search path.
    pub fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    /// Fills in a template.
    pub fn render(&self, template: &str) -> String {
        let schema = self.schema.as_ref().map(|schema| format!("\"{schema}\".")).unwrap_or_default();
        template
            .replace("{p}", &(schema + &self.prefix))
            .replace("{n}", &self.prefix)
            .replace("{now}", self.dialect.now_micros())
    }

    /// Fills in a template for sqlx. The result is cheap to clone. The template must hold no outside input.
    pub fn sql(&self, template: &str) -> SqlStr {
        AssertSqlSafe(std::sync::Arc::<str>::from(self.render(template))).into_sql_str()
    }
}

fn check(key: &str, name: &str, longest: usize) -> Result<(), Error> {
    let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if plain && name.len() <= longest && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(());
    }
    Err(Error::Configuration(format!(
        "`{key}` is {name:?}, but must be 1 to {longest} lower-case letters, digits or `_`, and not begin with a digit"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tables_get_the_schema() {
        let names = Namespace::new(Dialect::Postgres, "bus_", Some("order")).unwrap();
        assert_eq!(names.render("CREATE INDEX {n}a ON {p}b"), "CREATE INDEX bus_a ON \"order\".bus_b");
    }

    #[test]
    fn unsafe_names_are_refused_by_key() {
        for name in ["", "1a", "A", "a b", "a\"", "é", &"a".repeat(64)] {
            let prefix = Namespace::new(Dialect::Postgres, name, None).unwrap_err();
            let schema = Namespace::new(Dialect::Postgres, "a", Some(name)).unwrap_err();
            assert!(prefix.to_string().contains("`table_prefix`") && schema.to_string().contains("`schema`"));
        }
        assert!(Namespace::new(Dialect::Sqlite, "a", Some("b")).is_err());
    }
}
