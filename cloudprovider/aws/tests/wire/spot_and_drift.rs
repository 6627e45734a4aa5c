//! How a group's instances are paid for, what they cost, and which are out of date.

use serde_json::{Value, json};
use tideline_aws::AwsProvider;
use tideline_cloudprovider::{CapacityType, CloudErrorKind, CloudProvider, SpotShare};

use crate::fake::*;

#[tokio::test]
async fn the_spot_share_comes_from_the_policy_or_else_the_launch_template() {
    let share = async |group, data| Aws::with(group, data).await.group().await.spot;
    let spot = json!({"instanceType": "m5.large", "instanceMarketOptions": {"marketType": "spot"}});
    assert_eq!(share(web(json!({})), of_type("m5.large")).await, SpotShare::default());
    assert_eq!(share(web(json!({})), spot).await, SpotShare { on_demand_base: 0, percent: 100 });
    let mut group = mixed(json!([{"InstanceType": "m5.large"}]));
    group["MixedInstancesPolicy"]["InstancesDistribution"] =
        json!({"OnDemandBaseCapacity": 2, "OnDemandPercentageAboveBaseCapacity": 25});
    assert_eq!(share(group, of_type("m5.large")).await, SpotShare { on_demand_base: 2, percent: 75 });
}

#[tokio::test]
async fn an_instance_has_drifted_only_if_that_is_certain() {
    let from = |id: &str, version: &str| json!({"LaunchTemplate": {"LaunchTemplateId": id, "Version": version}});
    let sources = [
        from("lt-web", "3"),
        from("lt-web", "2"),
        from("lt-old", "3"),
        from("lt-web", "$Latest"),
        json!({"LaunchConfigurationName": "old"}),
        json!({}),
    ];
    let member = |(at, source): (usize, &Value)| {
        let mut member = instance(&format!("i-{at}"), "m5.large", "InService");
        member.as_object_mut().unwrap().extend(source.as_object().unwrap().clone());
        member
    };
    let aws = Aws::start().await;
    aws.has_groups([web(json!({"Instances": Vec::from_iter(sources.iter().enumerate().map(member))}))]);
    let drifted = async || Vec::from_iter(aws.group().await.instances.iter().map(|instance| instance.drifted));
    assert_eq!(drifted().await, [false, false, true, false, true, false], "the latest version is not known");
    aws.always(TEMPLATES, template_version(3, of_type("m5.large")));
    assert_eq!(drifted().await, [false, true, true, false, true, false]);
}

#[tokio::test]
async fn an_instance_is_spot_if_its_lifecycle_says_so() {
    let aws = Aws::start().await;
    let ids = ["i-1", "i-2", "i-gone"].map(String::from);
    let error = aws.provider().capacity_types(&ids).await.unwrap_err();
    assert!(error.message.contains("grant ec2:DescribeInstances"), "{error}");
    let instances = json!([{"instanceId": "i-1", "instanceLifecycle": "spot"}, {"instanceId": "i-2"}]);
    aws.always("DescribeInstances", Reply::Ok(json!({"reservationSet": [{"instancesSet": instances}]})));
    let found = aws.provider().capacity_types(&ids).await.unwrap();
    assert_eq!(Vec::from_iter(found), [("i-1".into(), CapacityType::Spot), ("i-2".into(), CapacityType::OnDemand)]);
}

#[tokio::test]
async fn spot_prices_are_by_zone_with_the_latest_last() {
    let (aws, types) = (Aws::start().await, ["m5.large".to_owned()]);
    let error = aws.provider().prices(CapacityType::Spot, &types).await.unwrap_err();
    assert!(error.kind == CloudErrorKind::Denied && error.message.contains("grant ec2:DescribeSpotPriceHistory"));
    let quote = |zone, price, day| json!({"instanceType": "m5.large", "availabilityZone": zone, "spotPrice": price, "timestamp": format!("2020-01-0{day}T00:00:00Z")});
    let history = [quote("a", "0.04", 3), quote("a", "0.09", 1), quote("b", "0.05", 2), quote("c", "free", 2)];
    aws.always("DescribeSpotPriceHistory", Reply::Ok(json!({"spotPriceHistorySet": history})));
    let prices = aws.provider().prices(CapacityType::Spot, &types).await.unwrap();
    assert_eq!(
        Vec::from_iter(prices.iter().map(|it| (it.zone.as_str(), it.per_hour))),
        [("a", 0.09), ("b", 0.05), ("a", 0.04)]
    );
}

#[tokio::test]
async fn spot_prices_in_another_currency_are_withheld_while_only_dollars_could_be_compared_with_them() {
    let (aws, types) = (Aws::start().await, ["m5.large".to_owned()]);
    aws.always("DescribeSpotPriceHistory", Reply::Ok(json!({"spotPriceHistorySet": []})));
    let in_region = |region| AwsProvider::connect_to(discovery(), &aws.url, region).unwrap();
    let error = in_region("cn-north-1").prices(CapacityType::Spot, &types).await.unwrap_err();
    assert!(error.message.starts_with("pricing:GetProducts"), "{error}");

    let error = in_region("us-gov-west-1").prices(CapacityType::OnDemand, &types).await.unwrap_err();
    assert_eq!(error.message, "AWS has no Pricing API for us-gov-west-1");
    assert_eq!(in_region("us-gov-west-1").prices(CapacityType::Spot, &types).await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_refresh_is_running_in_any_state_but_a_final_one() {
    let aws = Aws::start().await;
    for (status, running) in
        [("InProgress", true), ("Baking", true), ("RollbackInProgress", true), ("Cancelled", false)]
    {
        let refreshes = json!({"InstanceRefreshes": [{"Status": status}, {"Status": "Successful"}]});
        aws.always(REFRESHES, Reply::Ok(refreshes));
        assert_eq!(aws.provider().is_refreshing("web").await, Ok(running), "{status}");
    }
}
