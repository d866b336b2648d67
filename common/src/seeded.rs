//! What the property tests share.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

/// The same cases on every run.
pub(crate) fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// `sound` with a few bytes replaced, and sometimes cut short. It gets further into a decoder than noise does.
pub(crate) fn damaged(sound: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), 0..24_u8, Just(0xff)];
    let edits = prop::collection::vec((any::<Index>(), byte), 0..4);
    (edits, prop::option::weighted(0.1, any::<Index>())).prop_map(move |(edits, cut)| {
        let mut bytes = sound.clone();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(cut.map_or(sound.len(), |at| at.index(sound.len())));
        bytes
    })
}
