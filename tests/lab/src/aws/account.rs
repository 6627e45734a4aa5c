//! Auto Scaling as AWS runs it: moto, plus the bounds, errors and failed launches that moto lacks.

use std::collections::BTreeMap;

use http::{Request, StatusCode};
use serde_json::json;

use super::group::Group;
use super::moto::{Moto, OVERRIDDEN_TYPE, texts};
use super::proxy::Call;
use crate::web::Reply;

const GROUP_NAME: &str = "AutoScalingGroupName";

pub(super) struct LiveGroup {
    pub(super) spec: Group,
    pub(super) instances: Vec<String>,
    /// Capacity that was asked for and not delivered. moto, which always delivers, is not told of it.
    unfilled: u32,
    /// While set, launches fail with this message.
    pub(super) shortage: Option<String>,
    /// Once its launch template has a second version: the instances of the first.
    pub(super) outdated: Option<Vec<String>>,
    pub(super) refreshing: bool,
    /// Scaling activities as XML, newest first.
    failures: Vec<String>,
}

impl LiveGroup {
    pub(super) fn desired(&self) -> u32 {
        self.instances.len() as u32 + self.unfilled
    }

    pub(super) fn resize(&mut self, moto: &Moto, desired: u32) -> Reply {
        let name = &self.spec.name;
        let delivered = if self.shortage.is_some() { desired.min(self.instances.len() as u32) } else { desired };
        self.unfilled = desired - delivered;
        if let Some(message) = self.shortage.as_ref().filter(|_| self.unfilled > 0) {
            let message = message.replace('&', "&amp;").replace('<', "&lt;");
            let (id, now) = (self.failures.len(), k8s_openapi::jiff::Timestamp::now());
            let failure = format!(
                "<member><ActivityId>{name}-{id}</ActivityId><{GROUP_NAME}>{name}</{GROUP_NAME}>\
                 <Description>Launching a new EC2 instance.  Status Reason: {message}</Description>\
                 <Cause>An instance was started in response to a difference between desired and actual capacity.</Cause>\
                 <StartTime>{now:.3}</StartTime><EndTime>{now:.3}</EndTime><Progress>100</Progress>\
                 <StatusCode>Failed</StatusCode><StatusMessage>{message}</StatusMessage></member>"
            );
            self.failures.insert(0, failure);
        }
        let params = json!({GROUP_NAME: name, "DesiredCapacity": delivered});
        let body = moto.call("autoscaling", "SetDesiredCapacity", &params);
        self.read_instances(moto);
        Reply { status: StatusCode::OK, body }
    }

    fn read_instances(&mut self, moto: &Moto) {
        let params = json!({"AutoScalingGroupNames": [self.spec.name]});
        let described = moto.call("autoscaling", "DescribeAutoScalingGroups", &params);
        self.instances = texts(&described, "InstanceId").into_iter().map(str::to_owned).collect();
    }

    /// Mends moto's description of this group.
    fn correct(&self, xml: &str) -> String {
        let element = |tag: &str, text: &dyn std::fmt::Display| format!("<{tag}>{text}</{tag}>");
        // moto gives every instance the template's default version.
        let versioned = |instance: &str| match &self.outdated {
            Some(old) if !old.iter().any(|id| instance.starts_with(id)) => {
                instance.replace(&element("Version", &1), &element("Version", &2))
            }
            _ => instance.to_owned(),
        };
        let xml = xml.split("<InstanceId>").map(versioned).collect::<Vec<_>>().join("<InstanceId>");
        xml.replace(&element("DesiredCapacity", &self.instances.len()), &element("DesiredCapacity", &self.desired()))
            .replace(&element("InstanceType", &OVERRIDDEN_TYPE), &element("InstanceType", &self.spec.instance_type))
    }
}

#[derive(Default)]
pub(super) struct Account {
    pub(super) groups: BTreeMap<String, LiveGroup>,
    /// On demand, by instance type.
    pub(super) prices: BTreeMap<String, f64>,
}

impl Account {
    pub(super) fn create(&mut self, moto: &Moto, spec: Group) {
        moto.create(&spec);
        let (instances, unfilled, shortage, outdated, refreshing, failures) = Default::default();
        let mut group = LiveGroup { spec, instances, unfilled, shortage, outdated, refreshing, failures };
        group.read_instances(moto);
        self.groups.insert(group.spec.name.clone(), group);
    }

    #[track_caller]
    pub(super) fn group(&mut self, name: &str) -> &mut LiveGroup {
        self.groups.get_mut(name).unwrap_or_else(|| panic!("the test made no group named {name}"))
    }

    /// Answers an Auto Scaling call, or gives the message of a `ValidationError`.
    pub(super) fn answer(&mut self, moto: &Moto, call: &Call, request: Request<Vec<u8>>) -> Result<Reply, String> {
        match call.action.as_str() {
            "autoscaling:SetDesiredCapacity" => self.set_desired_capacity(moto, call),
            "autoscaling:TerminateInstanceInAutoScalingGroup" => self.terminate(moto, call, request),
            "autoscaling:DescribeAutoScalingGroups" => Ok(self.correct_groups(moto.send(request))),
            "autoscaling:DescribeScalingActivities" => {
                let activities = format!("<Activities>{}</Activities>", self.named_in(call)?.failures.concat());
                let reply = moto.send(request);
                Ok(Reply { body: reply.body.replace("<Activities/>", &activities), ..reply })
            }
            _ => Ok(moto.send(request)),
        }
    }

    fn named_in(&mut self, call: &Call) -> Result<&mut LiveGroup, String> {
        let name = call.param(GROUP_NAME);
        self.groups.get_mut(name).ok_or_else(|| format!("AutoScalingGroup name not found - {name}"))
    }

    fn set_desired_capacity(&mut self, moto: &Moto, call: &Call) -> Result<Reply, String> {
        let group = self.named_in(call)?;
        let (asked, Group { min, max, .. }) = (call.param("DesiredCapacity"), &group.spec);
        match asked.parse() {
            Ok(desired) if (*min..=*max).contains(&desired) => Ok(group.resize(moto, desired)),
            _ => Err(format!("New SetDesiredCapacity value {asked} is outside the group's bounds of {min} and {max}.")),
        }
    }

    fn terminate(&mut self, moto: &Moto, call: &Call, request: Request<Vec<u8>>) -> Result<Reply, String> {
        let id = call.param("InstanceId");
        let group = (self.groups.values_mut().find(|group| group.instances.iter().any(|instance| instance == id)))
            .ok_or_else(|| format!("Instance Id not found - No managed instance found for instance ID: {id}"))?;
        if call.param("ShouldDecrementDesiredCapacity") == "true" && group.desired() <= group.spec.min {
            return Err("Terminating instance without replacement will violate group's min size constraint.".into());
        }
        let reply = moto.send(request);
        group.read_instances(moto);
        Ok(reply)
    }

    fn correct_groups(&self, reply: Reply) -> Reply {
        // Each group's description starts with its name.
        let start = format!("<{GROUP_NAME}>");
        let correct = |part: &str| match part.split_once('<').and_then(|(name, _)| self.groups.get(name)) {
            Some(group) => group.correct(part),
            None => part.to_owned(),
        };
        Reply { body: reply.body.split(&start).map(correct).collect::<Vec<_>>().join(&start), ..reply }
    }
}
