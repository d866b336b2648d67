//! The `metrics` suite: a real Prometheus scrapes two servers, and answers the dashboard's and the rules' queries.

mod names;
mod prometheus;
mod story;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use self::prometheus::Programs;
use self::story::Story;
use super::Args;
use super::cases::{cases, new_dir, with_logs};
use super::mysql::Mysql;
use crate::report::Report;
use crate::workspace;

const RULES: &str = "monitoring/alerts.yml";

type Step = for<'a> fn(&'a mut Story) -> LocalBoxFuture<'a, Result<()>>;

/// Each goes on from the last.
const STEPS: &[(&str, Step)] = cases!["metrics/":
    Story::counters_match_what_was_written,
    Story::healthy_cluster_has_one_coordinator_and_no_alert,
    Story::blocked_write_is_shown_where_it_waits,
    Story::failed_changefeed_fires_its_alerts,
    Story::scrapes_pass_promtool_with_ticdc_s_names_types_and_labels,
    Story::every_query_of_the_dashboard_has_data,
    Story::every_rule_has_data,
    Story::series_of_a_paused_or_removed_changefeed_go,
    Story::scrape_is_answered_while_etcd_is_frozen,
];

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let judged =
        [("metrics/check_rules", "check", RULES), ("metrics/test_rules", "test", "monitoring/alerts.test.yml")];
    let judged: Vec<_> = judged.into_iter().filter(|(name, ..)| args.selects(name)).collect();
    let last = STEPS.iter().rposition(|(name, _)| args.selects(name));
    if judged.is_empty() && last.is_none() {
        return Ok(());
    }
    let (programs, root) = (Programs::install().await?, workspace::root().await?);
    for (name, verb, file) in judged {
        report.record(name, programs.judge_rules(verb, &root.join(file)));
    }
    let Some(last) = last else { return Ok(()) };
    let dir = new_dir()?;
    let mut story = Story::begin(&args.binaries().await?, mysql, programs, root, dir.path()).await?;
    let mut steps = STEPS[..=last].iter();
    for (name, step) in steps.by_ref() {
        match step(&mut story).await {
            Ok(()) => report.pass(name),
            Err(error) => {
                report.fail(name, with_logs(&error, &dir.keep()));
                steps.for_each(|(name, _)| report.skip(name, "an earlier step has failed"));
                return Ok(());
            }
        }
    }
    // Before its directory goes.
    drop(story);
    super::cases::record_panics(report, "metrics", dir);
    Ok(())
}
