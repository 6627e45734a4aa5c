//! Which of the types that meet a group's instance requirements it will launch.

use serde_json::{Value, json};

use crate::fake::*;

fn requiring(more: Value) -> Value {
    let mut requirements = json!({"VCpuCount": {"Min": 2, "Max": 16}, "MemoryMiB": {"Min": 8192}});
    requirements.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    mixed(json!([{"InstanceRequirements": requirements}]))
}

/// The types that are left of those that EC2 matches.
async fn affordable(group: Value, matched: &[&str]) -> String {
    let aws = Aws::with(group, json!({})).await;
    aws.always(MATCHING, matching(matched, None));
    type_names(&*aws.template().await).join(" ")
}

/// They cost $0.083, $0.096, $0.126, $0.192 and $0.768.
const MATCHED: [&str; 5] = ["t3.large", "m5.large", "r5.large", "m5.xlarge", "m5.4xlarge"];

#[tokio::test]
async fn on_demand_a_type_may_cost_a_fifth_more_than_the_cheapest_current_c_m_or_r_type() {
    assert_eq!(affordable(requiring(json!({})), &MATCHED).await, "m5.large t3.large");
    assert_eq!(affordable(requiring(json!({})), &["m4.large", "r5.large", "m5.xlarge"]).await, "m4.large r5.large");
    assert_eq!(affordable(requiring(json!({})), &["g4dn.xlarge", "g4dn.4xlarge"]).await, "g4dn.xlarge");
    let allowing = |percent: u32| requiring(json!({"OnDemandMaxPricePercentageOverLowestPrice": percent}));
    assert_eq!(affordable(allowing(50), &MATCHED).await, "m5.large t3.large r5.large");
    assert!(affordable(allowing(999_999), &MATCHED).await.ends_with("m5.4xlarge"));
}

#[tokio::test]
async fn the_limit_follows_the_groups_unit_and_its_spot_share_and_spares_what_it_runs() {
    let mut by_vcpu = requiring(json!({}));
    by_vcpu["DesiredCapacityType"] = json!("vcpu");
    assert_eq!(affordable(by_vcpu, &MATCHED).await, "m5.large t3.large m5.xlarge m5.4xlarge");

    let mut spot = requiring(json!({}));
    spot["MixedInstancesPolicy"]["InstancesDistribution"] = json!({"OnDemandPercentageAboveBaseCapacity": 0});
    assert_eq!(affordable(spot, &MATCHED).await, "m5.large t3.large r5.large m5.xlarge");

    let mut running = requiring(json!({}));
    running["Instances"] = json!([instance("i-1", "r5.large", "InService")]);
    assert_eq!(affordable(running, &MATCHED).await, "m5.large t3.large r5.large");
}

#[tokio::test]
async fn a_type_without_a_price_is_kept_only_if_it_is_no_larger_than_an_affordable_one() {
    let aws = Aws::with(requiring(json!({})), json!({})).await;
    let sized = |name, vcpus| json!({"instanceType": name, "vCpuInfo": {"defaultVCpus": vcpus}, "memoryInfo": {"sizeInMiB": 8192}});
    aws.always(TYPES, Reply::Ok(json!({"instanceTypeSet": [sized("z9.large", 2), sized("z9.huge", 16)]})));
    aws.always(MATCHING, matching(&["m5.large", "z9.large", "z9.huge"], None));
    assert_eq!(type_names(&*aws.template().await), ["m5.large", "z9.large"]);
}

#[tokio::test]
async fn where_ec2_may_not_be_asked_the_built_in_table_is_matched() {
    let exactly = |vcpus: u32| json!({"Min": vcpus, "Max": vcpus});
    for (mut wanted, expected) in [
        (json!({"AllowedInstanceTypes": ["m5.*", "t3.*"], "VCpuCount": exactly(4)}), "m5.xlarge"),
        (
            json!({"AllowedInstanceTypes": ["m5.*", "t3.*"], "BurstablePerformance": "required"}),
            "t3.large t3.xlarge t3.2xlarge",
        ),
        (json!({"AllowedInstanceTypes": ["m5.*"], "VCpuCount": exactly(96), "BareMetal": "required"}), "m5.metal"),
        (
            json!({"AllowedInstanceTypes": ["m5*.large"], "LocalStorage": "required", "CpuManufacturers": ["amd"]}),
            "m5ad.large",
        ),
        (
            json!({"AllowedInstanceTypes": ["*6g.large"], "CpuManufacturers": ["amazon-web-services"]}),
            "m6g.large r6g.large",
        ),
        (json!({"AllowedInstanceTypes": ["m4.large", "m5.large"], "InstanceGenerations": ["previous"]}), "m4.large"),
        (json!({"AllowedInstanceTypes": ["*5.large"], "MemoryGiBPerVCpu": {"Min": 8}}), "r5.large"),
        (
            json!({"AcceleratorNames": ["t4"], "AcceleratorCount": {"Min": 1}, "ExcludedInstanceTypes": ["*.2xlarge"]}),
            "g4dn.xlarge g4dn.4xlarge",
        ),
        (
            json!({"AcceleratorTypes": ["gpu"], "AcceleratorManufacturers": ["amd"], "VCpuCount": exactly(4)}),
            "g4ad.xlarge",
        ),
    ] {
        wanted["OnDemandMaxPricePercentageOverLowestPrice"] = json!(999_999);
        let template = Aws::with(requiring(wanted.clone()), json!({})).await.template().await;
        assert_eq!(type_names(&template).join(" "), expected, "{wanted}");
    }
}
