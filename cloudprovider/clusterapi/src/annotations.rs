//! A group's bounds and options, from its annotations.

use tideline_cloudprovider::notation::{parse_duration, parse_headroom};
use tideline_cloudprovider::{Blocker, GroupOverrides};

use crate::config::ClusterApiConfig;
use crate::objects::Object;

/// The planner simulates every node that a group is asked for.
pub(crate) const MAX_REPLICAS: u32 = 100_000;
const HEADROOM: &str = "tideline.io/headroom";

/// A group's minimum and maximum size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bounds {
    pub min: u32,
    pub max: u32,
}

/// Returns `None` for an object that is not meant to be scaled, which is one whose maximum is missing or 0.
pub(crate) fn bounds(object: &Object, config: &ClusterApiConfig) -> Result<Option<Bounds>, Blocker> {
    let keys = ["min", "max"].map(|end| config.key(&format!("cluster-api-autoscaler-node-group-{end}-size")));
    let bound = |key: &str| {
        let text = object.annotation(key).unwrap_or("0");
        let malformed =
            |_| Blocker::new(format!("its annotation {key} is {text:?}"), "set it to a whole number of 0 or more");
        text.parse::<u32>().map_err(malformed)
    };
    let max = bound(&keys[1])?;
    if max == 0 {
        return Ok(None);
    }
    let min = bound(&keys[0])?;
    if min > max.min(MAX_REPLICAS) {
        let cause = format!("its minimum size, {min}, is above its maximum, {}", max.min(MAX_REPLICAS));
        return Err(Blocker::new(cause, format!("correct its annotation {} or {}", keys[0], keys[1])));
    }
    Ok(Some(Bounds { min, max: max.min(MAX_REPLICAS) }))
}

/// Reads annotations whose mistakes cost only themselves, and warns of each.
pub(crate) struct Annotations<'a> {
    pub object: &'a Object,
    pub warnings: &'a mut Vec<String>,
}

impl Annotations<'_> {
    /// `expected` says what `parse` accepts.
    pub fn read<T>(&mut self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let text = self.object.annotation(key)?;
        let value = parse(text.trim());
        if value.is_none() {
            self.warnings.push(format!("its annotation {key} is ignored, as it is {text:?}; set it to {expected}"));
        }
        value
    }

    /// Reads entries that are separated by commas.
    pub fn read_list<T>(&mut self, key: &str, form: &str, parse: impl Fn(&str) -> Option<T>) -> Vec<T> {
        let entries = self.object.annotation(key).unwrap_or_default().split(',').map(str::trim);
        let mut read = Vec::new();
        for entry in entries.filter(|entry| !entry.is_empty()) {
            match parse(entry) {
                Some(value) => read.push(value),
                None => self.warnings.push(format!("{entry:?} in its annotation {key} is ignored; write it as {form}")),
            }
        }
        read
    }

    pub fn overrides(&mut self, config: &ClusterApiConfig) -> GroupOverrides {
        let key = |option: &str| config.key(&format!("autoscaling-options-{option}"));
        let [utilization_threshold, gpu_utilization_threshold] =
            ["scaledownutilizationthreshold", "scaledowngpuutilizationthreshold"].map(|option| {
                let share = |text: &str| text.parse().ok().filter(|share: &f64| share.is_finite());
                self.read(&key(option), "a number such as 0.5", share)
            });
        let [unneeded_time, unready_time] = ["scaledownunneededtime", "scaledownunreadytime"]
            .map(|option| self.read(&key(option), "a duration such as 10m", |text| parse_duration(text).ok()));
        // With no time at all, every new Machine would be deleted as overdue.
        let [max_node_provision_time, max_node_startup_time] =
            ["maxnodeprovisiontime", "maxnodestartuptime"].map(|option| {
                let time = |text: &str| parse_duration(text).ok().filter(|time| !time.is_zero());
                self.read(&key(option), "a duration above zero, such as 15m", time)
            });
        GroupOverrides {
            utilization_threshold,
            gpu_utilization_threshold,
            unneeded_time,
            unready_time,
            ignore_daemonsets_utilization: None,
            max_node_provision_time,
            max_node_startup_time,
            headroom: self.read(HEADROOM, "a percentage from 0% to 90%", |text| parse_headroom(text).ok()),
        }
    }
}
