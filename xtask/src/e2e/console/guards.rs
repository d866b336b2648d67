//! The steps about what must not happen: markup that runs, and changes by other origins or without a user.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::browser::{NAMED_HOST, WAIT_LIMIT, element};
use super::story::{PASSWORD, Story};
use crate::e2e::ports::listen;
use crate::e2e::process::{Deadline, Process};

const MARKUP: &str = r#""><img src=x onerror=alert(1)><u>&amp;"#;
const OTHER_PAGE: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n\
                          <!doctype html><form method=post enctype=text/plain><button>Go</button></form><a>Link</a>";
const REFUSED: &str = "ErrCrossSiteRequest";

impl Story {
    pub(super) async fn names_and_messages_stay_text(&mut self) -> Result<()> {
        // The table is missing downstream, so MySQL's error names it.
        self.tidb.create_database("odd").await?;
        self.create_table("odd", MARKUP).await?;
        self.create("broken", &self.mysql_uri(), "odd.*").await?;
        self.create("archive", "blackhole://", "odd.*").await?;
        self.insert("odd", &[MARKUP]).await?;
        self.create_table("odd", &format!("2{MARKUP}")).await?;

        let encoded: String = url::form_urlencoded::byte_serialize(MARKUP.as_bytes()).collect();
        for (name, query, places) in [
            ("markup", "changefeed=archive", &["#slowest", "#ddls"][..]),
            ("failing", "changefeed=broken", &["#why", "#errors"]),
            ("markup-in-the-list", "", &["#changefeeds", "#errors", "#ddls"]),
        ] {
            self.open(query).await?;
            for place in places {
                self.browser.shows(place, MARKUP).await?;
            }
            self.has_no_markup().await?;
            self.look(name).await?;
        }
        self.open(&format!("search={encoded}")).await?;
        self.browser.until(&format!("{}.value === {}", element("#search"), json!(MARKUP))).await?;
        self.has_no_markup().await?;
        self.open(&format!("changefeed={encoded}")).await?;
        self.browser.shows("#trouble", "changefeed_id").await?;
        self.has_no_markup().await?;

        // Were the page to make that mistake, the browser would refuse it.
        ensure!(self.browser.complaints.is_empty(), "{:?}", self.browser.complaints);
        let refusal = self.browser.evaluate("document.body.innerHTML = '<u>'").await.err().context("it was parsed")?;
        ensure!(refusal.to_string().contains("TrustedHTML"), "{refusal}");
        self.open("").await?;
        self.browser.complaints.retain(|complaint| !complaint.contains("TrustedHTML"));
        Ok(())
    }

    async fn has_no_markup(&mut self) -> Result<()> {
        let found = self.browser.evaluate("document.querySelectorAll('u, [onerror]').length").await?;
        ensure!(found == 0, "{found} elements were made of a name");
        Ok(())
    }

    pub(super) async fn other_origins_can_change_nothing(&mut self) -> Result<()> {
        let (other, _serving) = listen(serve_other_page).await?;
        let own = self.nodes[0].address().to_owned();
        let named = own.replace("127.0.0.1", NAMED_HOST);
        let pause = |address: &str| json!(format!("http://{address}/api/v2/changefeeds/archive/pause"));
        // Another port, another site, and a target to which the browser tells only the origin.
        for (from, to) in [("127.0.0.1", &own), ("localhost", &own), ("127.0.0.1", &named)] {
            self.browser.open(&format!("http://{from}:{other}/")).await?;
            let refusals = |story: &Self| anyhow::Ok(story.nodes[0].log()?.matches("a page of another origin").count());
            let (before, deadline) = (refusals(self)?, Deadline::after(WAIT_LIMIT));
            let blind = format!("fetch({}, {{method: 'POST', mode: 'no-cors'}}).catch(() => null)", pause(to));
            self.browser.evaluate(&blind).await?;
            while refusals(self)? == before {
                deadline.tick(|| format!("the node to log that it has refused {from}")).await?;
            }
            let read = format!("fetch('http://{to}/api/v2/changefeeds').then(() => 'read', () => 'kept')");
            ensure!(self.browser.evaluate(&read).await? == "kept", "{from} can read {to}");
            self.browser.evaluate(&format!("document.forms[0].action = {}", pause(to))).await?;
            self.browser.activate("button").await?;
            self.browser.shows("body", REFUSED).await?;
        }
        self.browser.open(&format!("http://localhost:{other}/")).await?;
        self.browser.evaluate(&format!("document.querySelector('a').href = 'http://{own}/'")).await?;
        // What those pages asked for and were told is not the console's doing.
        (self.browser.requests, self.browser.complaints) = Default::default();
        self.browser.activate("a").await?;
        self.browser.shows("#changefeeds", "archive").await?;

        // A name that someone else has pointed at the node.
        self.browser.open(&format!("http://{named}/#/?changefeed=archive")).await?;
        self.browser.activate("#change").await?;
        self.browser.shows("main .refusal", "advertise-addr").await?;
        self.expect_state("archive", "normal").await
    }

