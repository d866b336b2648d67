//! Pin first, then check.

use std::sync::Arc;
use std::time::Duration;

use tiderace_common::mock::MockPdClient;
use tiderace_common::{ErrorKind, Ts};
use tiderace_maintainer::GcHold;

#[tokio::test]
async fn hold_succeeds_only_if_pd_took_it() {
    for (bound, expected) in
        [(0, None), (139, None), (140, Some(ErrorKind::Collected)), (150, Some(ErrorKind::Collected))]
    {
        let mut pd = MockPdClient::new();
        pd.expect_update_service_safe_point()
            .withf(|service, ttl, safe_point| (service, ttl.as_secs(), *safe_point) == ("run", 60, Ts(139)))
            .once()
            .returning(move |_, _, _| Ok(Ts(bound)));
        let hold = GcHold::new(Arc::new(pd), "run", Duration::from_secs(60));
        assert_eq!(hold.keep(Ts(140)).await.err().map(|error| error.kind()), expected);
    }
}
