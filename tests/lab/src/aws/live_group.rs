//! One Auto Scaling group as AWS runs it. moto keeps its instances; their zones and its failed launches are kept here.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::group::Group;
use super::moto::{Moto, OVERRIDDEN_TYPE, texts};

pub(super) const GROUP_NAME: &str = "AutoScalingGroupName";

pub(super) struct LiveGroup {
    pub(super) spec: Group,
    /// moto, which always delivers, is told only of the capacity that could be launched.
    pub(super) desired: u32,
    pub(super) instances: Vec<String>,
    /// The zone of each instance. It is kept here because moto's own choice is random.
    pub(super) zones: BTreeMap<String, String>,
    /// The message with which launches fail, by zone.
    pub(super) shortages: BTreeMap<String, String>,
    /// The zones in which a launch has failed since the last resize.
    tried: BTreeSet<String>,
    /// The instances of the launch template's first version, once it has a second.
    pub(super) outdated: Option<Vec<String>>,
    pub(super) refreshing: bool,
    /// EKS is upgrading the group.
    pub(super) updating: bool,
    /// Scaling activities as XML, newest first.
    pub(super) failures: Vec<String>,
}

impl LiveGroup {
    pub(super) fn create(moto: &Moto, spec: Group) -> Self {
        moto.create(&spec);
        let (instances, zones, shortages, tried, outdated, refreshing, updating, failures) = Default::default();
        let desired = spec.initial_size;
        let mut group =
            Self { spec, desired, instances, zones, shortages, tried, outdated, refreshing, updating, failures };
        group.read_instances(moto);
        group
    }

    /// Returns moto's reply.
    pub(super) fn resize(&mut self, moto: &Moto, desired: u32) -> String {
        self.desired = desired;
        self.tried.clear();
        self.launch(moto)
    }

    /// Launches until the group is full or a launch fails. The next call goes on with a zone that has not been tried.
    pub(super) fn launch(&mut self, moto: &Moto) -> String {
        if self.tried.len() == self.spec.zones.len() {
            self.tried.clear();
        }
        let mut occupied: Vec<String> = self.zones.values().cloned().collect();
        while occupied.len() < self.desired as usize {
            let zone = self.next_zone(&occupied);
            if let Some(message) = self.shortages.get(&zone) {
                self.failures.insert(0, self.failed_launch(&zone, message));
                self.tried.insert(zone);
                break;
            }
            occupied.push(zone);
        }
        let params = json!({GROUP_NAME: self.spec.name, "DesiredCapacity": self.desired.min(occupied.len() as u32)});
        let reply = moto.call("autoscaling", "SetDesiredCapacity", &params);
        self.read_instances(moto);
        reply
    }

    /// Launches in one zone, and raises the desired size by as much. Returns the result of `LaunchInstances` as XML.
    pub(super) fn launch_in(&mut self, moto: &Moto, zone: &str, count: u32) -> String {
        if let Some(message) = self.shortages.get(zone) {
            let error =
                format!("<ErrorCode>InsufficientInstanceCapacity</ErrorCode><ErrorMessage>{message}</ErrorMessage>");
            return format!("<Errors><member>{error}</member></Errors>");
        }
        let before = self.instances.clone();
        self.desired += count;
        let params = json!({GROUP_NAME: self.spec.name, "DesiredCapacity": before.len() as u32 + count});
        moto.call("autoscaling", "SetDesiredCapacity", &params);
        self.read_instances(moto);
        let mut ids = String::new();
        for instance in self.instances.iter().filter(|instance| !before.contains(instance)) {
            self.zones.insert(instance.clone(), zone.into());
            ids += &format!("<member>{instance}</member>");
        }
        format!("<Instances><member><InstanceIds>{ids}</InstanceIds></member></Instances>")
    }

    /// `occupied` has the zone of each instance. A zone that has been tried comes last.
    fn next_zone(&self, occupied: &[String]) -> String {
        let rank = |zone: &&String| (self.tried.contains(*zone), occupied.iter().filter(|it| it == zone).count());
        self.spec.zones.iter().min_by_key(rank).expect("a group has a zone").clone()
    }

    fn failed_launch(&self, zone: &str, message: &str) -> String {
        let message = message.replace('&', "&amp;").replace('<', "&lt;");
        let (name, id, now) = (&self.spec.name, self.failures.len(), k8s_openapi::jiff::Timestamp::now());
        let details = json!({"Subnet ID": "subnet-1", "Availability Zone": zone});
        format!(
            "<member><ActivityId>{name}-{id}</ActivityId><{GROUP_NAME}>{name}</{GROUP_NAME}>\
             <Description>Launching a new EC2 instance.  Status Reason: {message}</Description>\
             <Cause>An instance was started in response to a difference between desired and actual capacity.</Cause>\
             <StartTime>{now:.3}</StartTime><EndTime>{now:.3}</EndTime><Progress>100</Progress>\
             <StatusCode>Failed</StatusCode><StatusMessage>{message}</StatusMessage><Details>{details}</Details></member>"
        )
    }

    pub(super) fn describe_in_moto(&self, moto: &Moto) -> String {
        moto.call("autoscaling", "DescribeAutoScalingGroups", &json!({"AutoScalingGroupNames": [self.spec.name]}))
    }

    pub(super) fn read_instances(&mut self, moto: &Moto) {
        self.instances = texts(&self.describe_in_moto(moto), "InstanceId").into_iter().map(str::to_owned).collect();
        self.zones.retain(|instance, _| self.instances.contains(instance));
        for instance in &self.instances {
            if !self.zones.contains_key(instance) {
                let zone = self.next_zone(&Vec::from_iter(self.zones.values().cloned()));
                self.zones.insert(instance.clone(), zone);
            }
        }
    }

    /// Corrects moto's description of this group.
    pub(super) fn correct(&self, xml: &str) -> String {
        // Each instance's description starts with its id.
        let xml =
            Vec::from_iter(xml.split("<InstanceId>").map(|part| self.correct_instance(part))).join("<InstanceId>");
        with_text(&xml, "DesiredCapacity", &self.desired.to_string()).replace(
            &format!("<InstanceType>{OVERRIDDEN_TYPE}<"),
            &format!("<InstanceType>{}<", self.spec.instance_type),
        )
    }

    fn correct_instance(&self, xml: &str) -> String {
        let id = xml.split('<').next().unwrap_or_default();
        let Some(zone) = self.zones.get(id) else { return xml.to_owned() };
        let xml = with_text(xml, "AvailabilityZone", zone);
        // moto gives every instance the template's default version.
        match &self.outdated {
            Some(old) if !old.iter().any(|old| old == id) => with_text(&xml, "Version", "2"),
            _ => xml,
        }
    }
}

/// Replaces the text of the first `<tag>`.
fn with_text(xml: &str, tag: &str, text: &str) -> String {
    let old = texts(xml, tag).first().copied().unwrap_or_default();
    xml.replacen(&format!("<{tag}>{old}</{tag}>"), &format!("<{tag}>{text}</{tag}>"), 1)
}