    pub(super) async fn changes_need_a_user_if_the_api_does(&mut self) -> Result<()> {
        self.add_node("[security]\nclient-user-required = true\nclient-allowed-user = ['cdc']").await?;
        // MySQL stands in for a TiDB that has announced itself, and whose lease does not end.
        let key = format!("/topology/tidb/127.0.0.1:{}", self.downstream.port());
        self.store(vec![(format!("{key}/info"), json!({})), (format!("{key}/ttl"), json!(u64::MAX))]).await?;
        let mut node = self.nodes.pop().context("there is no node")?;
        self.browser.open(&format!("http://{}/#/?changefeed=copy", node.address())).await?;
        self.browser.shows("#ddls", "Sign in to see them").await?;
        self.browser.activate("#change").await?;
        self.browser.fill("#sign-in [name=user]", "cdc").await?;
        self.browser.fill("#sign-in [name=password]", "wrong").await?;
        self.browser.press("Enter").await?;
        self.browser.shows("#sign-in .refusal", "ErrUnauthorized").await?;
        self.look("sign-in").await?;
        self.expect_state("copy", "normal").await?;

        self.browser.fill("#sign-in [name=password]", PASSWORD).await?;
        self.browser.press("Enter").await?;
        self.browser.shows(".title .badge", "Paused").await?;
        self.browser.shows("#ddls", "No recent DDL").await?;
        let stored = self.browser.evaluate("localStorage.length + sessionStorage.length + document.cookie").await?;
        ensure!(stored == "0", "the browser has stored something: {stored}");
        self.browser.shows("#user", "Sign out cdc").await?;
        self.browser.activate("#user").await?;
        self.browser.activate("#change").await?;
        self.browser.shows("#sign-in[open]", "Sign in").await?;
        self.browser.press("Escape").await?;
        self.browser.shows("main .refusal", "ErrCredentialNotFound").await?;
        self.expect_state("copy", "stopped").await?;
        self.api().post("/api/v2/changefeeds/copy/resume", &json!({})).await?;
        node.terminate().await
    }

    pub(super) async fn playground_has_the_same_console(&mut self) -> Result<()> {
        let (log, deadline) = (self.dir.join("playground.log"), Deadline::after(WAIT_LIMIT));
        let mut command = Command::new(&self.cdc);
        command.args(["playground", "--duration", "0s"]);
        let mut playground = Process::spawn_with_stdout("playground", &mut command, &self.dir.join("rows"), &log)?;
        let url = loop {
            let log = fs::read_to_string(&log)?;
            if let Some((url, _)) = log.split_once("the console is at ").and_then(|(_, rest)| rest.split_once(' ')) {
                break url.to_owned();
            }
            playground.check_alive()?;
            deadline.tick(|| format!("the console's address in:\n{log}")).await?;
        };
        let browser = &mut self.browser;
        browser.open(&url.replace("127.0.0.1", NAMED_HOST)).await?;
        browser.shows("body", REFUSED).await?;
        browser.open(&url).await?;
        browser.shows("#ddls", "ALTER TABLE orders").await?;
        browser.activate("#new").await?;
        browser.fill("#create [name=changefeed]", "second").await?;
        browser.fill("#create [name=sink]", "blackhole://").await?;
        browser.press("Enter").await?;
        for state in ["Paused", "Running"] {
            browser.activate("#change").await?;
            browser.shows(".title .badge", state).await?;
        }
        browser.activate(".back").await?;
        browser.activate("#changefeeds a[href$='=stdout']").await?;
        browser.activate("#ask-to-remove").await?;
        browser.activate("#remove .danger").await?;
        browser.shows(".chip.all", "All 1").await?;
        browser.shows("#changefeeds tbody", "second").await?;
        playground.terminate(WAIT_LIMIT).await
    }
}

async fn serve_other_page(stream: TcpStream) -> Result<()> {
    let mut lines = BufReader::new(stream).lines();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    Ok(lines.get_mut().write_all(OTHER_PAGE.as_bytes()).await?)
}
