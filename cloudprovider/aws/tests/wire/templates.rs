//! From each way of describing a group to its instance types, labels, taints and revision.

use serde_json::{Value, json};
use tideline_aws::AwsConfig;
use tideline_cloudprovider::{Taint, TaintEffect};

use crate::fake::*;

#[tokio::test]
async fn a_launch_template_is_asked_for_by_id_or_else_by_name_and_defaults_to_its_default_version() {
    let aws = Aws::with(web(json!({})), of_type("m5.large")).await;
    assert_eq!(type_names(&*aws.template().await), ["m5.large"]);
    aws.has_groups([web(json!({"LaunchTemplate": {"LaunchTemplateName": "named"}}))]);
    aws.template().await;
    let requests = aws.requests(TEMPLATES);
    assert_eq!(listed(&requests[0], "LaunchTemplate"), ["lt-web", "$Latest"]);
    assert_eq!(listed(&requests[1], "LaunchTemplateName"), ["named"]);
    assert_eq!(listed(&requests[1], "LaunchTemplateVersion"), ["$Default"]);
}

#[tokio::test]
async fn a_launch_configuration_gives_its_type_and_disk() {
    let aws = Aws::start().await;
    aws.has_groups([web(json!({"LaunchTemplate": null, "LaunchConfigurationName": "old"}))]);
    let disks = json!([{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 50}}]);
    let found = json!([{"LaunchConfigurationName": "old", "InstanceType": "c5.large", "BlockDeviceMappings": disks}]);
    aws.always("DescribeLaunchConfigurations", Reply::Ok(json!({"LaunchConfigurations": found})));
    let template = aws.template().await;
    assert_eq!(
        (type_names(&template), template.machines[0].capacity["ephemeral-storage"]),
        (vec!["c5.large"], 50 << 30)
    );
}

#[tokio::test]
async fn every_override_is_a_machine_with_its_own_launch_template() {
    let aws = Aws::start().await;
    let own = json!({"LaunchTemplateId": "lt-arm", "Version": "3"});
    aws.has_groups([mixed(
        json!([{"InstanceType": "m5.xlarge"}, {"InstanceType": "m6g.large", "LaunchTemplateSpecification": own}]),
    )]);
    aws.on(TEMPLATES, |query| {
        let gib = if query["LaunchTemplateId"] == "lt-arm" { 30 } else { 60 };
        let disks = json!([{"deviceName": "/dev/xvda", "ebs": {"volumeSize": gib}}]);
        template_version(3, json!({"instanceType": "t3.nano", "blockDeviceMappingSet": disks}))
    });
    let template = aws.template().await;
    let shapes = template.machines.iter().map(|machine| {
        (&*machine.labels["kubernetes.io/arch"], machine.capacity["cpu"], machine.capacity["ephemeral-storage"] >> 30)
    });
    assert_eq!(Vec::from_iter(shapes), [("amd64", 4000, 60), ("arm64", 2000, 30)]);
}

#[tokio::test]
async fn every_requirement_that_ec2_supports_is_forwarded_and_every_match_is_a_machine_smallest_first() {
    let range = json!({"Min": 1, "Max": 2});
    let requirements = json!({
        "VCpuCount": {"Min": 2}, "MemoryMiB": {"Min": 8192}, "MemoryGiBPerVCpu": {"Min": 1.5},
        "NetworkInterfaceCount": range, "NetworkBandwidthGbps": range, "TotalLocalStorageGB": range,
        "BaselineEbsBandwidthMbps": range, "AcceleratorTotalMemoryMiB": range, "AcceleratorCount": range,
        "CpuManufacturers": ["amazon-web-services"], "InstanceGenerations": ["current"], "LocalStorageTypes": ["ssd"],
        "AllowedInstanceTypes": ["m6g.*"], "ExcludedInstanceTypes": ["t*"], "AcceleratorTypes": ["gpu"],
        "AcceleratorManufacturers": ["nvidia"], "AcceleratorNames": ["t4"], "BareMetal": "excluded",
        "BurstablePerformance": "included", "LocalStorage": "required", "RequireHibernateSupport": true,
        "SpotMaxPricePercentageOverLowestPrice": 10, "MaxSpotPriceAsPercentageOfOptimalOnDemandPrice": 20,
        "OnDemandMaxPricePercentageOverLowestPrice": 999,
        "BaselinePerformanceFactors": {"Cpu": {"Reference": {"item": {"InstanceFamily": "c6g"}}}},
    });
    let aws = Aws::with(mixed(json!([{"InstanceRequirements": requirements}])), json!({"imageId": "ami-1"})).await;
    aws.always(IMAGES, Reply::Ok(json!({"imagesSet": [{"imageId": "ami-1", "architecture": "arm64"}]})));
    aws.in_turn(MATCHING, [matching(&["m6g.2xlarge", "z9.elsewhere"], Some("2")), matching(&["m6g.large"], None)]);
    let group = aws.group().await;
    let template = group.template.unwrap();
    assert_eq!((type_names(&template), group.warnings), (vec!["m6g.large", "m6g.2xlarge"], vec![]));
    assert_eq!(template.machines[0].capacity["memory"], 8 << 30);

    let sent = &aws.requests(MATCHING)[0];
    for field in requirements.as_object().unwrap().keys() {
        let singular = field.trim_end_matches('s');
        let is_sent = !listed(sent, &format!("InstanceRequirements.{singular}")).is_empty();
        assert_eq!(is_sent, !field.ends_with("OverLowestPrice"), "{field}: {sent:?}");
    }
    assert_eq!(sent["InstanceRequirements.MemoryMiB.Min"], "8192");
    assert_eq!(sent["InstanceRequirements.AllowedInstanceType.1"], "m6g.*");
    assert_eq!((&*sent["ArchitectureType.1"], &*sent["VirtualizationType.1"]), ("arm64", "hvm"));
}

