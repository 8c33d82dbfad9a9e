use serde_json::Value;
use ureq::Agent;

use super::{Cli, Running};

/// A client that follows no redirect, uses no proxy, and takes every status as an answer.
pub(crate) fn http() -> Agent {
    Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None).build().into()
}

/// `messaging dashboard`, running.
pub(crate) struct Dashboard {
    pub(crate) address: String,
    pub(crate) token: String,
    _process: Running,
}

impl Dashboard {
    pub(crate) fn start(cli: &Cli, options: &[&str]) -> Self {
        let mut process = Running::start(cli.command("dashboard --port 0 --json").args(options));
        let first = process.out().next();
        let printed = first.unwrap_or_else(|| panic!("no dashboard: {:?}", process.err().next()));
        let printed: Value = serde_json::from_str(&printed).unwrap();
        let text = |name: &str| printed[name].as_str().unwrap().to_owned();
        Self { address: text("address"), token: text("token"), _process: process }
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("{}{path}", self.address)
    }

    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        let mut answer = http().get(self.url(path)).header("authorization", self.bearer()).call().unwrap();
        (answer.status().as_u16(), answer.body_mut().read_to_string().unwrap())
    }

    /// Posts with the secret of the first form on the page at `from`, if it has one.
    pub(crate) fn post(&self, from: &str, path: &str) -> u16 {
        let page = self.get(from).1;
        let secret = page.split(r#"name="csrf" value=""#).nth(1).and_then(|rest| rest.split('"').next());
        let request = http().post(self.url(path)).header("authorization", self.bearer());
        request.send_form([("csrf", secret.unwrap_or_default())]).unwrap().status().as_u16()
    }

    fn bearer(&self) -> String {
        format!("Bearer {}", self.token)
    }
}
