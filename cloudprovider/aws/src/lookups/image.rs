//! What a machine image says about the nodes that boot from it.

use std::time::Duration;

use aws_sdk_ec2::types as ec2;
use tideline_cloudprovider::CloudError;
use tideline_machines::{Os, Volume};

use crate::api::Api;
use crate::cache::Question;
use crate::present;

/// The parts of an AMI's description that shape a node.
#[derive(Debug, Default)]
pub(crate) struct Image {
    pub architecture: Option<String>,
    pub virtualization: Option<String>,
    pub os: Option<Os>,
    pub root_device: Option<String>,
    pub volumes: Vec<Volume>,
}

/// Looks up an [`Image`] by its id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ImageId(pub String);

impl Question for ImageId {
    type Answer = Image;
    const BATCH: usize = 100;
    const IF_DENIED: Option<&str> = Some("an image's disk size, operating system and architecture are guessed");
    const COMMAND: Option<&str> = Some("aws ec2 describe-images");

    fn subject(&self) -> String {
        format!("image {}", self.0)
    }

    fn lifetime(&self) -> Duration {
        Duration::from_hours(24)
    }

    async fn fetch(api: &Api, batch: &[Self]) -> Result<Vec<(Self, Image)>, CloudError> {
        let images = api.images(batch.iter().map(|id| id.0.clone()).collect()).await?;
        Ok(images.iter().filter_map(|image| Some((Self(image.image_id.clone()?), Image::from(image)))).collect())
    }
}

impl From<&ec2::Image> for Image {
    fn from(image: &ec2::Image) -> Self {
        let volumes = image
            .block_device_mappings()
            .iter()
            .filter_map(|mapping| Some(Volume::new(mapping.device_name()?, mapping.ebs()?.volume_size())));
        let platform = image.platform().map(ec2::PlatformValues::as_str);
        Self {
            architecture: present(image.architecture().map(ec2::ArchitectureValues::as_str)).map(str::to_owned),
            virtualization: present(image.virtualization_type().map(ec2::VirtualizationType::as_str))
                .map(str::to_owned),
            os: platform.into_iter().chain(image.name()).find_map(Os::named_in),
            root_device: present(image.root_device_name()).map(str::to_owned),
            volumes: volumes.collect(),
        }
    }
}
