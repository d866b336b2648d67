//! The `console` suite: an operator uses the page in headless Chromium, on two servers and on the playground.

mod browser;
mod guards;
mod story;
mod uses;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use self::story::Story;
use super::Args;
use super::cases::{cases, limited, new_dir, record_panics, with_logs};
use super::mysql::Mysql;
use crate::report::Report;

type Step = for<'a> fn(&'a mut Story) -> LocalBoxFuture<'a, Result<()>>;

/// Each goes on from the last. A sample is the first so many.
const STEPS: &[(&str, Step)] = cases!["console/":
    Story::empty_cluster_shows_its_nodes,
    Story::changefeed_is_created_from_the_keyboard,
    Story::names_and_messages_stay_text,
    Story::other_origins_can_change_nothing,
    Story::changefeed_is_paused_resumed_and_removed,
    Story::snapshot_shows_its_progress,
    Story::changes_need_a_user_if_the_api_does,
    Story::playground_has_the_same_console,
    Story::work_of_both_nodes_is_plotted,
    Story::held_checkpoint_is_explained,
    Story::thousands_of_changefeeds_are_paged_and_searched,
    Story::lost_node_is_shown_and_the_page_outlasts_its_server,
];

pub(super) async fn run(args: &Args, mysql: &Mysql, report: &mut Report) -> Result<()> {
    let Some(last) = STEPS.iter().rposition(|(name, _)| args.selects(name)) else { return Ok(()) };
    let mut dir = new_dir()?;
    let mut story = Story::begin(args, mysql, dir.path()).await?;
    let mut has_failed = false;
    for (nth, (name, step)) in STEPS[..=last].iter().enumerate() {
        if args.sample.is_some_and(|sample| nth >= sample.get()) {
            report.skip(name, "not in the sample");
        } else if has_failed {
            report.skip(name, "an earlier step has failed");
        } else {
            let began = std::time::Instant::now();
            match limited(step(&mut story)).await.and_then(|()| story.page_has_kept_to_itself()) {
                Ok(()) => report.pass(format_args!("{name} ({:.1?})", began.elapsed())),
                Err(error) => {
                    has_failed = true;
                    report.fail(name, with_logs(&error, dir.path()));
                }
            }
        }
    }
    drop(story);
    dir.disable_cleanup(has_failed);
    record_panics(report, "console", dir);
    Ok(())
}
