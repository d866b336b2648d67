//! The steps in which an operator looks at changefeeds and changes them.

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use tiderace_common::Span;
use tiderace_testbed::unstable::tidb::TableName;

use super::browser::{WAIT_LIMIT, element};
use super::story::{Story, TABLES};
use crate::e2e::process::Deadline;

const NAMES: &str = "[...document.querySelectorAll('#changefeeds tbody a')].map(it => it.innerText)";

impl Story {
    pub(super) async fn empty_cluster_shows_its_nodes(&mut self) -> Result<()> {
        self.open("").await?;
        self.browser.shows("#changefeeds", "There is no changefeed yet").await?;
        for text in [self.nodes[0].address(), self.nodes[1].address(), "Owner"] {
            self.browser.shows("#nodes", text).await?;
        }
        self.browser.shows("#errors", "No recent errors").await?;
        self.look("empty").await
    }

    pub(super) async fn changefeed_is_created_from_the_keyboard(&mut self) -> Result<()> {
        // Odd, and so more exact than a number in JavaScript.
        let start = (self.tidb.cluster().now().0 - 2) | 1;
        let (uri, browser) = (self.mysql_uri(), &mut self.browser);
        for key in ["Tab", "Tab", "Enter"] {
            browser.press(key).await?;
        }
        for text in ["shop", "carrier-pigeon://loft", " shop.*\n\n!shop.tmp_* ", &start.to_string()] {
            browser.write(text).await?;
            browser.press("Tab").await?;
        }
        browser.press("Enter").await?;
        browser.shows("#create .refusal", "ErrSinkURIInvalid").await?;
        self.look("create").await?;

        self.browser.fill("#create [name=sink]", &uri).await?;
        self.browser.press("Enter").await?;
        self.browser.shows("h1", "shop").await?;
        self.browser.shows(".title", "mysql://cdc:xxxxx@127.0.0.1").await?;
        self.browser.until(&format!("{}.value === ''", element("#create [name=sink]"))).await?;
        let info = self.info("shop").await?;
        ensure!(info["start_ts"] == start, "it was to start at {start}: {info}");
        ensure!(info["config"]["filter"]["rules"] == json!(["shop.*", "!shop.tmp_*"]), "{info}");
        Ok(())
    }

    pub(super) async fn changefeed_is_paused_resumed_and_removed(&mut self) -> Result<()> {
        self.open("").await?;
        self.browser.activate("#changefeeds a[href$='=archive']").await?;
        self.browser.activate("#change").await?;
        self.browser.shows(".title .badge", "Paused").await?;
        self.expect_state("archive", "stopped").await?;
        self.browser.shows("#why", "The changefeed is paused").await?;
        self.look("paused").await?;
        // The button has kept the focus.
        self.browser.until("document.activeElement.innerText === 'Resume'").await?;
        self.browser.press("Enter").await?;
        self.browser.shows(".title .badge", "Running").await?;
        self.expect_state("archive", "normal").await?;

        // Enter alone must not remove anything.
        for key in ["Escape", "Enter"] {
            self.browser.activate("#ask-to-remove").await?;
            self.browser.shows("#remove[open]", "Remove archive?").await?;
            self.browser.press(key).await?;
            self.browser.until(&format!("!{}.open", element("#remove"))).await?;
            self.expect_state("archive", "normal").await?;
        }
        self.browser.activate("#ask-to-remove").await?;
        self.browser.activate("#remove .danger").await?;
        self.browser.until(&format!("{NAMES}.includes('shop') && !{NAMES}.includes('archive')")).await?;
        self.open("changefeed=archive").await?;
        self.browser.shows("main", "There is no changefeed archive").await
    }

    pub(super) async fn snapshot_shows_its_progress(&mut self) -> Result<()> {
        self.insert("shop", &TABLES).await?;
        let reads = self.tidb.cluster().watch_reads();
        let table = self.tidb.table(&TableName::new("shop", TABLES[3])).await?.id;
        reads.hold([Span::whole(table).range().clone()]);
        self.browser.activate("#new").await?;
        for (name, text) in [("changefeed", "copy"), ("sink", "blackhole://"), ("rules", "shop.*")] {
            self.browser.fill(&format!("#create [name={name}]"), text).await?;
        }
        self.browser.focus("#create [name=snapshot]").await?;
        self.browser.press(" ").await?;
        self.browser.activate("#create .primary").await?;
        self.browser.shows("#snapshot", "3 rows · 3 of 4 tables").await?;
        self.browser.shows(".title .badge", "Copying").await?;
        self.look("snapshot").await?;
        reads.release();
        self.browser.shows("#snapshot", "done").await?;
        self.browser.shows("#snapshot", "4 rows · 4 of 4 tables").await
    }

