//! Seeded damage anywhere in a segment: its blocks, its indexes and their checksums.

use std::fs;

use tiderace_common::Ts;
use tiderace_common::mock::Damage;

use crate::rig::{KIB, Rig, idle, rows};

#[tokio::test(start_paused = true)]
async fn damaged_segment_is_named_and_never_read_as_other_rows() {
    let mut refused = 0;
    for seed in 0..100 {
        let rig = Rig::new(64 * KIB);
        rig.register(1, 1, 0).await;
        rig.source.commit(rows(1, 1..=300)).await;
        rig.source.resolve(Ts(300)).await;
        idle().await;
        let files = rig.files();
        let file = &files[seed % files.len()];
        fs::write(file, Damage::new(seed as u64).bytes(&fs::read(file).unwrap())).unwrap();
        match rig.read(1, 0, 300, 4 * KIB).await {
            Ok(read) => assert_eq!(read, rows(1, 1..=300), "seed {seed}"),
            Err(error) => {
                assert!(error.is_retryable() && error.to_string().contains(file.to_str().unwrap()), "{error}");
                refused += 1;
            }
        }
    }
    assert!(refused >= 50, "only {refused} were refused");
}
