//! TLS, common names and users.

use std::fs;

use anyhow::{Result, ensure};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tiderace_testbed::unstable::cluster::TlsOptions;

use super::BLACKHOLE;
use super::spans::placement;
use crate::e2e::api::Suite;
use crate::e2e::api::check::{SECRET, array, items, mentions, same, text, until};
use crate::e2e::api::client::{Api, NO_BODY, creation};
use crate::e2e::api::site::Site;
use crate::e2e::certificates::Authority;
use crate::e2e::server::{Node, no_tls};

/// A client that trusts `ca.pem`, and shows the certificate `name`.
fn client(suite: &Suite<'_>, site: &Site, node: &Node, name: Option<&str>) -> Result<Api> {
    let certificate = |name: &str| CertificateDer::from_pem_file(site.dir.join(format!("{name}.pem")));
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca")?)?;
    let tls = tiderace_sink::unstable::tls_client()?.with_root_certificates(roots);
    let tls = match name {
        Some(name) => {
            let key = PrivateKeyDer::from_pem_file(site.dir.join(format!("{name}.key")))?;
            tls.with_client_auth_cert(vec![certificate(name)?], key)?
        }
        None => tls.with_no_client_auth(),
    };
    Api::new(format!("https://{}", node.address()), tls, &suite.contract)
}

async fn is_let_in(api: &Api) -> Result<bool> {
    Ok(api.request("GET health")?.send().await.is_ok_and(|response| response.status().is_success()))
}

/// Starts a node with the certificate `name`. Returns it and the operator's client.
async fn start(suite: &Suite<'_>, site: &Site, label: &str, name: &str, settings: &str) -> Result<(Node, Api)> {
    let path = |file: &str| site.dir.join(file).display().to_string();
    let (ca, cert, key) = (path("ca.pem"), path(&format!("{name}.pem")), path(&format!("{name}.key")));
    let mut node =
        site.node(label, &["--ca", &ca, "--cert", &cert, "--key", &key], &format!("[security]\n{settings}"))?;
    let api = client(suite, site, &node, Some("operator"))?;
    let process = node.spawn()?;
    until(async || process.check_alive().and(is_let_in(&api).await), |is_up| same(*is_up, true)).await?;
    Ok((node, api))
}

pub(super) async fn tls_with_allowed_common_names(suite: &Suite<'_>) -> Result<()> {
    let dir = suite.dir.join("tls");
    let authority = Authority::new(&dir, "ca")?;
    ["node", "operator", "stranger"].iter().try_for_each(|name| authority.sign(name, name).map(drop))?;
    Authority::new(&dir, "other-ca")?.sign("outsider", "operator")?;
    let (certificate, key) = authority.sign("pd", "pd")?;
    let site = Site::new(suite, "tls", Some(TlsOptions { certificate, key, client_ca: Some(authority.pem()) })).await?;
    let admitted = async |node: &Node| {
        let mut admitted = Vec::new();
        for name in [None, Some("operator"), Some("stranger"), Some("outsider")] {
            if is_let_in(&client(suite, &site, node, name)?).await? {
                admitted.push(name.unwrap_or("anybody"));
            }
        }
        let plain = Api::new(format!("http://{}", node.address()), no_tls()?, &suite.contract)?;
        ensure!(!is_let_in(&plain).await?, "a node with TLS answers without it");
        Ok(admitted)
    };

    let (mut node, _) = start(suite, &site, "open", "node", "").await?;
    same(admitted(&node).await?.first(), Some(&"anybody"))?;
    site.cli_with(&["--server", node.address(), "--ca", "ca.pem"]).json("capture list").await?;
    let distrustful = site.cli_with(&["--server", node.address(), "--ca", "other-ca.pem"]);
    mentions(distrustful.fails("capture list").await?, &["certificate"])?;
    node.terminate().await?;
    let (mut node, _) = start(suite, &site, "mutual", "node", "mtls = true").await?;
    same(admitted(&node).await?, ["operator", "stranger"])?;
    node.terminate().await?;

    let names = "cert-allowed-cn = ['node', 'operator']";
    let (first, api) = start(suite, &site, "first", "node", names).await?;
    let (second, other) = start(suite, &site, "second", "node", names).await?;
    same(admitted(&first).await?, ["operator"])?;
    let files = ["--ca", "ca.pem", "--cert", "operator.pem", "--key", "operator.key"];
    for place in [["--server", second.address()], ["--pd", &site.cluster.pd_url()]] {
        same(array(&site.cli_with(&[&files[..], &place].concat()).json("capture list").await?)?.len(), 2)?;
    }

    // A table on each node in turn needs their messages to get through.
    api.create("tls", BLACKHOLE, json!({})).await?;
    api.reaches("tls", site.database("tls").await?).await?;
    let table = site.table_id("tls", "t").await?;
    let move_to = |node: &str| format!("changefeeds/tls/move_table?tableID={table}&targetNodeID={node}&wait=true");
    for capture in items(&api.get("captures").await?)? {
        other.post(&move_to(text(&capture["id"])?)).await?;
        api.reaches("tls", site.cluster.now()).await?;
        same(&placement(&api, "tls").await?[&table], &[text(&capture["id"])?])?;
    }

    // This one gets into etcd, but the others do not answer it.
    let (_third, stranger) = start(suite, &site, "third", "stranger", names).await?;
    let reply = stranger.send("GET changefeeds/tls/tables", NO_BODY).await?;
    ensure!(reply.status >= 500, "a node whose name is not allowed has been told {}", reply.text);
    placement(&other, "tls").await.map(drop)
}

