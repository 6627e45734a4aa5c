//! The Auto Scaling calls.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use aws_sdk_autoscaling::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_autoscaling::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_autoscaling::error::BoxError;
use aws_sdk_autoscaling::operation::launch_instances::LaunchInstancesOutput;
use aws_sdk_autoscaling::primitives::{DateTime, DateTimeFormat};
use aws_sdk_autoscaling::types::{
    Activity, AutoScalingGroup, AutoScalingInstanceDetails, Filter, Instance, LaunchConfiguration, RetryStrategy,
};
use tideline_cloudprovider::{CloudError, LifecycleAction};

use super::{Api, is_temporary};
use crate::lock;

const MAX_RECORDS: i32 = 100;
const MAX_GROUP_NAME: usize = 255;
/// Activities that start within this time count as one burst, and paging goes on until the burst ends. A large scale-up
/// writes an activity per instance, which can push its one failure off the first page.
const BURST_SECONDS: i64 = 60;
const MAX_ACTIVITY_PAGES: usize = 5;
const INSTANCES_PER_PROTECTION: usize = 50;

impl Api {
    /// Describes the named groups. Names that AWS does not know are left out.
    pub async fn groups_by_name(&self, names: &[&str]) -> Result<Vec<AutoScalingGroup>, CloudError> {
        // One name of an invalid length would make AWS reject the whole batch.
        let possible = |name: &&&str| (1..=MAX_GROUP_NAME).contains(&name.chars().count());
        let names: Vec<String> = names.iter().filter(possible).map(|name| (*name).to_owned()).collect();
        let mut groups = Vec::new();
        for batch in names.chunks(MAX_RECORDS as usize) {
            groups.extend(self.describe_groups(Some(batch.to_vec()), None).await?);
        }
        Ok(groups)
    }

    pub async fn groups_by_filter(&self, filters: Vec<Filter>) -> Result<Vec<AutoScalingGroup>, CloudError> {
        self.describe_groups(None, Some(filters)).await
    }

    async fn describe_groups(
        &self,
        names: Option<Vec<String>>,
        filters: Option<Vec<Filter>>,
    ) -> Result<Vec<AutoScalingGroup>, CloudError> {
        let request = self.autoscaling.describe_auto_scaling_groups().max_records(MAX_RECORDS);
        let request = request.set_auto_scaling_group_names(names).set_filters(filters);
        let groups = self.list(
            "autoscaling:DescribeAutoScalingGroups",
            |token| request.clone().set_next_token(token).send(),
            |page| (page.auto_scaling_groups.unwrap_or_default(), page.next_token),
        );
        Ok(groups.await?)
    }

    pub async fn launch_configurations(&self, names: Vec<String>) -> Result<Vec<LaunchConfiguration>, CloudError> {
        let request = self.autoscaling.describe_launch_configurations().set_launch_configuration_names(Some(names));
        let configurations = self.list(
            "autoscaling:DescribeLaunchConfigurations",
            |token| request.clone().set_next_token(token).send(),
            |page| (page.launch_configurations.unwrap_or_default(), page.next_token),
        );
        Ok(configurations.await?)
    }

    /// Lists the instances of every warm pool in the region.
    pub async fn warm_instances(&self) -> Result<Vec<AutoScalingInstanceDetails>, CloudError> {
        let instances = self.list(
            "autoscaling:DescribeAutoScalingInstances",
            |token| self.autoscaling.describe_auto_scaling_instances().set_next_token(token).send(),
            |page| {
                let mut instances = page.auto_scaling_instances.unwrap_or_default();
                instances
                    .retain(|instance| instance.lifecycle_state().is_some_and(|state| state.starts_with("Warmed")));
                (instances, page.next_token)
            },
        );
        Ok(instances.await?)
    }

    pub async fn warm_pool(&self, group: &str) -> Result<Vec<Instance>, CloudError> {
        let request = self.autoscaling.describe_warm_pool().auto_scaling_group_name(group);
        let instances = self.list(
            "autoscaling:DescribeWarmPool",
            |token| request.clone().set_next_token(token).send(),
            |page| (page.instances.unwrap_or_default(), page.next_token),
        );
        Ok(instances.await?)
    }

    /// Returns the group's latest activities, and the time by AWS's clock when they were read.
    pub async fn recent_activities(&self, group: &str) -> Result<(Vec<Activity>, DateTime), CloudError> {
        let request = self.autoscaling.describe_scaling_activities().auto_scaling_group_name(group);
        let request = request.max_records(MAX_RECORDS);
        let clock = ServerClock::default();
        let mut activities = Vec::new();
        let mut token: Option<String> = None;
        for _ in 0..MAX_ACTIVITY_PAGES {
            let send = || request.clone().set_next_token(token.clone()).customize().interceptor(clock.clone()).send();
            let page = self.send_with_retries("autoscaling:DescribeScalingActivities", send).await?;
            activities.extend(page.activities.unwrap_or_default());
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() || !all_in_one_burst(&activities) {
                break;
            }
        }
        let now = *lock(&clock.0);
        Ok((activities, now.unwrap_or_else(|| SystemTime::now().into())))
    }

