//! TLS and credentials.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use test_servers::{kafka, output_of};

use crate::rig::{Rig, connect, event, id_of, take};

/// Writes `{name}.crt`, which is its own authority, and `{name}.key`.
fn certify(folder: &Path, name: &str) -> Result<()> {
    let request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=broker \
                   -addext subjectAltName=IP:127.0.0.1";
    let files = ["-out".into(), format!("{name}.crt"), "-keyout".into(), format!("{name}.key")];
    output_of(Command::new("openssl").current_dir(folder).args(request.split_whitespace()).args(files))?;
    Ok(())
}

pub(crate) async fn tls_and_scram() -> Result<()> {
    let folder = tempfile::tempdir()?;
    ["broker", "stranger"].into_iter().try_for_each(|name| certify(folder.path(), name))?;
    let read = |file| fs::read_to_string(folder.path().join(file));
    let server = kafka::secured_server(&read("broker.crt")?, &read("broker.key")?, "anna", "s3cr@t").await?;
    let url = |password: &str, authority: &str| {
        let (port, authority) = (server.site().port(), folder.path().join(authority));
        format!("kafka://anna:{password}@127.0.0.1:{port}?partitions=1&tls=true&ca_file={}", authority.display())
    };

    let rig = Rig::on(&url("s3cr%40t", "broker.crt")).await?;
    rig.publish([event("1", None)]).await?;
    let [delivery] = take(&*rig.open().await?).await?;
    assert_eq!(id_of(&delivery), "1");

    for (url, advice) in [(url("s3cret", "broker.crt"), "password"), (url("s3cr%40t", "stranger.crt"), "ca_file")] {
        let text = connect(&url).await.err().context("the connection was accepted")?.to_string();
        assert!(text.contains(advice) && !text.contains("s3cr"), "{text}");
    }
    Ok(())
}
