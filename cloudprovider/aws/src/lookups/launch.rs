//! Launch templates and launch configurations, reduced to what shapes a node.

use std::time::Duration;

use aws_sdk_autoscaling::types::{LaunchConfiguration, LaunchTemplateSpecification};
use aws_sdk_ec2::types::{LaunchTemplateVersion, ResponseLaunchTemplateData};
use tideline_cloudprovider::CloudError;
use tideline_machines::Volume;

use super::Requirements;
use super::user_data::Bootstrap;
use crate::api::{Api, incomplete_reply, is_temporary};
use crate::cache::Question;
use crate::{count, present};

const IMAGE_ALIAS: &str = "resolve:ssm:";
const WITHOUT_LAUNCH_SETTINGS: &str = "instance types come from overrides or running instances, and disks are guessed";

/// What a launch template version or a launch configuration says about new nodes. The default stands for settings that
/// could not be read.
#[derive(Debug, Default)]
pub(crate) struct LaunchSettings {
    /// The launch template's version number, which tells what `$Default` or `$Latest` stands for.
    pub version: Option<i64>,
    pub instance_type: Option<String>,
    pub requirements: Option<Requirements>,
    pub image: Option<String>,
    pub volumes: Vec<Volume>,
    /// The number of vCPUs, if cores or threads are turned off.
    pub vcpus: Option<u32>,
    pub interfaces: u32,
    pub efa_interfaces: u32,
    pub bootstrap: Bootstrap,
    pub spot: bool,
    /// Why the image behind an SSM parameter is not known.
    pub image_warning: Option<String>,
}

/// Looks up one version of a launch template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TemplateRef {
    pub id_or_name: String,
    pub is_id: bool,
    /// A number, `$Default` or `$Latest`.
    pub version: String,
}

impl TemplateRef {
    pub fn new(specification: &LaunchTemplateSpecification) -> Option<Self> {
        let id = present(specification.launch_template_id());
        Some(Self {
            id_or_name: id.or(present(specification.launch_template_name()))?.to_owned(),
            is_id: id.is_some(),
            version: present(specification.version()).unwrap_or("$Default").to_owned(),
        })
    }

    /// Whether the version is a number, rather than `$Default` or `$Latest`.
    pub fn is_pinned(&self) -> bool {
        !self.version.starts_with('$')
    }

    async fn describe(&self, api: &Api, resolve_alias: bool) -> Result<Option<LaunchTemplateVersion>, CloudError> {
        let (id, name) = if self.is_id { (Some(&*self.id_or_name), None) } else { (None, Some(&*self.id_or_name)) };
        api.launch_template_version(id, name, &self.version, resolve_alias).await
    }

    async fn settings(&self, api: &Api) -> Result<Option<LaunchSettings>, CloudError> {
        let Some(mut version) = self.describe(api, false).await? else { return Ok(None) };
        let image = version.launch_template_data().and_then(ResponseLaunchTemplateData::image_id);
        let mut image_warning = None;
        // The parameter is resolved in a second call, so that a denial loses only the image and not the other settings.
        if image.is_some_and(|image| image.starts_with(IMAGE_ALIAS)) {
            match self.describe(api, true).await {
                Ok(resolved) => version = resolved.unwrap_or(version),
                Err(error) if is_temporary(error.kind) => return Err(error),
                Err(error) => {
                    // The first call was allowed, so the advice to grant it would mislead.
                    let cause = error.message.split("; grant ").next().unwrap_or_default();
                    image_warning = Some(format!(
                        "the image of {} is an SSM parameter that cannot be read, so its disk size, operating system \
                         and architecture are guessed: {cause}; grant ssm:GetParameters for that parameter",
                        self.subject(),
                    ));
                }
            }
        }
        let lacking = |field| incomplete_reply("ec2:DescribeLaunchTemplateVersions", field);
        let data = version.launch_template_data().ok_or_else(|| lacking("launchTemplateData"))?;
        let number = version.version_number().ok_or_else(|| lacking("versionNumber"))?;
        Ok(Some(LaunchSettings { version: Some(number), image_warning, ..data.into() }))
    }
}