    pub(super) async fn work_of_both_nodes_is_plotted(&mut self) -> Result<()> {
        self.open("changefeed=shop").await?;
        let deadline = Deadline::after(WAIT_LIMIT);
        let rates = "[...document.querySelectorAll('#nodes td:last-child')].map(it => parseFloat(it.innerText))";
        let is_plotted = format!(
            "{rates}.filter(rate => rate > 0).length === 2 && \
             parseFloat(document.querySelector('.rows .figure').innerText) > Math.max(...{rates}) && \
             [...document.querySelectorAll('.plot path.line')].every(line => line.getBBox().height > 0)"
        );
        while self.browser.evaluate(&is_plotted).await? != true {
            // A table that was placed by hand stays only until its maintainer moves.
            for (table, node) in TABLES.into_iter().zip(self.nodes.iter().cycle()) {
                let (table, node) = (self.tidb.table(&TableName::new("shop", table)).await?.id, node.id().await?);
                let path = format!("/api/v2/changefeeds/shop/move_table?tableID={table}&targetNodeID={node}");
                _ = self.api().post(&path, &Value::Null).await;
            }
            self.insert("shop", &TABLES).await?;
            let page = self.browser.text("main").await?;
            deadline.tick(|| format!("rows from two nodes in:\n{page}")).await?;
        }
        self.browser.shows("#why", "the checkpoint keeps up").await?;
        for table in TABLES {
            self.browser.shows("#slowest", &format!("shop.{table}")).await?;
        }
        self.look("changefeed").await
    }

    pub(super) async fn held_checkpoint_is_explained(&mut self) -> Result<()> {
        // Earlier rows of another table could share a write with the locked one's, and be as late.
        self.insert("shop", &TABLES).await?;
        self.await_last_row("shop", &TABLES).await?;
        let mut locker = self.downstream.connect().await?;
        locker.query_drop("LOCK TABLES shop.payments WRITE").await?;
        self.insert("shop", &["payments"]).await?;
        self.browser.shows("#why.warn", "look there for locks").await?;
        self.browser.shows("#slowest tbody tr", "shop.payments").await?;
        self.look("held").await?;
        self.browser.activate(".back").await?;
        self.browser.shows("#changefeeds tr[data-key$='=shop']", "Waiting for the sink").await?;
        self.look("cluster").await?;
        Ok(locker.disconnect().await?)
    }

    pub(super) async fn thousands_of_changefeeds_are_paged_and_searched(&mut self) -> Result<()> {
        let info = json!({"sink-uri": "kafka://broker/t", "state": "stopped", "start-ts": self.tidb.cluster().now()});
        let key = |nth| format!("/tidb/cdc/default/default/changefeed/info/tenant-{nth:04}");
        self.store((0..3000).map(|nth| (key(nth), info.clone())).collect()).await?;
        self.open("").await?;
        let browser = &mut self.browser;
        browser.shows(".pager", "1–25 of 3,003").await?;
        browser.until(&format!("{NAMES}.length === 25 && {NAMES}[0] === 'broken'")).await?;
        browser.activate(".chip[href*=stopped]").await?;
        browser.shows(".pager", "1–25 of 3,000").await?;
        browser.activate(".pager a:last-child").await?;
        browser.until(&format!("{NAMES}[0] === 'tenant-0025'")).await?;
        self.look("thousands").await?;

        let browser = &mut self.browser;
        browser.press("/").await?;
        browser.write("ANT-299").await?;
        browser.until(&format!("{NAMES}.length === 10 && {NAMES}[0] === 'tenant-2990'")).await?;
        // The field has kept its focus and its text through that update.
        browser.write("9").await?;
        browser.until(&format!("{NAMES}.join() === 'tenant-2999'")).await?;
        browser.write("9").await?;
        browser.activate("#changefeeds .empty a").await?;
        browser.shows(".pager", "of 3,003").await?;
        browser.until(&format!("{}.value === ''", element("#search"))).await
    }

    pub(super) async fn lost_node_is_shown_and_the_page_outlasts_its_server(&mut self) -> Result<()> {
        // It stays listed for as long as its lease lasts.
        self.add_node("capture-session-ttl = 600").await?;
        let mut lost = self.nodes.pop().context("there is no node")?;
        let row = format!("#nodes tr[data-key='{}']", lost.id().await?);
        lost.kill();
        self.browser.shows(&row, "No answer").await?;

        self.nodes[0].kill();
        self.browser.shows("#trouble", "does not answer").await?;
        self.browser.shows("main.stale .pager", "of 3,003").await?;
        self.look("unreachable").await?;
        self.nodes[0].start().await?;
        self.browser.until(&format!("{}.innerText === '' && !{}", element("#trouble"), element(".stale"))).await
    }
}
