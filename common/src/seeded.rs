//! What the property tests share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::mock::Damage;

/// The same cases on every run.
pub(crate) fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// See [`Damage::bytes`].
pub(crate) fn damaged(sound: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    any::<u64>().prop_map(move |seed| Damage::new(seed).bytes(&sound))
}
