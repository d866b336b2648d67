//! TLS, SASL and the broker's access control.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::rig::{Rig, noise};
use crate::e2e::certificates::Certificates;
use crate::e2e::kafka::broker::{Listener, SASL_PASSWORD, SASL_USER, SHORT_LOGIN};

fn uri(rig: &Rig<'_>, listener: Listener, topic: &str, query: &str) -> String {
    format!("kafka://{}/{}?protocol=canal-json&{query}", rig.broker.address(listener), rig.topic(topic))
}

fn login(mechanism: &str, password: &str) -> String {
    format!("sasl-mechanism={mechanism}&sasl-user={SASL_USER}&sasl-password={password}")
}

pub(super) async fn every_listener_can_be_used(rig: &mut Rig<'_>) -> Result<()> {
    let Certificates { ca, cert, key, .. } = rig.broker.certificates();
    let trust = format!("ca={}", ca.display());
    let ways = [
        (Listener::Tls, trust.clone()),
        (Listener::Tls, "enable-tls=true&insecure-skip-verify=true".to_owned()),
        (Listener::MutualTls, format!("{trust}&cert={}&key={}", cert.display(), key.display())),
        (Listener::Sasl, login("plain", SASL_PASSWORD)),
        (Listener::Sasl, login("scram-sha-256", SASL_PASSWORD)),
        (Listener::SaslOverTls, format!("{trust}&{}", login("SCRAM-SHA-512", SASL_PASSWORD))),
        (Listener::Harness, "required-acks=1".to_owned()),
    ];
    let mut cdc = rig.cdc(&rig.uri("plain", "protocol=canal-json"), "")?;
    for (number, (listener, query)) in ways.iter().enumerate() {
        cdc.add_sink(&uri(rig, *listener, &number.to_string(), query));
    }
    cdc.arguments.extend(["--log-level", "trace"].map(str::to_owned));
    cdc.start()?;
    rig.insert("t", [1], "").await?;
    rig.catch_up(&mut cdc).await?;
    for (number, (listener, _)) in ways.iter().enumerate() {
        rig.expect_ids(&number.to_string(), [1]).await.with_context(|| format!("{listener:?}"))?;
    }
    ensure!(!cdc.log()?.contains(SASL_PASSWORD), "the password is in the log");
    Ok(())
}

pub(super) async fn refused_connection_names_its_cause(rig: &mut Rig<'_>) -> Result<()> {
    let trust = format!("ca={}&dial-timeout=3s", rig.broker.certificates().ca.display());
    for (listener, query, cause) in [
        (Listener::Sasl, login("plain", "hunter2"), "Authentication failed"),
        (Listener::Sasl, login("scram-sha-512", "hunter2"), "Authentication failed"),
        (Listener::Tls, "enable-tls=true".to_owned(), "UnknownIssuer"),
        (Listener::Tls, "ca=/no/such/ca.pem".to_owned(), "cannot use the ca file /no/such/ca.pem"),
        (Listener::Tls, "dial-timeout=1s".to_owned(), "no Kafka broker answers"),
        (Listener::Harness, login("plain", "hunter2"), "takes no SASL login"),
        (Listener::MutualTls, trust, "no Kafka broker answers"),
    ] {
        let log = rig.refused(&uri(rig, listener, "t", &query), "", &[cause]).await?;
        ensure!(!log.contains("hunter2"), "the password is in the log:\n{log}");
    }
    Ok(())
}

/// A broker closes the connection on a request that comes after the login has run out.
pub(super) async fn login_is_renewed_before_it_runs_out(rig: &mut Rig<'_>) -> Result<()> {
    let mut cdc = rig.start(&uri(rig, Listener::Sasl, "t", &login("scram-sha-256", SASL_PASSWORD)), "").await?;
    let (began, mut rows) = (Instant::now(), 0);
    while began.elapsed() < SHORT_LOGIN * 3 / 2 {
        rig.insert("t", [rows], "").await?;
        rig.catch_up(&mut cdc).await?;
        rows += 1;
    }
    ensure!(!cdc.log()?.contains("Kafka: "), "a connection was lost:\n{}", cdc.log()?);
    rig.expect_ids("t", 0..rows).await
}

/// Kafka's numbers for operations.
const ALL: u8 = 2;
const WRITE: u8 = 4;
const DESCRIBE_CONFIGS: u8 = 10;

/// Lets the SASL user do all but `denied` to a topic. The client library has no call for this, so it is a
/// CreateAcls request, version 1.
async fn deny(rig: &Rig<'_>, topic: &str, denied: u8) -> Result<()> {
    let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let (topic, user) = (string(&rig.topic(topic)), string(&format!("User:{SASL_USER}")));
    let (is_topic, is_literal, allow, deny) = (2, 3, 3, 2);
    let entry = |operation, verdict| {
        [&[is_topic], &topic[..], &[is_literal], &user, &string("*"), &[operation, verdict]].concat()
    };
    let header = [0, 30, 0, 1, 0, 0, 0, 0, 0, 0];
    let request = [&header[..], &2_u32.to_be_bytes(), &entry(ALL, allow), &entry(denied, deny)].concat();
    let mut connection = TcpStream::connect(rig.broker.address(Listener::Harness)).await?;
    connection.write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat()).await?;
    let mut answer = vec![0; connection.read_u32().await? as usize];
    connection.read_exact(&mut answer).await?;
    ensure!(answer.get(12..14) == Some(&[0, 0]), "the broker answered {}", answer.escape_ascii());
    Ok(())
}

pub(super) async fn missing_rights_are_named_or_done_without(rig: &mut Rig<'_>) -> Result<()> {
    let user = login("plain", SASL_PASSWORD);
    for (topic, denied) in [("hidden", ALL), ("read-only", WRITE), ("no-limit", DESCRIBE_CONFIGS)] {
        // Entries reach the broker before a topic that is created after them.
        deny(rig, topic, denied).await?;
        rig.create_topic(topic, 30_000).await?;
    }
    rig.refused(&uri(rig, Listener::Sasl, "hidden", &user), "", &["hidden", "TOPIC_AUTHORIZATION_FAILED"]).await?;

    let mut cdc = rig.start(&uri(rig, Listener::Sasl, "read-only", &user), "").await?;
    rig.insert("t", [1], "").await?;
    cdc.await_refusal(&["read-only", "TOPIC_AUTHORIZATION_FAILED"]).await?;

    let mut cdc =
        rig.start(&uri(rig, Listener::Sasl, "no-limit", &format!("{user}&max-message-bytes=10000")), "").await?;
    ensure!(cdc.log()?.contains("may not read max.message.bytes"), "{}", cdc.log()?);
    rig.insert("t", [2], &noise(20_000)).await?;
    rig.insert("t", [3], &noise(40_000)).await?;
    cdc.await_refusal(&["ErrMessageTooLarge", "(‹id=3›)"]).await?;
    rig.expect_ids("no-limit", [2]).await
}
