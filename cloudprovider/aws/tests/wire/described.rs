//! Files from the AWS command line are read as AWS is, or a note says what they lack.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tideline_aws::{DescribedAccount, Descriptions, read_descriptions};
use tideline_cloudprovider::CloudProvider;

use crate::fake::*;

fn read_groups(groups: &[Value]) -> DescribedAccount {
    let mut files = Descriptions::default();
    files.groups = groups;
    read_descriptions(files, discovery()).unwrap()
}

#[tokio::test]
async fn files_give_the_same_groups_as_the_account_that_they_describe() {
    let managed = web(json!({
        "Tags": managed_tags(), "AvailabilityZones": ["us-west-2a", "us-west-2b"],
        "AvailabilityZoneDistribution": {"CapacityDistributionStrategy": "balanced-only"},
        "SuspendedProcesses": [{"ProcessName": "Launch", "SuspensionReason": "Administrative suspension"}],
    }));
    let groups = [asg("classic", json!({"LaunchTemplate": null, "LaunchConfigurationName": "old"})), managed];
    let user_data = BASE64_STANDARD.encode("--max-pods=40");
    let disks = json!([{"DeviceName": "/dev/xvdb", "Ebs": {"VolumeSize": 70}}]);
    let configurations =
        [json!({"LaunchConfigurationName": "old", "InstanceType": "c5.large", "ImageId": "ami-1", "SpotPrice": "0.1"})];
    let nodegroups = [json!({
        "nodegroupName": "workers", "clusterName": "prod", "status": "UPDATING", "capacityType": "SPOT",
        "labels": {"team": "a"}, "taints": [{"key": "gpu", "effect": "NO_SCHEDULE"}],
        "tags": {"k8s.io/cluster-autoscaler/node-template/resources/example.com/slots": "4"},
    })];
    let templates = [json!({"LaunchTemplateId": "lt-web", "VersionNumber": 1, "LaunchTemplateData": {
        "InstanceType": "c5n.18xlarge", "ImageId": "ami-1", "UserData": user_data,
        "CpuOptions": {"CoreCount": 8, "ThreadsPerCore": 1}, "NetworkInterfaces": [{"InterfaceType": "efa"}],
    }})];
    let images = [json!({"ImageId": "ami-1", "Name": "bottlerocket-aws-k8s", "BlockDeviceMappings": disks})];
    let mut files = Descriptions::default();
    (files.groups, files.launch_templates, files.launch_configurations) = (&groups, &templates, &configurations);
    (files.images, files.nodegroups) = (&images, &nodegroups);
    let described = read_descriptions(files, discovery()).unwrap();

    // EC2 spells its fields differently on the wire.
    let data = json!({
        "instanceType": "c5n.18xlarge", "imageId": "ami-1", "userData": user_data,
        "cpuOptions": {"coreCount": 8, "threadsPerCore": 1}, "networkInterfaceSet": [{"interfaceType": "efa"}],
    });
    let disks = json!([{"deviceName": "/dev/xvdb", "ebs": {"volumeSize": 70}}]);
    let image = json!({"imageId": "ami-1", "name": "bottlerocket-aws-k8s", "blockDeviceMapping": disks});
    let aws = Aws::with(json!({}), data).await;
    aws.has_groups(groups.clone());
    aws.always("DescribeLaunchConfigurations", Reply::Ok(json!({"LaunchConfigurations": configurations})));
    aws.always(IMAGES, Reply::Ok(json!({"imagesSet": [image]})));
    aws.always(NODEGROUP, Reply::Ok(json!({"nodegroup": nodegroups[0]})));
    let provider = aws.provider();

    assert_eq!(described.groups, provider.groups().await.unwrap());
    assert_eq!(described.details["web"], provider.details("web"));
    let capacity = &described.groups[1].template.as_ref().unwrap().machines[0].capacity;
    assert_eq!(
        [capacity["cpu"], capacity["vpc.amazonaws.com/efa"], capacity["ephemeral-storage"] >> 30],
        [8000, 1, 70]
    );
    assert_eq!((Vec::from_iter(described.refreshing_groups), described.notes), (vec!["web".to_owned()], vec![]));
}

#[test]
fn instance_requirements_in_a_group_or_in_its_launch_template_give_types() {
    let wanted = json!({
        "VCpuCount": {"Min": 4, "Max": 4}, "MemoryMiB": {"Min": 16384, "Max": 16384},
        "MemoryGiBPerVCpu": {"Min": 4}, "TotalLocalStorageGB": {"Min": 100}, "AcceleratorCount": {"Max": 0},
    });
    let groups = [mixed(json!([{"InstanceRequirements": wanted}])), asg("plain", json!({}))];
    let data = json!({"InstanceRequirements": wanted});
    let templates = [json!({"LaunchTemplateId": "lt-plain", "VersionNumber": 1, "LaunchTemplateData": data})];
    let mut files = Descriptions::default();
    (files.groups, files.launch_templates) = (&groups, &templates);
    let described = read_descriptions(files, discovery()).unwrap();
    for template in described.groups.iter().map(|group| group.template.as_ref().unwrap()) {
        let types = type_names(template);
        assert!(types.contains(&"m5d.xlarge") && !types.contains(&"m5.xlarge"), "{types:?}");
        assert!(template.machines.iter().all(|it| (it.capacity["cpu"], it.capacity["memory"]) == (4000, 16 << 30)));
    }
    assert!(described.notes.iter().any(|note| note.contains("built-in table")), "{:?}", described.notes);
}

#[test]
fn each_kind_of_thing_that_the_files_lack_gets_one_note() {
    let described = read_groups(&[
        web(json!({"Tags": managed_tags()})),
        asg("warm", json!({"WarmPoolConfiguration": {"MinSize": 1}})),
        asg("classic", json!({"LaunchTemplate": null, "LaunchConfigurationName": "old"})),
        asg("theirs", json!({"Tags": [{"Key": "kubernetes.io/cluster/bank", "Value": "owned"}]})),
    ]);
    let expected = [
        "launch template lt-warm version $Latest and 1 more",
        "describe-launch-configurations",
        "describe-nodegroup",
        "warm pool of warm",
    ];
    assert_eq!(described.notes.len(), expected.len(), "{:#?}", described.notes);
    for (note, words) in described.notes.iter().zip(expected) {
        assert!(note.contains(words), "{note}");
    }
    assert!(described.groups[2].warnings[0].contains("describe-launch-configurations"));
    assert!(described.other_groups == ["theirs"] && described.details["theirs"].clusters.contains("bank"));
}

#[test]
fn groups_that_share_a_missing_launch_template_each_go_by_their_own_type_tag() {
    let tagged = |name| {
        let tags = tags(&[("NT/label/node.kubernetes.io/instance-type", name)]);
        asg(name, json!({"Tags": tags, "LaunchTemplate": {"LaunchTemplateId": "lt-shared"}}))
    };
    for group in read_groups(&[tagged("c5.large"), tagged("m5.large")]).groups {
        assert_eq!(type_names(&group.template.unwrap()), [group.name]);
    }
}