#[tokio::test]
async fn requirements_for_any_gpu_in_a_template_without_an_image_give_machines_and_a_warning() {
    let requirements = json!({"vCpuCount": {"min": 4}, "memoryMiB": {"min": 0}, "acceleratorTypeSet": ["gpu"]});
    let aws = Aws::with(web(json!({})), json!({"instanceRequirements": requirements})).await;
    aws.always(MATCHING, matching(&["g4dn.xlarge"], None));
    let group = aws.group().await;
    assert_eq!(group.template.unwrap().machines[0].allocatable["nvidia.com/gpu"], 1);
    assert!(matches!(&group.warnings[..], [only] if only.contains("matched for x86_64")), "{:?}", group.warnings);
}

#[tokio::test]
async fn an_image_alias_is_resolved_and_failing_that_only_the_image_is_lost() {
    let aws = Aws::with(web(json!({})), json!({})).await;
    let version = |image| template_version(1, json!({"instanceType": "m5.large", "imageId": image}));
    aws.always(IMAGES, Reply::Ok(json!({"imagesSet": [{"imageId": "ami-1", "platform": "windows"}]})));
    for (resolved, os) in [(version("ami-1"), "windows"), (Reply::Error(400, "SsmAccessDenied", ""), "linux")] {
        aws.on(TEMPLATES, move |query| match query.get("ResolveAlias") {
            Some(flag) if flag == "true" => resolved.clone(),
            _ => version("resolve:ssm:/images/latest"),
        });
        let group = aws.group().await;
        assert_eq!(group.template.unwrap().machines[0].labels["kubernetes.io/os"], os);
        let warned =
            group.warnings.iter().any(|warning| warning.ends_with("grant ssm:GetParameters for that parameter"));
        assert_eq!(warned, os == "linux", "{:?}", group.warnings);
    }
}

#[tokio::test]
async fn a_managed_group_wins_over_tags_keeps_valueless_taints_and_invents_no_labels() {
    let mut group_tags = managed_tags();
    let stated =
        tags(&[("NT/label/team", "tag"), ("NT/taint/gpu", "tag:NoSchedule"), ("NT/resources/example.com/slots", "1")]);
    group_tags.as_array_mut().unwrap().extend(stated.as_array().unwrap().clone());
    let aws = Aws::with(web(json!({"Tags": group_tags})), of_type("m5.large")).await;
    let nodegroup = json!({
        "labels": {"team": "eks"}, "capacityType": "SPOT", "amiType": "AL2023_x86_64_STANDARD", "version": "1.34",
        "diskSize": 100, "taints": [{"key": "gpu", "effect": "NO_SCHEDULE"}],
        "tags": {"k8s.io/cluster-autoscaler/node-template/resources/example.com/slots": "4"},
    });
    aws.always(NODEGROUP, Reply::Ok(json!({"nodegroup": nodegroup})));
    let template = aws.template().await;
    let labels =
        [("eks.amazonaws.com/capacityType", "SPOT"), ("eks.amazonaws.com/nodegroup", "workers"), ("team", "eks")];
    assert_eq!(Vec::from_iter(template.labels.iter().map(|(key, value)| (&**key, &**value))), labels);
    assert_eq!(template.taints, [Taint { key: "gpu".into(), value: String::new(), effect: TaintEffect::NoSchedule }]);
    let capacity = &template.machines[0].capacity;
    assert_eq!((capacity["example.com/slots"], capacity["ephemeral-storage"]), (4, 100 << 30));
    let asked = &aws.requests(NODEGROUP)[0];
    assert_eq!((&*asked["cluster"], &*asked["name"]), ("prod", "workers"));

    aws.always(NODEGROUP, Reply::Error(404, "ResourceNotFoundException", "No node group found"));
    assert_eq!(aws.template().await.labels["team"], "tag");
}

#[tokio::test]
async fn every_zone_is_offered_and_a_local_zone_keeps_its_region() {
    let group = web(json!({"AvailabilityZones": ["us-west-2b", "us-west-2-lax-1a"]}));
    let template = Aws::with(group, of_type("m5.large")).await.template().await;
    assert_eq!(Vec::from_iter(template.zones.iter().map(|zone| &zone.name)), ["us-west-2-lax-1a", "us-west-2b"]);
    let labels = &template.zones[0].labels;
    assert_eq!(labels["topology.kubernetes.io/region"], "us-west-2");
    assert_eq!(labels["topology.ebs.csi.aws.com/zone"], "us-west-2-lax-1a");
}

