//! The node that an instance is expected to become.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tideline_cloudprovider::{Machine, ResourceList};

use crate::fake::*;

const DISK: &str = "ephemeral-storage";

async fn machine(launch_data: Value) -> Machine {
    Aws::with(web(json!({})), launch_data).await.template().await.machines[0].clone()
}

fn booting(instance_type: &str, user_data: &str) -> Value {
    json!({"instanceType": instance_type, "userData": BASE64_STANDARD.encode(user_data)})
}

fn volumes(sizes: &[(&str, u32)]) -> Value {
    sizes.iter().map(|(device, gib)| json!({"deviceName": device, "ebs": {"volumeSize": gib}})).collect()
}

fn resources(millicores: i64, mib: i64, pods: i64, gib: i64) -> ResourceList {
    [("cpu", millicores), ("memory", mib << 20), ("pods", pods), (DISK, gib << 30)].map(|(k, v)| (k.into(), v)).into()
}

#[tokio::test]
async fn the_system_takes_its_share_of_an_m5_large() {
    let found =
        machine(json!({"instanceType": "m5.large", "blockDeviceMappingSet": volumes(&[("/dev/xvda", 20)])})).await;
    assert_eq!(found.capacity, resources(2000, 8192, 29, 20));
    assert_eq!(found.allocatable, resources(1930, 6903, 29, 17));
    assert_eq!(found.allocatable_ceiling, resources(1930, 7805, 110, 20));
    assert_eq!(found.volume_limits["ebs.csi.aws.com"], 25);
    let labels = Vec::from_iter(found.labels.iter().map(|(key, value)| format!("{key}={value}")));
    let expected = [
        "beta.kubernetes.io/arch=amd64",
        "beta.kubernetes.io/instance-type=m5.large",
        "beta.kubernetes.io/os=linux",
        "kubernetes.io/arch=amd64",
        "kubernetes.io/os=linux",
        "node.kubernetes.io/instance-type=m5.large",
    ];
    assert_eq!(labels, expected);
}

#[tokio::test]
async fn every_built_in_type_has_allocatable_within_its_ceiling_and_its_capacity() {
    let rows = include_str!("../../../machines/data/instance-types.txt").lines().filter(|row| !row.starts_with('#'));
    let overrides: Vec<_> = rows.map(|row| json!({"InstanceType": row.split(' ').next()})).collect();
    let template = Aws::with(mixed(json!(overrides)), json!({})).await.template().await;
    assert_eq!(template.machines.len(), overrides.len());
    for machine in &template.machines {
        for (name, amount) in &machine.allocatable {
            let most = machine.allocatable_ceiling[name].min(machine.capacity[name]);
            assert!((0..=most).contains(amount), "{name} of {machine:?}");
        }
    }
}

#[tokio::test]
async fn declared_resources_replace_every_prediction() {
    let stated = [
        ("NT/resources/cpu", "1500m"),
        ("NT/resources/memory", "7Gi"),
        ("NT/resources/pods", "20"),
        ("NT/resources/ephemeral-storage", "5Gi"),
    ];
    let template = Aws::with(web(json!({"Tags": tags(&stated)})), of_type("m5.large")).await.template().await;
    let found = &template.machines[0];
    for list in [&found.capacity, &found.allocatable, &found.allocatable_ceiling, &template.declared_resources] {
        assert_eq!(*list, resources(1500, 7168, 20, 5));
    }
}

#[tokio::test]
async fn the_pod_limit_follows_the_network_the_bootstrap_and_the_caps_of_eks() {
    for (launch_data, pods, ceiling) in [
        (of_type("m5.4xlarge"), 110, 234),
        (booting("m5.4xlarge", "/etc/eks/bootstrap.sh prod"), 234, 234),
        (booting("m5.large", "maxPods: 150"), 150, 150),
        (booting("p5.48xlarge", "apiVersion: node.eks.aws/v1alpha1"), 100, 110),
        (booting("m5.large", "<powershell>"), 9, 110),
    ] {
        let found = machine(launch_data).await;
        assert_eq!((found.allocatable["pods"], found.allocatable_ceiling["pods"]), (pods, ceiling), "{found:?}");
    }
    for (name, ami_type, pods) in
        [("m5.4xlarge", "AL2_x86_64", 110), ("m5.24xlarge", "AL2_x86_64", 250), ("m5.24xlarge", "CUSTOM", 737)]
    {
        let aws = Aws::with(web(json!({"Tags": managed_tags()})), booting(name, "/etc/eks/bootstrap.sh prod")).await;
        aws.always(NODEGROUP, Reply::Ok(json!({"nodegroup": {"amiType": ami_type}})));
        assert_eq!(aws.template().await.machines[0].allocatable["pods"], pods, "{name} {ami_type}");
    }
}

