//! What the opt-in features ask of AWS: prices, scores, refreshes, upgrades, protection, lifecycle hooks and a queue.

use http::StatusCode;
use serde_json::{Value, json};

use super::account::Account;
use super::moto::texts;
use super::proxy::Call;
use super::{Aws, REGION, query_reply};
use crate::process::lock;
use crate::web::Reply;

impl Aws {
    /// Adds these actions to the autoscaler's IAM policy.
    pub fn grant<'a>(&self, actions: impl IntoIterator<Item = &'a str>) {
        lock(&self.proxy.granted).extend(actions.into_iter().map(String::from));
    }

    pub fn set_on_demand_price(&self, instance_type: &str, per_hour: f64) {
        lock(&self.proxy.account).prices.insert(instance_type.into(), per_hour);
    }

    pub fn set_placement_score(&self, instance_type: &str, score: u8) {
        lock(&self.proxy.account).placement_scores.insert(instance_type.into(), score);
    }

    /// Gives the group's launch template a second version, which its present instances do not have.
    pub fn revise(&self, group: &str) {
        let params =
            json!({"LaunchTemplateName": group, "SourceVersion": "1", "LaunchTemplateData": {"KeyName": "new"}});
        self.proxy.moto.call("ec2", "CreateLaunchTemplateVersion", &params);
        let mut account = lock(&self.proxy.account);
        let group = account.group(group);
        group.outdated = Some(group.instances.clone());
    }

    pub fn set_refreshing(&self, group: &str, running: bool) {
        lock(&self.proxy.account).group(group).refreshing = running;
    }

    /// Begins an upgrade as EKS does: with a new launch template version, and without an instance refresh.
    pub fn begin_upgrade(&self, group: &str) {
        lock(&self.proxy.account).group(group).updating = true;
        self.revise(group);
    }

    /// Ends the upgrade with the old instances still in place, as when it fails.
    pub fn abandon_upgrade(&self, group: &str) {
        lock(&self.proxy.account).group(group).updating = false;
    }

    /// How many of the group's instances have scale-in protection. moto does not pick those when the size drops.
    pub fn protected_instances(&self, group: &str) -> usize {
        let described = lock(&self.proxy.account).group(group).describe_in_moto(&self.proxy.moto);
        texts(&described, "ProtectedFromScaleIn").into_iter().filter(|protected| *protected == "true").count()
    }

    pub fn create_queue(&self, name: &str) -> Queue<'_> {
        let created = self.proxy.moto.call_sqs("CreateQueue", &json!({"QueueName": name}));
        Queue { aws: self, url: created["QueueUrl"].clone() }
    }
}

pub struct Queue<'a> {
    aws: &'a Aws,
    url: Value,
}

impl Queue<'_> {
    pub fn send(&self, body: &str) {
        self.aws.proxy.moto.call_sqs("SendMessage", &json!({"QueueUrl": self.url, "MessageBody": body}));
    }

    /// Whether the queue holds no message, counting those that have been received and not deleted.
    pub fn is_empty(&self) -> bool {
        let read = self
            .aws
            .proxy
            .moto
            .call_sqs("GetQueueAttributes", &json!({"QueueUrl": self.url, "AttributeNames": ["All"]}));
        ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
            .iter()
            .all(|count| read["Attributes"][count] == "0")
    }
}

impl Account {
    /// Answers a call that moto cannot, and returns `None` for any other.
    pub(super) fn answer_extra(&mut self, call: &Call) -> Option<Reply> {
        let body = match call.action.split_once(':')? {
            ("pricing", "GetProducts") => {
                let product = |(instance_type, price): (&String, &f64)| {
                    let term = json!({"priceDimensions": {"rate": {"unit": "Hrs", "pricePerUnit": {"USD": format!("{price:.10}")}}}});
                    let attributes = json!({"instanceType": instance_type, "tenancy": "Shared"});
                    json!({"product": {"attributes": attributes}, "terms": {"OnDemand": {"term": term}}}).to_string()
                };
                json!({"PriceList": Vec::from_iter(self.prices.iter().map(product))}).to_string()
            }
            ("ec2", action @ "GetSpotPlacementScores") => {
                let types = (1..).map(|number| call.param(&format!("InstanceType.{number}")));
                let score = types.take_while(|name| !name.is_empty()).find_map(|name| self.placement_scores.get(name));
                let item = format!("<item><region>{REGION}</region><score>{}</score></item>", score.unwrap_or(&10));
                format!("<{action}Response><spotPlacementScoreSet>{item}</spotPlacementScoreSet></{action}Response>")
            }
            (_, action @ "DescribeInstanceRefreshes") => {
                let status =
                    if self.group(call.param("AutoScalingGroupName")).refreshing { "InProgress" } else { "Successful" };
                query_reply(
                    action,
                    &format!("<InstanceRefreshes><member><Status>{status}</Status></member></InstanceRefreshes>"),
                )
            }
            (_, action @ "CompleteLifecycleAction") => query_reply(action, ""),
            _ => return None,
        };
        Some(Reply { status: StatusCode::OK, body })
    }
}
