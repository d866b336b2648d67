//! Which changefeeds a run has, and where each starts.

use std::collections::BTreeMap;

use tiderace_common::{ChangefeedId, Error, Result, Ts};

/// Names each changefeed after its destination, so that reordering the URIs or changing a password keeps its
/// checkpoint. Further changefeeds to the same destination are numbered in order.
pub(crate) fn names(destinations: impl IntoIterator<Item = String>) -> Result<Vec<ChangefeedId>> {
    let mut seen = BTreeMap::<String, usize>::new();
    let name = |destination: String| {
        let groups = destination.split(|c: char| !c.is_ascii_alphanumeric()).filter(|group| !group.is_empty());
        let mut name = groups.collect::<Vec<_>>().join("-");
        // The topics `a-b` and `a_b` read alike here, and must not share a checkpoint.
        if !destination.ends_with("://") {
            name.truncate(100);
            name = format!("{}-{:08x}", name.trim_end_matches('-'), crc32fast::hash(destination.as_bytes()));
        }
        let count = seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count == 1 { name.parse() } else { format!("{name}-copy{count}").parse() }
    };
    destinations.into_iter().map(name).collect()
}

/// Changefeeds to one destination are told apart by their order alone, so they have to be interchangeable.
pub(crate) fn check_distinct<'a>(sinks: impl IntoIterator<Item = (&'a String, String)>) -> Result<()> {
    let mut uris = BTreeMap::new();
    for (uri, destination) in sinks {
        if *uris.entry(destination.clone()).or_insert(uri) != uri {
            return Err(Error::invalid(format_args!(
                "two different sink URIs lead to {destination}, so their checkpoints could be mixed up; \
                 run each with a data directory of its own"
            )));
        }
    }
    Ok(())
}

/// Where each of `names` starts: at its saved checkpoint, else at `start_ts`, else `now`.
pub(crate) fn starts(
    names: &[ChangefeedId],
    saved: &BTreeMap<ChangefeedId, Ts>,
    start_ts: Option<Ts>,
    now: Ts,
) -> Result<Vec<Ts>> {
    let abandoned = saved.iter().find(|(name, _)| !names.contains(name));
    let start = |name| match (saved.get(name), start_ts, abandoned) {
        (Some(checkpoint), ..) if *checkpoint > now => Err(Error::invalid(format_args!(
            "the checkpoint {checkpoint} of changefeed {name} is ahead of PD's time {now}; is this the same cluster?"
        ))),
        (Some(checkpoint), ..) => Ok(*checkpoint),
        (None, Some(start), _) if start > now => {
            Err(Error::invalid(format_args!("start ts {start} is in the future; PD's time is {now}")))
        }
        (None, Some(start), _) => Ok(start),
        // The sink may only have moved, and starting from now would then skip changes.
        (None, None, Some((other, checkpoint))) => Err(Error::invalid(format_args!(
            "changefeed {name} is new, while the data directory has changefeed {other} at {checkpoint}, which no sink \
             URI names. To carry on from there, pass --start-ts {checkpoint}; to start from now, pass --start-ts {now}"
        ))),
        (None, None, None) => Ok(now),
    };
    names.iter().map(start).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(destinations: &[&str]) -> Vec<ChangefeedId> {
        names(destinations.iter().map(ToString::to_string)).unwrap()
    }

    #[test]
    fn names_follow_the_destination_and_are_distinct() {
        let long = |end: &str| format!("mysql://{}{end}", "a.".repeat(100));
        let names = named(&["mysql://db.internal:3306", "blackhole://", "blackhole://", &long("x"), &long("y")]);
        let names: Vec<_> = names.iter().map(ChangefeedId::as_str).collect();
        assert_eq!(names[..3], ["mysql-db-internal-3306-08d85d24", "blackhole", "blackhole-copy2"]);
        assert!(names[3] != names[4] && !names[4].contains("copy"));
    }

    #[test]
    fn destinations_that_differ_only_in_punctuation_or_script_have_names_of_their_own() {
        for [one, other] in [
            ["kafka://k/ev-v1", "kafka://k/ev_v1"],
            ["s3://b/a/b", "s3://b/a-b"],
            ["file:///订单", "file:///用户"],
            ["mysql://db.a:1", "mysql://db-a:1"],
        ] {
            assert_ne!(named(&[one]), named(&[other]));
        }
    }

    #[test]
    fn checkpoint_wins_over_the_start_ts() {
        let names = named(&["old", "new"]);
        let saved = BTreeMap::from([(names[0].clone(), Ts(50))]);
        assert_eq!(starts(&names, &saved, Some(Ts(10)), Ts(99)).unwrap(), [Ts(50), Ts(10)]);
        assert_eq!(starts(&names, &saved, None, Ts(99)).unwrap(), [Ts(50), Ts(99)]);
        assert!(starts(&names, &saved, Some(Ts(100)), Ts(99)).unwrap_err().to_string().contains("in the future"));
    }

    #[test]
    fn moved_sink_does_not_silently_start_from_now() {
        let names = named(&["old", "new"]);
        let saved = BTreeMap::from([(names[0].clone(), Ts(50))]);
        assert!(starts(&names[1..], &saved, None, Ts(99)).unwrap_err().to_string().contains("--start-ts 50"));
        assert_eq!(starts(&names[1..], &saved, Some(Ts(50)), Ts(99)).unwrap(), [Ts(50)]);
    }
}
