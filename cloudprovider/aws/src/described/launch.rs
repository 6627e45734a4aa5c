//! Launch template versions, launch configurations and images, as the AWS command line prints them.

use aws_sdk_autoscaling::types as autoscaling;
use aws_sdk_ec2::types as ec2;
use serde::Deserialize;

use super::requirements::Requirements;
use super::{each, variant};
use crate::lookups::{self, ConfigurationName, ImageId, LaunchSettings, Lookups, TemplateRef};

/// One item of `aws ec2 describe-launch-template-versions`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Version {
    launch_template_id: Option<String>,
    launch_template_name: Option<String>,
    pub version_number: i64,
    default_version: Option<bool>,
    launch_template_data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    instance_type: Option<String>,
    instance_requirements: Option<Requirements>,
    image_id: Option<String>,
    user_data: Option<String>,
    block_device_mappings: Option<Vec<Mapping>>,
    cpu_options: Option<CpuOptions>,
    network_interfaces: Option<Vec<Interface>>,
    #[serde(default)]
    instance_market_options: serde_json::Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mapping {
    device_name: String,
    ebs: Option<Disk>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Disk {
    volume_size: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CpuOptions {
    core_count: Option<i32>,
    threads_per_core: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Interface {
    interface_type: Option<String>,
}

/// Converts block device mappings to one of the SDK's three pairs of types for them.
macro_rules! mappings {
    ($mappings:expr, $mapping:ty, $disk:ty) => {
        each($mappings, |mapping: Mapping| {
            let disk = mapping.ebs.map(|disk| <$disk>::builder().set_volume_size(disk.volume_size).build());
            <$mapping>::builder().device_name(mapping.device_name).set_ebs(disk).build()
        })
    };
}

impl Version {
    /// Stores this version under every name by which a group can refer to it. Call it in rising order of versions, so
    /// that the highest ends up as `$Latest`.
    pub fn seed(self, lookups: &Lookups) {
        let settings = LaunchSettings { version: Some(self.version_number), ..self.launch_template_data.settings() };
        let settings = std::sync::Arc::new(settings);
        let mut versions = vec![self.version_number.to_string(), "$Latest".to_owned()];
        if self.default_version == Some(true) {
            versions.push("$Default".to_owned());
        }
        for version in versions {
            for (name, is_id) in [(&self.launch_template_id, true), (&self.launch_template_name, false)] {
                let id_or_name = name.clone().unwrap_or_default();
                lookups.templates.seed(TemplateRef { id_or_name, is_id, version: version.clone() }, settings.clone());
            }
        }
    }
}

impl Data {
    fn settings(self) -> LaunchSettings {
        let cpu_options = self.cpu_options.map(|cpu| {
            let options = ec2::LaunchTemplateCpuOptions::builder().set_core_count(cpu.core_count);
            options.set_threads_per_core(cpu.threads_per_core).build()
        });
        let interfaces = each(self.network_interfaces, |interface| {
            let specification = ec2::LaunchTemplateInstanceNetworkInterfaceSpecification::builder();
            specification.set_interface_type(interface.interface_type).build()
        });
        let disks = mappings!(
            self.block_device_mappings,
            ec2::LaunchTemplateBlockDeviceMapping,
            ec2::LaunchTemplateEbsBlockDevice
        );
        let data = ec2::ResponseLaunchTemplateData::builder()
            .set_instance_type(self.instance_type.map(variant))
            .set_image_id(self.image_id)
            .set_user_data(self.user_data)
            .set_block_device_mappings(disks)
            .set_cpu_options(cpu_options)
            .set_network_interfaces(interfaces)
            .build();
        LaunchSettings {
            requirements: self.instance_requirements.map(|wanted| lookups::Requirements::from(&wanted.into_sdk())),
            spot: self.instance_market_options["MarketType"] == "spot",
            ..LaunchSettings::from(&data)
        }
    }
}

/// One item of `aws autoscaling describe-launch-configurations`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Configuration {
    launch_configuration_name: String,
    instance_type: Option<String>,
    image_id: Option<String>,
    user_data: Option<String>,
    block_device_mappings: Option<Vec<Mapping>>,
    spot_price: Option<super::Text>,
}

impl Configuration {
    pub fn seed(self, lookups: &Lookups) {
        let disks = mappings!(self.block_device_mappings, autoscaling::BlockDeviceMapping, autoscaling::Ebs);
        let configuration = autoscaling::LaunchConfiguration::builder()
            .set_instance_type(self.instance_type)
            .set_image_id(self.image_id)
            .set_user_data(self.user_data)
            .set_block_device_mappings(disks)
            .set_spot_price(self.spot_price.map(|price| price.0))
            .build();
        lookups
            .configurations
            .seed(ConfigurationName(self.launch_configuration_name), LaunchSettings::from(&configuration));
    }
}

/// One item of `aws ec2 describe-images`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Image {
    image_id: String,
    name: Option<String>,
    architecture: Option<String>,
    platform: Option<String>,
    root_device_name: Option<String>,
    block_device_mappings: Option<Vec<Mapping>>,
}

impl Image {
    pub fn seed(self, lookups: &Lookups) {
        let image = ec2::Image::builder()
            .set_name(self.name)
            .set_architecture(self.architecture.map(variant))
            .set_platform(self.platform.map(variant))
            .set_root_device_name(self.root_device_name)
            .set_block_device_mappings(mappings!(
                self.block_device_mappings,
                ec2::BlockDeviceMapping,
                ec2::EbsBlockDevice
            ))
            .build();
        lookups.images.seed(ImageId(self.image_id), lookups::Image::from(&image));
    }
}
