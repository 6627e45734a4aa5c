//! Parses a message from the interruption queue. It is an EventBridge event or a lifecycle hook's own notification, and
//! either may have come through SNS.

use std::time::{Duration, SystemTime};

use aws_sdk_autoscaling::primitives::{DateTime, DateTimeFormat};
use serde_json::Value;
use tideline_cloudprovider::{Interruption, InterruptionCause, LifecycleAction};

const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
const STOPPING: [&str; 4] = ["stopping", "stopped", "shutting-down", "terminated"];

/// Returns the interruptions that a message announces, which is none for a message of another kind. Fails only if the
/// message is not JSON.
pub(crate) fn read(body: &str, now: SystemTime) -> Result<Vec<Interruption>, serde_json::Error> {
    let mut event: Value = serde_json::from_str(body)?;
    let came_through_sns = event["Type"] == "Notification";
    if came_through_sns && let Some(inner) = event["Message"].as_str() {
        event = serde_json::from_str(inner)?;
    }
    // A rule or a topic may pass on the action of any hook, and have other readers who are to complete it.
    let is_forwarded = came_through_sns || event.get("detail").is_some();
    let age = sent_at(&event).and_then(|sent| now.duration_since(sent).ok()).unwrap_or(Duration::ZERO);
    let about = |instance: &Value, cause| Some(Interruption { instance: instance.as_str()?.to_owned(), cause, age });

    let detail = event.get("detail").unwrap_or(&event);
    let found = match event["detail-type"].as_str().unwrap_or_default() {
        "EC2 Spot Instance Interruption Warning" | "EC2 Capacity Reservation Instance Interruption Warning" => {
            about(&detail["instance-id"], InterruptionCause::SpotWarning)
        }
        "EC2 Instance Rebalance Recommendation" => {
            about(&detail["instance-id"], InterruptionCause::RebalanceRecommendation)
        }
        "EC2 Instance State-change Notification" if STOPPING.iter().any(|state| detail["state"] == *state) => {
            about(&detail["instance-id"], InterruptionCause::Stopping)
        }
        "AWS Health Event" if detail["service"] == "EC2" && detail["eventTypeCategory"] == "scheduledChange" => {
            if detail["statusCode"] == "closed" {
                return Ok(Vec::new());
            }
            let entities = detail["affectedEntities"].as_array().into_iter().flatten();
            let interruptions =
                entities.filter_map(|entity| about(&entity["entityValue"], InterruptionCause::Maintenance));
            return Ok(interruptions.collect());
        }
        _ if detail["LifecycleTransition"] == TERMINATING => {
            let cause = if is_forwarded { InterruptionCause::ForwardedLifecycle } else { InterruptionCause::Lifecycle };
            lifecycle_action(detail).and_then(|action| about(&detail["EC2InstanceId"], cause(action)))
        }
        _ => None,
    };
    Ok(Vec::from_iter(found))
}

/// EventBridge calls the field `time`, and a lifecycle hook calls it `Time`.
fn sent_at(event: &Value) -> Option<SystemTime> {
    [&event["time"], &event["Time"]].into_iter().find_map(|time| {
        SystemTime::try_from(DateTime::from_str(time.as_str()?, DateTimeFormat::DateTimeWithOffset).ok()?).ok()
    })
}

fn lifecycle_action(detail: &Value) -> Option<LifecycleAction> {
    let text = |key: &str| detail[key].as_str().map(str::to_owned);
    Some(LifecycleAction {
        group: text("AutoScalingGroupName")?,
        hook: text("LifecycleHookName")?,
        instance: text("EC2InstanceId")?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn causes(message: &Value) -> Vec<(String, InterruptionCause, u64)> {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(30);
        read(&message.to_string(), now)
            .unwrap()
            .into_iter()
            .map(|interruption| (interruption.instance, interruption.cause, interruption.age.as_secs()))
            .collect()
    }

    fn event(kind: &str, detail: Value) -> Value {
        json!({"version": "0", "detail-type": kind, "time": "1970-01-01T00:00:10Z", "detail": detail})
    }

    #[test]
    fn each_kind_of_event_names_its_instances() {
        let warning = event("EC2 Spot Instance Interruption Warning", json!({"instance-id": "i-1"}));
        assert_eq!(causes(&warning), [("i-1".into(), InterruptionCause::SpotWarning, 20)]);
        let advice = event("EC2 Instance Rebalance Recommendation", json!({"instance-id": "i-1"}));
        assert_eq!(causes(&advice)[0].1, InterruptionCause::RebalanceRecommendation);
        let entities = json!([{"entityValue": "i-1"}, {"entityValue": "i-2"}]);
        let health = json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": entities});
        assert_eq!(causes(&event("AWS Health Event", health)).len(), 2);
        let change =
            |state| event("EC2 Instance State-change Notification", json!({"instance-id": "i-1", "state": state}));
        assert_eq!(
            (causes(&change("shutting-down"))[0].1.clone(), causes(&change("running")).len()),
            (InterruptionCause::Stopping, 0)
        );
    }

    #[test]
    fn a_lifecycle_action_is_the_queues_own_only_if_its_hook_sent_it_there() {
        let own = json!({"LifecycleTransition": TERMINATING, "EC2InstanceId": "i-1", "AutoScalingGroupName": "g", "LifecycleHookName": "h"});
        let action = LifecycleAction { group: "g".into(), hook: "h".into(), instance: "i-1".into() };
        let through_sns = json!({"Type": "Notification", "Message": own.to_string()});
        assert_eq!(causes(&own)[0].1, InterruptionCause::Lifecycle(action.clone()));
        for message in [&event("EC2 Instance-terminate Lifecycle Action", own.clone()), &through_sns] {
            assert_eq!(causes(message)[0].1, InterruptionCause::ForwardedLifecycle(action.clone()));
        }
    }

    #[test]
    fn anything_else_calls_for_nothing() {
        let launch = json!({"LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING", "EC2InstanceId": "i-1"});
        let nameless = event("EC2 Spot Instance Interruption Warning", json!([1]));
        for message in [launch, nameless, json!({"Event": "autoscaling:TEST_NOTIFICATION"}), json!(7)] {
            assert_eq!(causes(&message), [], "{message}");
        }
        assert!(read("hello", SystemTime::UNIX_EPOCH).is_err());
    }
}