impl Question for TemplateRef {
    type Answer = LaunchSettings;
    const IF_DENIED: Option<&str> = Some(WITHOUT_LAUNCH_SETTINGS);
    const COMMAND: Option<&str> = Some("aws ec2 describe-launch-template-versions");

    fn subject(&self) -> String {
        format!("launch template {} version {}", self.id_or_name, self.version)
    }

    /// A numbered version never changes, though the parameter that names its image may.
    fn lifetime(&self) -> Duration {
        if self.is_pinned() { Duration::from_hours(1) } else { Duration::from_mins(5) }
    }

    async fn fetch(api: &Api, batch: &[Self]) -> Result<Vec<(Self, LaunchSettings)>, CloudError> {
        let mut answers = Vec::new();
        for template in batch {
            answers.extend(template.settings(api).await?.map(|settings| (template.clone(), settings)));
        }
        Ok(answers)
    }
}

/// Looks up a launch configuration by its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConfigurationName(pub String);

impl Question for ConfigurationName {
    type Answer = LaunchSettings;
    const BATCH: usize = 50;
    const IF_DENIED: Option<&str> = Some(WITHOUT_LAUNCH_SETTINGS);
    const COMMAND: Option<&str> = Some("aws autoscaling describe-launch-configurations");

    fn subject(&self) -> String {
        format!("launch configuration {}", self.0)
    }

    fn lifetime(&self) -> Duration {
        Duration::from_mins(20)
    }

    async fn fetch(api: &Api, batch: &[Self]) -> Result<Vec<(Self, LaunchSettings)>, CloudError> {
        let found = api.launch_configurations(batch.iter().map(|name| name.0.clone()).collect()).await?;
        let answers = found.iter().filter_map(|configuration| {
            Some((Self(configuration.launch_configuration_name.clone()?), configuration.into()))
        });
        Ok(answers.collect())
    }
}

impl From<&ResponseLaunchTemplateData> for LaunchSettings {
    fn from(data: &ResponseLaunchTemplateData) -> Self {
        let volumes = data
            .block_device_mappings()
            .iter()
            .filter_map(|mapping| Some(Volume::new(mapping.device_name()?, mapping.ebs()?.volume_size())));
        let vcpus = data.cpu_options().map(|cpu| count(cpu.core_count()).saturating_mul(count(cpu.threads_per_core())));
        let interfaces = data.network_interfaces();
        let efa = interfaces
            .iter()
            .filter(|interface| interface.interface_type().is_some_and(|kind| kind.starts_with("efa")));
        let market_type = data.instance_market_options().and_then(|options| options.market_type());
        Self {
            version: None,
            instance_type: present(data.instance_type().map(|name| name.as_str())).map(str::to_owned),
            requirements: data.instance_requirements().map(Requirements::from),
            image: present(data.image_id()).filter(|image| !image.starts_with(IMAGE_ALIAS)).map(str::to_owned),
            volumes: volumes.collect(),
            vcpus: vcpus.filter(|vcpus| *vcpus > 0),
            interfaces: interfaces.len() as u32,
            efa_interfaces: efa.count() as u32,
            bootstrap: Bootstrap::read(data.user_data()),
            spot: market_type.is_some_and(|market_type| market_type.as_str() == "spot"),
            image_warning: None,
        }
    }
}

impl From<&LaunchConfiguration> for LaunchSettings {
    fn from(configuration: &LaunchConfiguration) -> Self {
        let mappings = configuration.block_device_mappings().iter();
        Self {
            instance_type: present(configuration.instance_type()).map(str::to_owned),
            image: present(configuration.image_id()).map(str::to_owned),
            volumes: mappings
                .filter_map(|mapping| Some(Volume::new(mapping.device_name()?, mapping.ebs()?.volume_size())))
                .collect(),
            bootstrap: Bootstrap::read(configuration.user_data()),
            spot: present(configuration.spot_price()).is_some(),
            ..Self::default()
        }
    }
}
