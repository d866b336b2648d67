//! Keeps the `metadata` file at the changefeed's checkpoint.

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::{Result, Ts};
use tokio::sync::watch;

use super::{Bucket, layout};

/// Stores limit how often one object may be replaced.
const LEAST_INTERVAL: Duration = Duration::from_secs(2);

/// Writes the latest of `checkpoints` until `closing` is set, and then the last. One task does all of that, so an
/// older value is never written after a newer one.
pub(super) async fn publish(
    bucket: Arc<Bucket>,
    mut checkpoints: watch::Receiver<Ts>,
    mut closing: watch::Receiver<bool>,
) -> Result<()> {
    let mut written = Ts::ZERO;
    loop {
        let checkpoint = tokio::select! {
            biased;
            Ok(latest) = checkpoints.wait_for(|&latest| latest > written) => *latest,
            _ = closing.wait_for(|&is_closing| is_closing) => return Ok(()),
        };
        bucket.put(layout::METADATA, format!(r#"{{"checkpoint-ts":{}}}"#, checkpoint.0).into_bytes()).await?;
        written = checkpoint;
        _ = tokio::time::timeout(LEAST_INTERVAL, closing.wait_for(|&is_closing| is_closing)).await;
    }
}