pub(super) async fn users_log_in_to_the_upstream(suite: &Suite<'_>) -> Result<()> {
    let settings = "[security]\nclient-user-required = true\nclient-allowed-user = ['cdc', 'absent']\n";
    let site = Site::start(suite, "users", &["--log-level", "debug"], settings).await?;
    // MySQL stands in for a TiDB that has announced itself.
    let announce = async || {
        let key = format!("/topology/tidb/127.0.0.1:{}", suite.downstream.port());
        site.store(&format!("{key}/info"), json!({"version": "v8.5.4", "ip": "127.0.0.1"}), None).await?;
        site.store(&format!("{key}/ttl"), jiff::Timestamp::now().as_nanosecond(), None).await
    };
    let as_user = |user: &str, password: &str| {
        let mut api = site.api().clone();
        api.login = Some((user.to_owned(), password.to_owned()));
        api
    };
    let request = || creation("users", BLACKHOLE, json!({}));
    same(as_user("cdc", SECRET).send("POST changefeeds", request()).await?.status, 401)?;
    announce().await?;
    for (user, password) in [("root", ""), ("cdc", &format!("wrong-{SECRET}")), ("cdc", ""), ("absent", SECRET)] {
        as_user(user, password).send("POST changefeeds", request()).await?.error(401, "ErrUnauthorized")?;
    }
    as_user("cdc", SECRET).call("POST changefeeds", request()).await?;

    let anybody = site.api();
    for route in [
        "POST changefeeds",
        "PUT changefeeds/users",
        "DELETE changefeeds/users",
        "POST changefeeds/users/pause",
        "POST changefeeds/users/resume",
        "POST changefeeds/users/skip",
        "GET changefeeds/users/status",
        "GET changefeeds/users/synced",
        "POST changefeeds/users/move_table",
        "POST changefeeds/users/move_split_table",
        "POST changefeeds/users/split_table_by_region_count",
        "POST changefeeds/users/merge_table",
        "GET events",
        "GET unsafe/metadata",
        "POST unsafe/resolve_lock",
        "DELETE unsafe/service_gc_safepoint",
        "POST /api/v1/changefeeds",
        "PUT /api/v1/changefeeds/users",
        "DELETE /api/v1/changefeeds/users",
        "POST /api/v1/changefeeds/users/pause",
        "POST /api/v1/changefeeds/users/resume",
        "POST /api/v1/changefeeds/users/tables/move_table",
        "POST /api/v1/changefeeds/users/tables/rebalance_table",
        "PUT /api/v1/captures/drain",
    ] {
        anybody.send(route, NO_BODY).await?.error(401, "ErrCredentialNotFound")?;
    }
    for path in ["/status", "/metrics", "health", "captures", "changefeeds", "changefeeds/users"] {
        anybody.get(path).await?;
    }

    announce().await?;
    mentions(site.cli().fails("changefeed pause -c users").await?, &["ErrCredentialNotFound", "TICDC_USER"])?;
    site.cli().run(&format!("changefeed pause -c users --user cdc --password {SECRET}")).await?;
    same(&anybody.info("users").await?["state"], "stopped")?;
    fs::create_dir(site.dir.join(".ticdc"))?;
    site.file(".ticdc/credentials", &format!("ticdc_user = 'cdc'\nticdc_password = '{SECRET}'\n"))?;
    mentions(site.cli().run("changefeed remove -c users").await?, &["Changefeed remove successfully."])
}
