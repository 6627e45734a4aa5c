//! Finds a failed launch in a group's scaling history.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_autoscaling::primitives::DateTime;
use aws_sdk_autoscaling::types::{Activity, ScalingActivityStatusCode};
use tideline_cloudprovider::{FailedLaunches, FailureCause, LaunchFailure};

use crate::present;

/// The launches of one scale-up start moments apart, so one of them succeeding says nothing about the rest.
const SAME_ATTEMPT_SECONDS: f64 = 5.0;

/// Lower-case fragments of AWS's status messages, by the cause that they point to. The first cause that matches wins,
/// so the vaguest comes last.
const CAUSE_FRAGMENTS: &[(FailureCause, &[&str])] = &[
    (FailureCause::SubnetAddresses, &["insufficientfreeaddresses", "free addresses", "free ip addresses"]),
    (
        FailureCause::Quota,
        &[
            "vcpulimit",
            "vcpu limit",
            "instancelimit",
            "instance limit",
            "volumelimit",
            "countexceeded",
            "count exceeded",
            "quota",
            "are already running",
        ],
    ),
    (
        FailureCause::Permission,
        &[
            "not authorized",
            "unauthorized",
            "accessdenied",
            "access denied",
            "authfailure",
            "authentication failure",
            "permission",
            "servicelinkedrole",
            "kms",
            // AWS says no more than this when the group's role may not use a volume's KMS key.
            "client error on launch",
            "account is currently",
            "optinrequired",
            "accept terms",
        ],
    ),
    (
        FailureCause::NoCapacity,
        &["capacity", "spotmaxpricetoolow", "spot request price", "not supported in your", "no longer supported"],
    ),
];

/// Returns the latest failed launch, unless a clearly later launch has got under way. `now` is by AWS's clock.
pub(crate) fn current_failure(activities: &[Activity], now: DateTime) -> Option<FailedLaunches> {
    let launches = activities.iter().filter(|activity| is_launch(activity));
    let (failures, others): (Vec<_>, Vec<_>) = launches.partition(|launch| failed(launch));
    // AWS lists the newest first, and `max_by` keeps the last of equals.
    let failure = failures.iter().rev().max_by(|a, b| ended(a).total_cmp(&ended(b)))?;
    let attempt_end = ended(failure) + SAME_ATTEMPT_SECONDS;
    if others.into_iter().any(|launch| is_under_way(launch) && started(launch) > attempt_end) {
        return None;
    }
    let message = present(failure.status_message()).or(present(failure.description())).unwrap_or("the launch failed");
    let age = |activity| Duration::try_from_secs_f64(now.as_secs_f64() - ended(activity)).unwrap_or_default();
    let mut failed_launches = FailedLaunches::from(LaunchFailure {
        id: present(failure.activity_id()).map_or_else(|| started(failure).to_string(), str::to_owned),
        age: age(failure),
        cause: cause_of(message),
        message: message.to_owned(),
    });
    if zone(failure).is_some() {
        let mut age_by_zone = BTreeMap::new();
        for (zone, age) in failures.iter().filter_map(|failure| Some((zone(failure)?, age(failure)))) {
            age_by_zone.entry(zone).and_modify(|known| *known = age.min(*known)).or_insert(age);
        }
        failed_launches.age_by_zone = age_by_zone;
    }
    Some(failed_launches)
}

/// Reads the zone from the activity's `Details`, which is JSON inside a string.
fn zone(activity: &Activity) -> Option<String> {
    let details: serde_json::Value = serde_json::from_str(activity.details()?).ok()?;
    present(details["Availability Zone"].as_str()).map(str::to_owned)
}

/// A launch whose status is missing or unknown is no proof that launches work again.
fn is_under_way(launch: &Activity) -> bool {
    launch.status_code().is_some_and(|status| ScalingActivityStatusCode::values().contains(&status.as_str()))
}

/// Filling a warm pool does not count as a launch, because it has no bearing on the desired capacity.
fn is_launch(activity: &Activity) -> bool {
    match present(activity.description()) {
        Some(description) => description.starts_with("Launching") && !description.contains("into warm pool"),
        None => {
            let mut texts = [activity.status_message(), activity.cause()].into_iter().flatten();
            !texts.any(|text| text.contains("Terminating") || text.contains("taken out of service"))
        }
    }
}

fn failed(activity: &Activity) -> bool {
    matches!(activity.status_code(), Some(ScalingActivityStatusCode::Failed | ScalingActivityStatusCode::Cancelled))
}

fn started(activity: &Activity) -> f64 {
    activity.start_time().map_or(0.0, DateTime::as_secs_f64)
}

fn ended(activity: &Activity) -> f64 {
    activity.end_time().map_or(0.0, DateTime::as_secs_f64).max(started(activity))
}

pub(crate) fn cause_of(message: &str) -> FailureCause {
    let message = message.to_ascii_lowercase();
    let found =
        CAUSE_FRAGMENTS.iter().find(|(_, fragments)| fragments.iter().any(|fragment| message.contains(fragment)));
    found.map_or(FailureCause::Other, |(cause, _)| *cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_told_from_the_message() {
        use FailureCause::*;
        for (message, cause) in [
            ("Could not launch Spot Instances. InsufficientInstanceCapacity - There is no Spot capacity", NoCapacity),
            ("We currently do not have sufficient m5.large capacity in the Availability Zone", NoCapacity),
            ("Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity", NoCapacity),
            ("Your Spot request price of 0.001 is lower than the minimum required", NoCapacity),
            (
                "Your requested instance type (c6i.2xlarge) is not supported in your requested Availability Zone",
                NoCapacity,
            ),
            ("You have requested more vCPU capacity than your current vCPU limit of 32 allows", Quota),
            ("Could not launch Spot Instances. MaxSpotInstanceCountExceeded", Quota),
            ("Your quota allows for 0 more running instance(s)", Quota),
            ("20 instance(s) are already running. Launching EC2 instance failed.", Quota),
            ("Max spot instance count exceeded. Placing Spot instance request failed.", Quota),
            ("Client.InternalError: Client error on launch", Permission),
            ("Your account is currently being verified. Launching EC2 instance failed.", Permission),
            ("The requested Availability Zone is no longer supported. Please retry your request", NoCapacity),
            ("There are not enough free addresses in subnet 'subnet-1' to satisfy the request", SubnetAddresses),
            ("InsufficientFreeAddressesInSubnet", SubnetAddresses),
            ("You are not authorized to perform this operation", Permission),
            ("Authentication Failure. Launching EC2 instance failed.", Permission),
            ("Termination Reason: Client.InvalidKMSKey.InvalidState", Permission),
            ("The image id 'ami-1' does not exist. Launching EC2 instance failed.", Other),
        ] {
            assert_eq!(cause_of(message), cause, "{message}");
        }
    }
}
