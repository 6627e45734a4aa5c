//! The EC2 calls. All are optional: without them, less is known about a node.

use std::collections::BTreeMap;

use aws_sdk_ec2::operation::describe_instance_types::builders::DescribeInstanceTypesFluentBuilder;
use aws_sdk_ec2::types::{
    Filter, Image, InstanceLifecycleType, InstanceRequirementsRequest, InstanceTypeInfo, LaunchTemplateVersion,
};
use tideline_cloudprovider::{CapacityType, CloudError};

use super::{Api, Failure};

/// EC2 takes at most this many values in the filters of one call.
const FILTER_VALUES_PER_CALL: usize = 200;

impl Api {
    /// Describes one version of a launch template, given the template's id or its name but not both. With
    /// `resolve_alias`, EC2 replaces an SSM parameter by the image id that it holds.
    pub async fn launch_template_version(
        &self,
        id: Option<&str>,
        name: Option<&str>,
        version: &str,
        resolve_alias: bool,
    ) -> Result<Option<LaunchTemplateVersion>, CloudError> {
        let request = self
            .ec2
            .describe_launch_template_versions()
            .set_launch_template_id(id.map(str::to_owned))
            .set_launch_template_name(name.map(str::to_owned))
            .versions(version)
            .set_resolve_alias(resolve_alias.then_some(true));
        let reply = self.send_with_retries("ec2:DescribeLaunchTemplateVersions", || request.clone().send()).await?;
        Ok(reply.launch_template_versions.unwrap_or_default().into_iter().next())
    }

    /// Describes the images. It uses a filter, which skips an image that is gone, where a list of ids would be
    /// rejected.
    pub async fn images(&self, ids: Vec<String>) -> Result<Vec<Image>, CloudError> {
        let request = self.ec2.describe_images().filters(filter("image-id", ids)).include_deprecated(true);
        let images = self.list(
            "ec2:DescribeImages",
            |token| request.clone().set_next_token(token).send(),
            |page| (page.images.unwrap_or_default(), page.next_token),
        );
        Ok(images.await?)
    }

    /// Tells the Spot instances from the others. Instances that are gone are left out.
    pub async fn capacity_types(&self, ids: &[String]) -> Result<BTreeMap<String, CapacityType>, CloudError> {
        let mut capacity_types = BTreeMap::new();
        for batch in ids.chunks(FILTER_VALUES_PER_CALL) {
            let request = self.ec2.describe_instances().filters(filter("instance-id", batch.to_vec()));
            let reservations = self.list(
                "ec2:DescribeInstances",
                |token| request.clone().set_next_token(token).send(),
                |page| (page.reservations.unwrap_or_default(), page.next_token),
            );
            for instance in reservations.await?.into_iter().flat_map(|found| found.instances.unwrap_or_default()) {
                let is_spot = instance.instance_lifecycle == Some(InstanceLifecycleType::Spot);
                let capacity_type = if is_spot { CapacityType::Spot } else { CapacityType::OnDemand };
                capacity_types.extend(instance.instance_id.map(|id| (id, capacity_type)));
            }
        }
        Ok(capacity_types)
    }

    /// Describes the named instance types. Names that the region does not know are left out.
    pub async fn instance_types(&self, names: Vec<String>) -> Result<Vec<InstanceTypeInfo>, CloudError> {
        let request = self.ec2.describe_instance_types();
        let by_name = request.clone().set_instance_types(Some(names.iter().map(|name| name.as_str().into()).collect()));
        match self.list_instance_types(by_name).await {
            // A filter ignores unknown names, but can take many pages, so it is only the fallback.
            Err(failure) if failure.code().is_some_and(|code| code.starts_with("InvalidInstanceType")) => {
                Ok(self.list_instance_types(request.filters(filter("instance-type", names))).await?)
            }
            outcome => Ok(outcome?),
        }
    }

    async fn list_instance_types(
        &self,
        request: DescribeInstanceTypesFluentBuilder,
    ) -> Result<Vec<InstanceTypeInfo>, Failure> {
        let types = self.list(
            "ec2:DescribeInstanceTypes",
            |token| request.clone().set_next_token(token).send(),
            |page| (page.instance_types.unwrap_or_default(), page.next_token),
        );
        types.await
    }

    /// Returns the region's score for one Spot instance of any of these types. AWS limits how many different questions
    /// an account may ask in a day, so the capacity is always the same.
    pub async fn spot_placement_score(&self, types: Vec<String>) -> Result<Option<i32>, CloudError> {
        let request = self.ec2.get_spot_placement_scores().set_instance_types(Some(types));
        let request = request.target_capacity(1).region_names(&self.region);
        let reply = self.send_with_retries("ec2:GetSpotPlacementScores", || request.clone().send()).await?;
        Ok(reply
            .spot_placement_scores()
            .iter()
            .find(|score| score.region() == Some(&self.region))
            .and_then(|it| it.score))
    }

    /// Lists the names of the instance types that meet the requirements.
    pub async fn types_meeting(
        &self,
        requirements: &InstanceRequirementsRequest,
        architecture: &str,
        virtualization: &str,
    ) -> Result<Vec<String>, CloudError> {
        let request = self
            .ec2
            .get_instance_types_from_instance_requirements()
            .instance_requirements(requirements.clone())
            .architecture_types(architecture.into())
            .virtualization_types(virtualization.into());
        let names = self.list(
            "ec2:GetInstanceTypesFromInstanceRequirements",
            |token| request.clone().set_next_token(token).send(),
            |page| {
                let names = page.instance_types.into_iter().flatten().filter_map(|found| found.instance_type);
                (names.collect(), page.next_token)
            },
        );
        Ok(names.await?)
    }
}

fn filter(name: &str, values: Vec<String>) -> Filter {
    Filter::builder().name(name).set_values(Some(values)).build()
}
