use tideline_cloudprovider::{GroupTemplate, Machine};
use tideline_machines::{InstanceType, predict};

use crate::lookups::{Image, LaunchSettings, ManagedGroup};

/// Everything besides the hardware that shapes a node. What is not known has its default, and says nothing.
pub(super) struct Setup<'a> {
    pub launch: &'a LaunchSettings,
    pub image: &'a Image,
    pub managed: Option<&'a ManagedGroup>,
    /// Its labels and declared resources.
    pub template: &'a GroupTemplate,
}

impl Setup<'_> {
    pub fn machine(&self, instance_type: String, hardware: &InstanceType) -> Machine {
        let Self { launch, image, managed, template } = *self;
        let setup = tideline_machines::Setup {
            os: image.os.or(managed.and_then(|managed| managed.os)).or(launch.bootstrap.os),
            vcpus: launch.vcpus,
            interfaces: launch.interfaces,
            efa_interfaces: launch.efa_interfaces,
            max_pods: launch.bootstrap.max_pods,
            capped_by_eks: managed.is_some_and(|managed| !managed.custom_image),
            eks_bootstrap: launch.bootstrap.is_eks,
            uses_instance_store: launch.bootstrap.uses_instance_store,
            volumes: &launch.volumes,
            managed_disk_gib: managed.and_then(|managed| managed.disk_gib),
            image_volumes: &image.volumes,
            root_device: image.root_device.as_deref(),
        };
        predict(instance_type, hardware, &setup, template)
    }
}
