//! The oldest TiKV that serves a multiplexed change feed as this crate expects it.

use tiderace_common::{Error, ErrorKind, Result};

use crate::proto::metapb::{Store, StoreState};

const OLDEST: (u32, u32) = (7, 5);

pub(super) fn check(store: &Store) -> Result<()> {
    let is_tiflash = store.labels.iter().any(|label| label.key == "engine" && label.value.starts_with("tiflash"));
    if is_tiflash || store.state() == StoreState::Tombstone {
        return Ok(());
    }
    let mut numbers = store.version.trim_start_matches('v').split('.').map(str::parse);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= OLDEST => Ok(()),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            format_args!(
                "store {} at {} runs TiKV {:?}; {}.{} or later is needed",
                store.id, store.address, store.version, OLDEST.0, OLDEST.1
            ),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::metapb::StoreLabel;

    #[test]
    fn only_serving_tikv_stores_must_be_recent() {
        let store = |version: &str| Store { version: version.into(), ..Store::default() };
        for good in ["7.5.0-alpha", "v8.1.2", "10.0.0-12-gabcdef-dirty"] {
            assert_eq!(check(&store(good)), Ok(()));
        }
        for bad in ["7.4.9", "v6.5.0", "", "nightly"] {
            assert_eq!(check(&store(bad)).unwrap_err().kind(), ErrorKind::Unsupported);
        }
        let labels = vec![StoreLabel { key: "engine".into(), value: "tiflash_compute".into() }];
        assert_eq!(check(&Store { labels, ..store("6.0.0") }), Ok(()));
        assert_eq!(check(&Store { state: StoreState::Tombstone.into(), ..store("6.0.0") }), Ok(()));
    }
}
