//! Combines a group's launch settings, image and managed node group into the input of the node prediction.

use tideline_cloudprovider::{GroupTemplate, Machine};
use tideline_machines::{InstanceType, predict};

use crate::lookups::{Image, InstanceStore, LaunchSettings, ManagedGroup};

/// Everything besides the hardware that shapes a node. A part that could not be read has its default value.
pub(super) struct Setup<'a> {
    pub launch: &'a LaunchSettings,
    pub image: &'a Image,
    pub managed: Option<&'a ManagedGroup>,
    /// The template so far, for its labels, declared resources and revision.
    pub template: &'a GroupTemplate,
}

impl Setup<'_> {
    /// Predicts the node that an instance of this type becomes.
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
            uses_instance_store: launch.bootstrap.instance_store.is_some(),
            volumes: &launch.volumes,
            managed_disk_gib: managed.and_then(|managed| managed.disk_gib),
            image_volumes: &image.volumes,
            root_device: image.root_device.as_deref(),
        };
        predict(instance_type, &self.as_bootstrapped(*hardware), &setup, template)
    }

    /// Returns the hardware as the kubelet finds it once the user data has run.
    fn as_bootstrapped(&self, mut hardware: InstanceType) -> InstanceType {
        let bootstrap = &self.launch.bootstrap;
        if bootstrap.instance_store == Some(InstanceStore::Mirrored) {
            hardware.instance_store_gb /= 2;
        }
        if let Some(Ok(expression)) = &bootstrap.max_pods_expression
            && let Some(pods) = expression.evaluate(&hardware)
        {
            // nodeadm takes the result for the network's limit, both for the pod limit and for the memory that it
            // reserves. One interface of n addresses has a limit of n + 1.
            hardware.interfaces = 1;
            hardware.addresses_per_interface = (pods - 1).max(1);
        }
        hardware
    }
}
