//! Logging in, and losing the connection.

use std::fs;

use anyhow::Result;
use tiderace_common::ErrorKind;

use super::proxy::Cut;
use super::rig::{Rig, changes, context, fails, open, table};
use crate::e2e::cases::same;
use crate::e2e::ports::listen;

pub(super) async fn tls(rig: &mut Rig<'_>) -> Result<()> {
    rig.run(
        "CREATE USER secure REQUIRE SSL; CREATE USER certified REQUIRE X509; GRANT ALL ON *.* TO secure, certified",
    )
    .await?;
    let (port, ca) = (rig.server.port(), rig.server.ca());
    let (context, trusted) = (context()?, format!("ssl-ca={}", ca.display()));
    let login = async |user: &str, params: &str| {
        open(&format!("mysql://{user}@127.0.0.1:{port}/?{params}"), context.clone()).await
    };
    login("secure", &trusted).await?;
    fails(login("secure", "").await, ErrorKind::Invalid, "1045")?;
    fails(login("certified", &trusted).await, ErrorKind::Invalid, "1045")?;
    // The server's own certificate is signed by the authority that it trusts.
    let [cert, key] = ["cert.pem", "cert.key"].map(|file| ca.with_file_name(file).display().to_string());
    login("certified", &format!("{trusted}&ssl-cert={cert}&ssl-key={key}")).await?;

    let stranger = tempfile::NamedTempFile::new()?;
    fs::write(&stranger, rcgen::generate_simple_self_signed(["other".to_owned()])?.cert.pem())?;
    let untrusted = format!("ssl-ca={}", stranger.path().display());
    fails(login("secure", &untrusted).await, ErrorKind::Unavailable, "certificate")?;
    fails(login("secure", &format!("{trusted}.missing")).await, ErrorKind::Invalid, "ssl-ca")
}

pub(super) async fn refusals(rig: &mut Rig<'_>) -> Result<()> {
    rig.run("CREATE USER guest IDENTIFIED BY 'a@b/c'").await?;
    let (port, context) = (rig.server.port(), context()?);
    let login = async |password: &str, params: &str| {
        open(&format!("mysql://guest:{password}@127.0.0.1:{port}/?{params}"), context.clone()).await
    };
    fails(login("wrong", "").await, ErrorKind::Invalid, "Access denied")?;
    fails(login("wrong", "").await, ErrorKind::Invalid, "[CDC:ErrMySQLConnectionError]")?;
    fails(login("a%40b%2Fc", "").await, ErrorKind::Invalid, "ledger")?;
    login("YUBiL2M%3D", "enable-ddl-ts=false").await?;

    let (mute, _listener) = listen(|client| async move {
        let _open = client;
        std::future::pending().await
    })
    .await?;
    let silent = open(&format!("mysql://127.0.0.1:{mute}/?timeout=200ms"), context.clone()).await;
    fails(silent, ErrorKind::Unavailable, "no answer within 200ms")?;

    let rows = changes(&table(&["a int"]).build(), &[">1"])?;
    fails(rig.sink("").await?.write_rows(&rows).await, ErrorKind::Unsupported, "`d`.`t`")?;
    Ok(rig.sink("dry-run=true").await?.write_rows(&rows).await?)
}

pub(super) async fn lost_requests_and_commits(rig: &mut Rig<'_>) -> Result<()> {
    rig.run("CREATE TABLE t (id int PRIMARY KEY, v int)").await?;
    let keyed = table(&["id int", "v int"]).primary_key(&["id"]).build();
    let sink = rig.sink("").await?;
    let cuts = [("BEGIN", Cut::Request), ("BEGIN", Cut::Answer), ("COMMIT", Cut::Request), ("COMMIT", Cut::Answer)];
    for (id, (request, cut)) in cuts.into_iter().enumerate() {
        let replaces = rig.proxy.count("REPLACE");
        rig.proxy.cut(request, cut);
        sink.write_rows(&changes(&keyed, &[format!(">{id}|1")])?).await?;
        rig.proxy.has_cut().await;
        // Only a lost commit leaves the outcome unknown.
        same(rig.proxy.count("REPLACE") - replaces, usize::from(request == "COMMIT"))?;
    }
    for id in rig.rows("SELECT ID FROM information_schema.processlist WHERE USER='root' AND HOST LIKE '%:%'").await? {
        // It may have ended since it was listed.
        let _ = rig.run(&format!("KILL {id}")).await;
    }
    sink.write_rows(&changes(&keyed, &["3|1>3|2"])?).await?;
    sink.close().await;
    rig.expect("SELECT * FROM t", &["0|1", "1|1", "2|1", "3|2"]).await
}