#[tokio::test]
async fn the_disk_is_the_volume_that_the_kubelet_uses() {
    let own = volumes(&[("/dev/sda1", 8), ("/dev/xvdb", 12)]);
    for (image_name, launch_volumes, gib, ceiling) in [
        ("ubuntu", volumes(&[]), 8, 8),
        ("ubuntu", volumes(&[("/dev/xvda", 500), ("/dev/sda1", 40)]), 40, 500),
        ("bottlerocket-aws-k8s", volumes(&[("/dev/sda1", 4)]), 12, 12),
        ("bottlerocket-aws-k8s", volumes(&[("/dev/xvdb", 90)]), 90, 90),
    ] {
        let data = json!({"instanceType": "m5.large", "imageId": "ami-1", "blockDeviceMappingSet": launch_volumes});
        let aws = Aws::with(web(json!({})), data).await;
        let image =
            json!({"imageId": "ami-1", "name": image_name, "rootDeviceName": "/dev/sda1", "blockDeviceMapping": own});
        aws.always(IMAGES, Reply::Ok(json!({"imagesSet": [image]})));
        let found = &aws.template().await.machines[0];
        assert_eq!(
            (found.capacity[DISK] >> 30, found.allocatable_ceiling[DISK] >> 30),
            (gib, ceiling),
            "{launch_volumes}"
        );
    }
    let unknown = machine(of_type("m5d.large")).await;
    assert_eq!((unknown.allocatable[DISK], unknown.allocatable_ceiling[DISK]), (17 << 30, 16 << 40));
    assert_eq!(machine(booting("m5d.large", "strategy: RAID0")).await.capacity[DISK], 75_000_000_000);
    for (strategy, gb) in [("\"RAID0\"", 3600), ("RAID10", 1800)] {
        let found = machine(booting("m5d.24xlarge", &format!("strategy: {strategy}"))).await;
        assert_eq!(found.capacity[DISK], gb * 1_000_000_000, "{strategy}");
    }
}

#[tokio::test]
async fn nodeadms_expression_sets_the_reserved_memory_and_any_pod_limit_that_is_not_stated() {
    let config =
        |kubelet: &str| booting("m5.large", &format!("apiVersion: node.eks.aws/v1alpha1\nkubelet:\n{kubelet}"));
    let expression = "  maxPodsExpression: \"((default_enis - 1) * (ips_per_eni - 1)) + 2\"\n";
    let (usual, fewer) = (machine(config("")).await.allocatable, machine(config(expression)).await.allocatable);
    assert_eq!((usual["pods"], fewer["pods"], (fewer["memory"] - usual["memory"]) >> 20), (29, 20, 9 * 11));
    assert_eq!(machine(config(&format!("{expression}  config:\n    maxPods: 12"))).await.allocatable["pods"], 12);

    let unread = Aws::with(web(json!({})), config("  maxPodsExpression: math.least(max_pods, 20)")).await.group().await;
    assert!(matches!(&unread.warnings[..], [only] if only.contains("maxPodsExpression")), "{:?}", unread.warnings);
}

#[tokio::test]
async fn cores_that_are_turned_off_are_not_counted() {
    let found =
        machine(json!({"instanceType": "m5.4xlarge", "cpuOptions": {"coreCount": 8, "threadsPerCore": 1}})).await;
    assert_eq!((found.capacity["cpu"], found.allocatable["cpu"]), (8000, 7910));
}

#[tokio::test]
async fn only_a_shared_attachment_limit_loses_a_place_to_the_network() {
    for (name, limit) in [("m5.large", 24), ("m7i.large", 30), ("m4.large", 37)] {
        let disks = volumes(&[("/dev/xvda", 20), ("/dev/xvdb", 20)]);
        let found = machine(json!({"instanceType": name, "blockDeviceMappingSet": disks})).await;
        assert_eq!(found.volume_limits["ebs.csi.aws.com"], limit, "{name}");
    }
}

#[tokio::test]
async fn a_type_that_ec2_describes_has_each_device_under_the_name_of_its_maker() {
    let aws = Aws::with(web(json!({})), of_type("z9.new")).await;
    let gpus =
        json!([{"manufacturer": "AMD", "count": 2}, {"manufacturer": "NVIDIA", "count": 0, "logicalGpuCount": 1}]);
    let described = json!({
        "instanceType": "z9.new", "vCpuInfo": {"defaultVCpus": 4}, "memoryInfo": {"sizeInMiB": 16384},
        "processorInfo": {"supportedArchitectures": ["arm64"]}, "gpuInfo": {"gpus": gpus},
        "neuronInfo": {"neuronDevices": [{"count": 3, "coreInfo": {"count": 2}}]},
        "ebsInfo": {"maximumEbsAttachments": 64, "attachmentLimitType": "dedicated"},
        "networkInfo": {
            "maximumNetworkInterfaces": 8, "ipv4AddressesPerInterface": 10, "defaultNetworkCardIndex": 0,
            "networkCards": [
                {"networkCardIndex": 1, "maximumNetworkInterfaces": 6},
                {"networkCardIndex": 0, "maximumNetworkInterfaces": 2},
            ],
        },
    });
    aws.always(TYPES, Reply::Ok(json!({"instanceTypeSet": [described]})));
    let found = &aws.template().await.machines[0];
    let mut expected = resources(3920, 15096 - 255 - 11 * 20 - 100, 20, 17);
    let devices =
        [("amd.com/gpu", 2), ("nvidia.com/gpu", 1), ("aws.amazon.com/neuron", 3), ("aws.amazon.com/neuroncore", 6)];
    expected.extend(devices.map(|(name, count)| (name.into(), count)));
    assert_eq!((&found.allocatable, found.volume_limits["ebs.csi.aws.com"]), (&expected, 63));
}
