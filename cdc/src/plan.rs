//! Which changefeeds a run has, and where each starts.

use std::collections::BTreeMap;

use tiderace_common::{ChangefeedId, Error, Result, Ts};

use crate::config::Resolved;
use crate::destination::{Kind, Opener};
use crate::stores::MemoryShares;
use crate::{Destination, Options};

/// A sink of the user's own is configured as this one is, which asks for nothing special.
const PLAIN_SINK: &str = "blackhole://";

/// A changefeed of a run.
pub(crate) struct Planned {
    pub resolved: Resolved,
    /// Opens its sink, unless that is the one in `resolved`.
    pub own: Option<Opener>,
}

/// Checks everything that can be checked without the network.
pub(crate) fn changefeeds(options: &Options, destinations: Vec<Destination>) -> Result<Vec<Planned>> {
    if destinations.is_empty() {
        return Err(Error::invalid("there is no sink URI"));
    }
    let mut built_in = Vec::new();
    for destination in &destinations {
        if let Kind::Uri(uri) = &destination.0 {
            built_in.push((uri, options.config.sink(uri)?.destination()));
        }
    }
    check_distinct(built_in.iter().cloned())?;
    // An equal share each, so that a slow changefeed cannot starve another.
    let share = MemoryShares::of(options.memory_budget).changefeeds / destinations.len();
    let (mut namer, mut planned) = (Namer::default(), Vec::<Planned>::new());
    for Destination(kind) in destinations {
        let (name, uri, own) = match kind {
            Kind::Uri(uri) => (namer.name(&options.config.sink(&uri)?.destination())?, uri, None),
            Kind::Own { name, open } => (name.parse()?, PLAIN_SINK.to_owned(), Some(open)),
        };
        if planned.iter().any(|other| other.resolved.changefeed.id == name) {
            return Err(Error::invalid(format_args!("two sinks are named {name}, and would share a checkpoint")));
        }
        let mut resolved = options.config.resolve(name, &uri, &options.time_zone, share)?;
        resolved.changefeed.target_ts = options.target_ts;
        resolved.options.save_interval = options.checkpoint_interval;
        planned.push(Planned { resolved, own });
    }
    Ok(planned)
}

/// Names each changefeed after its destination, so that reordering the URIs or changing a password keeps its
/// checkpoint. Further changefeeds to the same destination are numbered in order.
#[derive(Default)]
pub(crate) struct Namer {
    seen: BTreeMap<String, usize>,
}

impl Namer {
    pub(crate) fn name(&mut self, destination: &str) -> Result<ChangefeedId> {
        let groups = destination.split(|c: char| !c.is_ascii_alphanumeric()).filter(|group| !group.is_empty());
        let mut name = groups.collect::<Vec<_>>().join("-");
        // The topics `a-b` and `a_b` read alike here, and must not share a checkpoint.
        if !destination.ends_with("://") {
            name.truncate(100);
            name = format!("{}-{:08x}", name.trim_end_matches('-'), crc32fast::hash(destination.as_bytes()));
        }
        let count = self.seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count == 1 { name.parse() } else { format!("{name}-copy{count}").parse() }
    }
}

/// Changefeeds to one destination are told apart by their order alone, so they have to be interchangeable.
fn check_distinct<'a>(sinks: impl IntoIterator<Item = (&'a String, String)>) -> Result<()> {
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
        let mut namer = Namer::default();
        destinations.iter().map(|destination| namer.name(destination).unwrap()).collect()
    }

    #[cfg(feature = "kafka")]
    #[test]
    fn kafka_gets_a_small_quota_unless_it_is_set_or_rows_are_uploaded() {
        let quota = |uri: &str, settings: &str| {
            let options = Options::new([""], "").with_config(settings.parse().unwrap()).with_memory_budget(1 << 40);
            changefeeds(&options, vec![Destination::uri(uri)]).unwrap()[0].resolved.changefeed.memory_quota >> 20
        };
        let (kafka, cores) = ("kafka://k/t?protocol=simple", std::thread::available_parallelism().unwrap().get());
        let claims = "[sink.kafka-config.large-message-handle]\nlarge-message-handle-option = 'claim-check'\n\
                      claim-check-storage-uri = 'file:///claims'";
        assert_eq!(quota(kafka, ""), (4 * cores).clamp(8, 1024));
        assert_eq!(quota(kafka, "memory-quota = 2147483648"), 2048);
        assert_eq!([quota(kafka, claims), quota("blackhole://", "")], [1024; 2]);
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