    /// Whether an instance refresh is under way. One page is enough, as AWS runs one at a time and lists the latest
    /// first.
    pub async fn is_refreshing(&self, group: &str) -> Result<bool, CloudError> {
        const ENDED: [&str; 5] = ["Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful"];
        let request =
            self.autoscaling.describe_instance_refreshes().auto_scaling_group_name(group).max_records(MAX_RECORDS);
        let reply = self.send_with_retries("autoscaling:DescribeInstanceRefreshes", || request.clone().send()).await?;
        let mut statuses = reply.instance_refreshes().iter().map(|refresh| refresh.status());
        Ok(statuses.any(|status| status.is_none_or(|status| !ENDED.contains(&status.as_str()))))
    }

    /// Protects as many instances from scale-in as AWS allows, and fails if that is not all of them. It is safe to
    /// retry.
    pub async fn protect(&self, group: &str, instances: &[String]) -> Result<(), CloudError> {
        let request = self.autoscaling.set_instance_protection().auto_scaling_group_name(group);
        let request = request.protected_from_scale_in(true);
        let mut outcome = Ok(());
        for mut batch in instances.chunks(INSTANCES_PER_PROTECTION).map(<[String]>::to_vec) {
            while !batch.is_empty() {
                let send = || request.clone().set_instance_ids(Some(batch.clone())).send();
                let Err(failure) = self.send_with_retries("autoscaling:SetInstanceProtection", send).await else {
                    break;
                };
                // AWS rejects a whole batch over one instance that has left or is not yet in service, and names it.
                // The batch is sent again without that instance.
                let error = failure.error;
                let sent_count = batch.len();
                batch.retain(|id| !mentions(&error.message, id));
                if batch.len() == sent_count || is_temporary(error.kind) {
                    return Err(error);
                }
                outcome = outcome.and(Err(error));
            }
        }
        outcome
    }

    /// Lets a termination that a lifecycle hook is delaying proceed. It is safe to retry.
    pub async fn complete(&self, action: &LifecycleAction) -> Result<(), CloudError> {
        let request = self.autoscaling.complete_lifecycle_action().lifecycle_action_result("CONTINUE");
        let request = request.auto_scaling_group_name(&action.group).lifecycle_hook_name(&action.hook);
        let request = request.instance_id(&action.instance);
        self.send_with_retries("autoscaling:CompleteLifecycleAction", || request.clone().send()).await?;
        Ok(())
    }

    pub async fn set_desired(&self, group: &str, desired: i32) -> Result<(), CloudError> {
        let request = self.autoscaling.set_desired_capacity().auto_scaling_group_name(group);
        let request = request.desired_capacity(desired).honor_cooldown(false);
        self.send_once("autoscaling:SetDesiredCapacity", request.send()).await?;
        Ok(())
    }

    /// The SDK makes up the client token. AWS must not go on trying, or a shortage would leave the group too large.
    pub async fn launch(&self, group: &str, zone: &str, capacity: i32) -> Result<LaunchInstancesOutput, CloudError> {
        let request = self.autoscaling.launch_instances().auto_scaling_group_name(group).availability_zones(zone);
        let request = request.requested_capacity(capacity).retry_strategy(RetryStrategy::None);
        Ok(self.send_once("autoscaling:LaunchInstances", request.send()).await?)
    }

    pub async fn terminate(&self, instance: &str, decrement: bool) -> Result<(), CloudError> {
        let request = self.autoscaling.terminate_instance_in_auto_scaling_group().instance_id(instance);
        let request = request.should_decrement_desired_capacity(decrement);
        self.send_once("autoscaling:TerminateInstanceInAutoScalingGroup", request.send()).await?;
        Ok(())
    }
}

fn mentions(message: &str, instance: &str) -> bool {
    message.split(|character: char| !character.is_ascii_alphanumeric() && character != '-').any(|word| word == instance)
}

fn all_in_one_burst(activities: &[Activity]) -> bool {
    let starts = || activities.iter().filter_map(|activity| activity.start_time().map(DateTime::secs));
    starts().max().zip(starts().min()).is_none_or(|(newest, oldest)| newest.saturating_sub(oldest) <= BURST_SECONDS)
}

/// Records AWS's clock from the `Date` header of the latest reply.
#[derive(Clone, Debug, Default)]
struct ServerClock(Arc<Mutex<Option<DateTime>>>);

impl Intercept for ServerClock {
    fn name(&self) -> &'static str {
        "ServerClock"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let date = context.response().headers().get("date");
        *lock(&self.0) = date.and_then(|date| DateTime::from_str(date, DateTimeFormat::HttpDate).ok());
        Ok(())
    }
}
