//! Auto Scaling as AWS runs it: moto, plus the bounds, errors and failed launches that moto lacks.

use std::collections::BTreeMap;

use http::{Request, StatusCode};

use super::group::Group;
use super::live_group::{GROUP_NAME, LiveGroup};
use super::moto::Moto;
use super::proxy::Call;
use super::query_reply;
use crate::web::Reply;

#[derive(Default)]
pub(super) struct Account {
    pub(super) groups: BTreeMap<String, LiveGroup>,
    /// The on-demand prices, by instance type.
    pub(super) prices: BTreeMap<String, f64>,
    /// The Spot placement score of a request that has this instance type. Any other request scores 10.
    pub(super) placement_scores: BTreeMap<String, u8>,
}

impl Account {
    pub(super) fn create(&mut self, moto: &Moto, spec: Group) {
        self.groups.insert(spec.name.clone(), LiveGroup::create(moto, spec));
    }

    #[track_caller]
    pub(super) fn group(&mut self, name: &str) -> &mut LiveGroup {
        self.groups.get_mut(name).unwrap_or_else(|| panic!("the test made no group named {name}"))
    }

    /// Answers an Auto Scaling call, or gives the message of a `ValidationError`.
    pub(super) fn answer(&mut self, moto: &Moto, call: &Call, request: Request<Vec<u8>>) -> Result<Reply, String> {
        match call.action.as_str() {
            "autoscaling:SetDesiredCapacity" => self.set_desired_capacity(moto, call),
            "autoscaling:LaunchInstances" => self.launch_instances(moto, call),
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
            Ok(desired) if (*min..=*max).contains(&desired) => {
                Ok(Reply { status: StatusCode::OK, body: group.resize(moto, desired) })
            }
            _ => Err(format!("New SetDesiredCapacity value {asked} is outside the group's bounds of {min} and {max}.")),
        }
    }

    fn launch_instances(&mut self, moto: &Moto, call: &Call) -> Result<Reply, String> {
        let group = self.named_in(call)?;
        let (zone, asked) = (call.param("AvailabilityZones.member.1"), call.param("RequestedCapacity"));
        if !group.spec.zones.iter().any(|own| own == zone) {
            return Err(format!("The Availability Zone {zone:?} is not one of the group's."));
        }
        match asked.parse() {
            Ok(count @ 1..) if group.desired + count <= group.spec.max => {
                let body = query_reply("LaunchInstances", &group.launch_in(moto, zone, count));
                Ok(Reply { status: StatusCode::OK, body })
            }
            _ => Err(format!("The requested capacity {asked} is outside the group's bounds.")),
        }
    }

    fn terminate(&mut self, moto: &Moto, call: &Call, request: Request<Vec<u8>>) -> Result<Reply, String> {
        let id = call.param("InstanceId");
        let group = (self.groups.values_mut().find(|group| group.instances.iter().any(|instance| instance == id)))
            .ok_or_else(|| format!("Instance Id not found - No managed instance found for instance ID: {id}"))?;
        if call.param("ShouldDecrementDesiredCapacity") == "true" {
            if group.desired <= group.spec.min {
                return Err("Terminating instance without replacement will violate group's min size constraint.".into());
            }
            group.desired -= 1;
        }
        let reply = moto.send(request);
        group.read_instances(moto);
        Ok(reply)
    }

    /// moto's node groups are always `ACTIVE`.
    pub(super) fn correct_node_group(&self, reply: Reply) -> Reply {
        let mut described = reply.json();
        let name = &described["nodegroup"]["nodegroupName"];
        if self.groups.values().any(|group| group.updating && *name == group.spec.node_group) {
            described["nodegroup"]["status"] = "UPDATING".into();
        }
        Reply { body: described.to_string(), ..reply }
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
