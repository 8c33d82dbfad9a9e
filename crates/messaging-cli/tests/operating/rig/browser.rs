//! Headless Chromium, through as much of WebDriver as the tests use.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;
use test_servers::{Need, Port, eventually, find_program};

use super::{Running, http};

/// These keep it from reaching for anything but the page under test.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --hide-scrollbars";
const ONLY_LOOPBACK: &str = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

pub(crate) struct Browser {
    session: String,
    _held: (Running, Port, TempDir),
}

impl Browser {
    pub(crate) fn need() -> Need {
        Need::found(find_program("chromium", &[])).and(Need::found(find_program("chromedriver", &[])))
    }

    pub(crate) async fn start() -> Result<Self> {
        let (port, profile) = (Port::reserve()?, tempfile::tempdir()?);
        let mut driver = Command::new(find_program("chromedriver", &[])?);
        driver.arg(format!("--port={}", port.number())).stdout(Stdio::null()).stderr(Stdio::null());
        let (driver, address) = (Running(driver.spawn()?), format!("http://127.0.0.1:{}", port.number()));
        eventually("chromedriver answers", async || http().get(format!("{address}/status")).call().is_ok()).await?;

        let folder = format!("--user-data-dir={}", profile.path().display());
        let mut flags: Vec<_> = FLAGS.split(' ').chain([ONLY_LOOPBACK, &folder]).collect();
        // Chromium does not start as root with its sandbox.
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::uid(&profile.path().metadata()?) == 0 {
            flags.push("--no-sandbox");
        }
        let options = json!({ "binary": find_program("chromium", &[])?, "args": flags });
        let wanted = json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let made = post(&format!("{address}/session"), json!({ "capabilities": { "alwaysMatch": wanted } }))?;
        let session = format!("{address}/session/{}", made["sessionId"].as_str().context("no session")?);
        Ok(Self { session, _held: (driver, port, profile) })
    }

    fn call(&self, command: &str, arguments: Value) -> Result<Value> {
        post(&format!("{}/{command}", self.session), arguments)
    }

    pub(crate) fn open(&self, url: &str) -> Result<()> {
        self.call("url", json!({ "url": url })).map(drop)
    }

    pub(crate) fn evaluate(&self, expression: &str) -> Result<Value> {
        self.call("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until the page's visible text has `text` in it.
    pub(crate) async fn sees(&self, text: &str) -> Result<()> {
        let shown = || self.evaluate("document.body.innerText");
        let has_it = async || shown().is_ok_and(|shown| shown.as_str().is_some_and(|shown| shown.contains(text)));
        eventually(&format!("the page shows {text}"), has_it).await.with_context(|| format!("{:?}", shown()))
    }

    /// Presses Tab until the focus is on something whose text or name begins with `label`, then types `keys` and Enter.
    pub(crate) fn press(&self, label: &str, keys: &str) -> Result<()> {
        let is_there = format!(
            "(e => e !== document.body && (e.name || e.ariaLabel || e.innerText).startsWith({}))(document.activeElement)",
            json!(label)
        );
        for _ in 0..60 {
            if self.evaluate(&is_there)? == true {
                return self.type_keys(&format!("{keys}\u{e007}"));
            }
            self.type_keys("\u{e004}")?;
        }
        anyhow::bail!("the keyboard does not reach {label}")
    }

    fn type_keys(&self, keys: &str) -> Result<()> {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>() });
        self.call("actions", json!({ "actions": [keyboard] })).map(drop)
    }

    pub(crate) fn emulate(&self, width: u32, height: u32, theme: &str) -> Result<()> {
        let devtools = |name, params| self.call("goog/cdp/execute", json!({ "cmd": name, "params": params }));
        let screen = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        devtools("Emulation.setDeviceMetricsOverride", screen)?;
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] });
        devtools("Emulation.setEmulatedMedia", media).map(drop)
    }

    /// Script errors and breaches of the content security policy since the last call.
    pub(crate) fn errors(&self) -> Result<Vec<Value>> {
        let log: Vec<Value> = serde_json::from_value(self.call("se/log", json!({ "type": "browser" }))?)?;
        Ok(log.into_iter().filter(|entry| entry["source"] != "network").collect())
    }

    pub(crate) fn screenshot(&self) -> Result<Vec<u8>> {
        let image = self.call("goog/cdp/execute", json!({ "cmd": "Page.captureScreenshot", "params": {} }))?;
        Ok(STANDARD.decode(image["data"].as_str().context("no image")?)?)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = http().delete(&self.session).call();
    }
}

fn post(url: &str, arguments: Value) -> Result<Value> {
    let mut answer = http().post(url).content_type("application/json").send(arguments.to_string())?;
    let mut body: Value = serde_json::from_str(&answer.body_mut().read_to_string()?)?;
    ensure!(answer.status().is_success(), "{url}: {}", body["value"]["message"]);
    Ok(body["value"].take())
}
