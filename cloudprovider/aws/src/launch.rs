//! Reads the answer to `LaunchInstances`.

use aws_sdk_autoscaling::operation::launch_instances::LaunchInstancesOutput;
use tideline_cloudprovider::{Launch, LaunchFailure};

use crate::activities::cause_of;

/// AWS lists an error for each instance type that it has tried. The first stands for all.
pub(crate) fn read(reply: &LaunchInstancesOutput) -> Launch {
    let mut launch = Launch::default();
    launch.instances = reply.instances().iter().flat_map(|collection| collection.instance_ids()).cloned().collect();
    launch.failure = reply.errors().first().map(|error| {
        let parts = Vec::from_iter([error.error_code(), error.error_message()].into_iter().flatten());
        let message = if parts.is_empty() { "the launch failed".into() } else { parts.join(": ") };
        LaunchFailure { id: String::new(), age: std::time::Duration::ZERO, cause: cause_of(&message), message }
    });
    launch
}