#[tokio::test]
async fn only_types_in_use_are_described_and_an_unknown_one_spoils_nothing() {
    let aws = Aws::with(mixed(json!([{"InstanceType": "m5.lrage"}, {"InstanceType": "z9.new"}])), json!({})).await;
    aws.on(TYPES, |query| match listed(query, "InstanceType.")[..] {
        [] => Reply::Ok(json!({"instanceTypeSet": [{
            "instanceType": "z9.new", "vCpuInfo": {"defaultVCpus": 6}, "memoryInfo": {"sizeInMiB": 4096},
        }]})),
        _ => Reply::Error(400, "InvalidInstanceType", "The following supplied instance types do not exist: [m5.lrage]"),
    });
    let group = aws.group().await;
    assert_eq!(type_names(&group.template.unwrap()), ["z9.new"]);
    assert!(matches!(&group.warnings[..], [only] if only.contains("m5.lrage")), "{:?}", group.warnings);
    assert_eq!(listed(&aws.requests(TYPES)[1], "Filter."), ["instance-type", "m5.lrage", "z9.new"]);
}

#[tokio::test]
async fn the_static_list_never_asks_for_instance_types() {
    let aws = Aws::with(web(json!({})), of_type("m5.large")).await;
    let template = only_template(&aws.provider_with(AwsConfig { static_instance_list: true, ..discovery() })).await;
    assert_eq!((type_names(&template), aws.count(TYPES)), (vec!["m5.large"], 0));
}

async fn revision(group: Value) -> String {
    Aws::with(group, of_type("m5.large")).await.template().await.revision.clone()
}

#[tokio::test]
async fn the_revision_ignores_whatever_does_not_shape_a_node() {
    // Learned shapes are stored under this value: printf '6:launch6:lt-web1:10:0:0:' | sha256sum
    let plain = "506d67b1c419bd01";
    for changes in [
        json!({}),
        json!({"MinSize": 1, "MaxSize": 99}),
        json!({"DesiredCapacity": 1, "Instances": [instance("i-1", "c5.large", "InService")]}),
        json!({"AvailabilityZones": ["us-west-2b", "us-west-2c"]}),
        json!({"Tags": tags(&[("owner", "ops"), ("NT/autoscaling-options/scaledownunneededtime", "1m")])}),
        json!({"LaunchTemplate": {"LaunchTemplateId": "lt-web", "Version": "1"}}),
    ] {
        assert_eq!(revision(web(changes.clone())).await, plain, "{changes}");
    }
    let (a, b) = (json!({"InstanceType": "m5.large"}), json!({"InstanceType": "c5.large"}));
    assert_eq!(revision(mixed(json!([a, b]))).await, revision(mixed(json!([b, a]))).await);
}

#[tokio::test]
async fn a_managed_group_keeps_the_revision_under_which_its_shape_is_stored() {
    // printf '%s' 5:label12:cluster-name4:prod 5:label14:nodegroup-name7:workers \
    //   5:label27:eks.amazonaws.com/nodegroup7:workers 6:launch6:lt-web1:10:0:0: | sha256sum
    assert_eq!(revision(web(json!({"Tags": managed_tags()}))).await, "a7f38d0ec2bee5ee");
}

#[tokio::test]
async fn the_revision_follows_whatever_shapes_a_node() {
    let tagged = |key, value| web(json!({"Tags": tags(&[(key, value)])}));
    let needing =
        |vcpus| mixed(json!([{"InstanceRequirements": {"VCpuCount": {"Min": vcpus}, "MemoryMiB": {"Min": 0}}}]));
    let mut seen = std::collections::HashSet::new();
    for group in [
        web(json!({})),
        web(json!({"LaunchTemplate": {"LaunchTemplateId": "lt-web", "Version": "2"}})),
        web(json!({"LaunchTemplate": {"LaunchTemplateId": "lt-other", "Version": "1"}})),
        web(json!({"LaunchTemplate": null, "LaunchConfigurationName": "old"})),
        mixed(json!([{"InstanceType": "c5.large"}])),
        mixed(json!([{"InstanceType": "c5.large", "ImageId": "ami-2"}])),
        needing(2),
        needing(4),
        tagged("NT/label/a", "b"),
        tagged("NT/taint/a", "b:NoSchedule"),
        tagged("NT/taint/a", "b:NoExecute"),
        tagged("NT/resources/a", "1"),
    ] {
        assert!(seen.insert(revision(group.clone()).await), "{group}");
    }
    let aws = Aws::with(web(json!({"Tags": managed_tags()})), of_type("m5.large")).await;
    for nodegroup in
        [json!({}), json!({"labels": {"a": "b"}}), json!({"taints": [{"key": "a", "effect": "NO_EXECUTE"}]})]
    {
        aws.always(NODEGROUP, Reply::Ok(json!({"nodegroup": nodegroup})));
        assert!(seen.insert(aws.template().await.revision.clone()), "{nodegroup}");
    }
}
