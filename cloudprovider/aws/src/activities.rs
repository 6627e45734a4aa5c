//! Finds a failed launch in a group's scaling history.

use std::time::Duration;

use aws_sdk_autoscaling::primitives::DateTime;
use aws_sdk_autoscaling::types::{Activity, ScalingActivityStatusCode};
use tideline_cloudprovider::{FailureCause, LaunchFailure};

use crate::present;

/// The launches of one scale-up start moments apart, so one of them succeeding says nothing about the rest.
const SAME_ATTEMPT_SECONDS: f64 = 5.0;

/// Lower-case fragments of AWS's messages. The first cause that matches wins, so the vaguest comes last.
const SIGNS: &[(FailureCause, &[&str])] = &[
    (FailureCause::SubnetAddresses, &["insufficientfreeaddresses", "free addresses", "free ip addresses"]),
    (
        FailureCause::Quota,
        &["vcpulimit", "vcpu limit", "instancelimit", "instance limit", "volumelimit", "countexceeded", "quota"],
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
            "optinrequired",
            "accept terms",
        ],
    ),
    (FailureCause::NoCapacity, &["capacity", "spotmaxpricetoolow", "spot request price", "not supported in your"]),
];

/// The latest failed launch, unless a clearly later one has got under way. `now` is by AWS's clock.
pub(crate) fn standing_failure(activities: &[Activity], now: DateTime) -> Option<LaunchFailure> {
    let (failures, under_way): (Vec<_>, Vec<_>) = activities.iter().filter(|a| is_launch(a)).partition(|a| failed(a));
    // AWS lists the newest first, and `max_by` keeps the last of equals.
    let failure = failures.into_iter().rev().max_by(|a, b| ended(a).total_cmp(&ended(b)))?;
    if under_way.into_iter().any(|launch| started(launch) > ended(failure) + SAME_ATTEMPT_SECONDS) {
        return None;
    }
    let message = present(failure.status_message()).or(present(failure.description())).unwrap_or("the launch failed");
    Some(LaunchFailure {
        id: present(failure.activity_id()).map_or_else(|| started(failure).to_string(), str::to_owned),
        age: Duration::try_from_secs_f64(now.as_secs_f64() - ended(failure)).unwrap_or_default(),
        cause: cause_of(message),
        message: message.to_owned(),
    })
}

/// Filling a warm pool is no launch here: it neither delivers desired capacity nor fails to.
fn is_launch(activity: &Activity) -> bool {
    match present(activity.description()) {
        Some(description) => description.starts_with("Launching") && !description.contains("into warm pool"),
        None => ![activity.status_message(), activity.cause()]
            .into_iter()
            .flatten()
            .any(|text| text.contains("Terminating") || text.contains("taken out of service")),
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

fn cause_of(message: &str) -> FailureCause {
    let message = message.to_ascii_lowercase();
    let found = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| message.contains(sign)));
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
