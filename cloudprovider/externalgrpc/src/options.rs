//! A group's options, in both generations of their message.

use std::time::Duration;

use tideline_cloudprovider::GroupOverrides;

use crate::messages::{Nanoseconds, Options, Seconds};

/// The flags' values, as the server expects them.
pub(crate) fn to_wire(defaults: &GroupOverrides) -> Options {
    let times = [defaults.unneeded_time, defaults.unready_time, defaults.max_node_provision_time];
    let [old_unneeded_time, old_unready_time, old_provision_time] =
        times.map(|time| Some(Nanoseconds { nanos: time?.as_nanos().try_into().unwrap_or(i64::MAX) }));
    let [unneeded_time, unready_time, provision_time] = times
        .map(|time| time.map(|time| Seconds { seconds: time.as_secs() as i64, nanos: time.subsec_nanos() as i32 }));
    Options {
        utilization_threshold: defaults.utilization_threshold.unwrap_or_default(),
        gpu_utilization_threshold: defaults.gpu_utilization_threshold.unwrap_or_default(),
        zero_or_max: false,
        ignore_daemonsets_utilization: defaults.ignore_daemonsets_utilization.unwrap_or_default(),
        old_unneeded_time,
        old_unready_time,
        old_provision_time,
        unneeded_time,
        unready_time,
        provision_time,
    }
}

/// Returns what the reply changes of the `defaults`.
///
/// A server that copies the defaults hands back the generation that it does not know unchanged, so of two values for a
/// time, the one that differs counts. Where there is neither, the flag applies, and not a time of zero.
pub(crate) fn from_wire(options: &Options, defaults: &GroupOverrides, warnings: &mut Vec<String>) -> GroupOverrides {
    let time = |new: Option<Seconds>, old: Option<Nanoseconds>, default: Option<Duration>| {
        let new = new.map(|time| time.seconds.saturating_mul(1_000_000_000).saturating_add(time.nanos.into()));
        let given = new.into_iter().chain(old.map(|time| time.nanos));
        given.map(|nanos| Duration::from_nanos(nanos.max(0) as u64)).find(|time| Some(*time) != default)
    };
    let share =
        |share: f64, default: Option<f64>| Some(share).filter(|share| share.is_finite() && Some(*share) != default);
    let mut provision_time = time(options.provision_time, options.old_provision_time, defaults.max_node_provision_time);
    // With no time at all, every new instance would be deleted as overdue.
    if provision_time.take_if(|time| time.is_zero()).is_some() {
        warnings.push(
            "the server gives it a provision time of zero, so --max-node-provision-time applies; make NodeGroupGetOptions \
             start from the defaults in its request"
                .into(),
        );
    }
    GroupOverrides {
        utilization_threshold: share(options.utilization_threshold, defaults.utilization_threshold),
        gpu_utilization_threshold: share(options.gpu_utilization_threshold, defaults.gpu_utilization_threshold),
        unneeded_time: time(options.unneeded_time, options.old_unneeded_time, defaults.unneeded_time),
        unready_time: time(options.unready_time, options.old_unready_time, defaults.unready_time),
        ignore_daemonsets_utilization: Some(options.ignore_daemonsets_utilization)
            .filter(|ignores| Some(*ignores) != defaults.ignore_daemonsets_utilization),
        max_node_provision_time: provision_time,
        ..GroupOverrides::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn defaults() -> GroupOverrides {
        GroupOverrides {
            utilization_threshold: Some(0.5),
            gpu_utilization_threshold: Some(0.5),
            unneeded_time: Some(Duration::from_mins(10)),
            unready_time: Some(Duration::from_mins(20)),
            ignore_daemonsets_utilization: Some(false),
            max_node_provision_time: Some(Duration::from_mins(15)),
            ..GroupOverrides::default()
        }
    }

    fn read(options: &Options) -> (GroupOverrides, usize) {
        let mut warnings = Vec::new();
        (from_wire(options, &defaults(), &mut warnings), warnings.len())
    }

    #[test]
    fn a_time_is_taken_from_whichever_generation_the_server_has_changed() {
        let echoed = to_wire(&defaults());
        assert_eq!(read(&echoed), (GroupOverrides::default(), 0));
        let changed = GroupOverrides { unneeded_time: Some(Duration::from_secs(3)), ..GroupOverrides::default() };
        let new = Options { unneeded_time: Some(Seconds { seconds: 3, nanos: 0 }), ..echoed.clone() };
        let old = Options { old_unneeded_time: Some(Nanoseconds { nanos: 3_000_000_000 }), ..echoed };
        assert_eq!([read(&new), read(&old)], [(changed.clone(), 0), (changed, 0)]);
    }

    #[test]
    fn a_missing_time_and_a_provision_time_of_zero_leave_the_flags_in_force() {
        let (overrides, warnings) = read(&Options { provision_time: Some(Seconds::default()), ..Options::default() });
        assert_eq!([overrides.unneeded_time, overrides.unready_time, overrides.max_node_provision_time], [None; 3]);
        assert_eq!((overrides.utilization_threshold, warnings), (Some(0.0), 1));
    }
}
