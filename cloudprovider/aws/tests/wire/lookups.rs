//! What templates cost, how fresh they are, and what becomes of them when AWS fails.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tideline_cloudprovider::{CloudProvider, NodeGroup};
use tracing::Level;

use crate::fake::*;

fn pinned(version: &str) -> Value {
    json!({"LaunchTemplate": {"LaunchTemplateId": "lt-shared", "Version": version}})
}

fn is_sized(group: &NodeGroup) -> bool {
    group.template.as_ref().is_some_and(|template| !template.machines.is_empty())
}

#[tokio::test]
async fn groups_share_their_lookups_and_cost_only_the_listing_at_rest() {
    let aws = Aws::with(json!({}), json!({"instanceType": "m5.large", "imageId": "ami-1"})).await;
    aws.has_groups((0..20).map(|n| asg(&format!("g{n}"), pinned("1"))));
    aws.always(IMAGES, Reply::Ok(json!({"imagesSet": [{"imageId": "ami-1"}]})));
    aws.always(TYPES, Reply::Ok(json!({"instanceTypeSet": [of_type("m5.large")]})));
    let provider = aws.provider();
    let first = provider.groups().await.unwrap();
    for _ in 0..5 {
        skip(Duration::from_mins(10)).await;
        let again = provider.groups().await.unwrap();
        assert!(Arc::ptr_eq(first[0].template.as_ref().unwrap(), again[0].template.as_ref().unwrap()));
    }
    assert_eq!([GROUPS, TEMPLATES, IMAGES, TYPES].map(|action| aws.count(action)), [6, 1, 1, 1]);
}

#[tokio::test]
async fn a_changed_reference_or_tag_shows_at_the_next_read() {
    let aws = Aws::with(web(pinned("1")), of_type("m5.large")).await;
    let provider = aws.provider();
    only_template(&provider).await;
    let mut changed = web(pinned("2"));
    changed["Tags"] = tags(&[("NT/label/team", "a")]);
    aws.has_groups([changed]);
    aws.always(TEMPLATES, template_version(2, of_type("c5.large")));
    let template = only_template(&provider).await;
    assert_eq!((type_names(&template), &*template.labels["team"]), (vec!["c5.large"], "a"));
}

#[tokio::test]
async fn a_moved_latest_version_shows_within_minutes() {
    let aws = Aws::with(web(json!({})), of_type("m5.large")).await;
    let provider = aws.provider();
    let old = only_template(&provider).await;
    aws.always(TEMPLATES, template_version(2, of_type("c5.large")));
    skip(Duration::from_mins(8)).await;
    eventually("the revision changes", async || only_template(&provider).await.revision != old.revision).await;
    assert_eq!(type_names(&*only_template(&provider).await), ["c5.large"]);
}

#[tokio::test]
async fn the_last_good_template_is_kept_through_failed_refreshes() {
    let aws = Aws::with(web(json!({"Tags": managed_tags()})), of_type("m5.large")).await;
    aws.always(NODEGROUP, Reply::Ok(json!({"nodegroup": {"labels": {"team": "a"}}})));
    let provider = aws.provider();
    let good = only_template(&provider).await;
    for failure in
        [Reply::Error(403, "AccessDenied", ""), Reply::Error(400, "InvalidLaunchTemplateId.NotFound", ""), THROTTLED]
    {
        aws.always(TEMPLATES, failure.clone());
        aws.always(NODEGROUP, failure);
        let before = aws.count(TEMPLATES).max(aws.count(NODEGROUP));
        // A second request shows that the first one's failure has been taken in.
        let failed_twice = async || {
            skip(Duration::from_mins(8)).await;
            assert!(Arc::ptr_eq(&good, &only_template(&provider).await));
            aws.count(TEMPLATES).min(aws.count(NODEGROUP)) >= before + 2
        };
        eventually("both refreshes fail", failed_twice).await;
    }
}

#[tokio::test]
async fn the_read_before_a_write_keeps_the_old_template_while_a_new_one_hangs() {
    let aws = Aws::with(web(pinned("1")), of_type("m5.large")).await;
    let provider = aws.provider();
    let old = only_template(&provider).await;
    aws.has_groups([web(pinned("2"))]);
    aws.always(TEMPLATES, Reply::Never);
    let groups = provider.groups_named(&["web".into()]).await.unwrap();
    assert!(Arc::ptr_eq(&old, groups[0].template.as_ref().unwrap()));
}

#[tokio::test]
async fn one_throttled_lookup_does_not_pass_for_an_outage_however_late_the_next_read_comes() {
    let aws = Aws::with(web(pinned("1")), of_type("m5.large")).await;
    let provider = aws.provider();
    only_template(&provider).await;
    aws.has_groups([web(pinned("$Latest"))]);
    aws.always(TEMPLATES, THROTTLED);
    let log = Log::collect(Level::DEBUG);
    provider.groups_named(&["web".into()]).await.unwrap();
    eventually("the lookup fails", async || log.mentioning("Versions failed with Throttling") > 0).await;

    skip(Duration::from_mins(1)).await;
    aws.always(TEMPLATES, template_version(2, of_type("c5.large")));
    assert_eq!(type_names(&*only_template(&provider).await), ["c5.large"]);
}

#[tokio::test]
async fn a_broken_or_hanging_template_affects_only_its_own_group() {
    let aws = Aws::start().await;
    aws.has_groups(["broken", "good", "hanging"].map(|name| asg(name, json!({}))));
    aws.on(TEMPLATES, |query| match &*query["LaunchTemplateId"] {
        "lt-broken" => Reply::Error(400, "InvalidLaunchTemplateId.NotFound", "It does not exist."),
        "lt-hanging" => Reply::Never,
        _ => template_version(1, of_type("m5.large")),
    });
    let provider = aws.provider();
    provider.groups().await.unwrap();
    let [broken, good, hanging] = provider.groups().await.unwrap().try_into().unwrap();
    assert!(is_sized(&good) && good.warnings.is_empty());
    assert!(!is_sized(&broken) && broken.warnings[0].contains("lt-broken"), "{:?}", broken.warnings);
    assert!(hanging.template.is_none() && hanging.warnings[0].contains("lt-hanging"), "{:?}", hanging.warnings);
    assert_eq!(aws.count(TEMPLATES), 3, "the failure is remembered, and the hanging call has not been waited out");

    skip(Duration::from_secs(31)).await;
    assert!(provider.groups().await.unwrap()[2].template.is_some(), "in the end it does without");
}

#[tokio::test]
async fn without_any_ec2_permission_types_come_from_overrides_and_instances_with_one_warning() {
    let (aws, warnings) = (Aws::start().await, Log::collect(Level::WARN));
    let mut outdated = instance("i-1", "t3.small", "InService");
    outdated["LaunchTemplate"] = json!({"LaunchTemplateId": "lt-shared", "Version": "1"});
    let mut running = asg("running", pinned("2"));
    running["Instances"] = json!([outdated, instance("i-2", "c5.large", "InService")]);
    let others = [asg("empty", json!({})), mixed(json!([{"InstanceType": "m5.large"}]))];
    aws.has_groups(others.iter().cloned().chain([running]));
    let provider = aws.provider();
    let [empty, running, mixed] = provider.groups().await.unwrap().try_into().unwrap();
    assert!(!is_sized(&empty) && empty.warnings[0].contains("grant ec2:DescribeLaunchTemplateVersions"));
    assert_eq!((type_names(running.template.as_ref().unwrap()), running.warnings), (vec!["c5.large"], vec![]));
    assert_eq!((type_names(&mixed.template.unwrap()), mixed.warnings), (vec!["m5.large"], vec![]));

    aws.has_groups(others.into_iter().chain([asg("running", pinned("2"))]));
    let emptied = provider.groups().await.unwrap().remove(1);
    assert_eq!(emptied.template, running.template, "the type is remembered at size zero");
    for action in [TEMPLATES, TYPES] {
        assert_eq!(warnings.mentioning(&format!("grant ec2:{action}")), 1);
    }
}

#[tokio::test]
async fn three_hundred_empty_groups_converge_with_half_of_all_calls_throttled() {
    fn throttle_half(aws: &Aws, action: &'static str, answer: impl Fn(&Query) -> Reply + Send + 'static) {
        let mut coin = fastrand::Rng::with_seed(1);
        aws.on(action, move |query| if coin.bool() { THROTTLED } else { answer(query) });
    }
    let aws = Aws::start().await;
    throttle_half(&aws, GROUPS, |query| {
        let start: usize = query.get("NextToken").map_or(0, |token| token.parse().unwrap());
        let groups: Vec<_> = (start..start + 100).map(|n| asg(&format!("g{n}"), json!({}))).collect();
        Reply::Ok(json!({"AutoScalingGroups": groups, "NextToken": (start < 200).then_some(start + 100)}))
    });
    throttle_half(&aws, TEMPLATES, |_| template_version(1, of_type("m5.large")));
    throttle_half(&aws, TYPES, |_| Reply::Ok(json!({"instanceTypeSet": [of_type("m5.large")]})));
    let provider = aws.provider();
    let all_sized = async || provider.groups().await.is_ok_and(|all| all.iter().filter(|g| is_sized(g)).count() == 300);
    eventually("every group has its template", all_sized).await;
    assert!(aws.count(TEMPLATES) < 700, "each template takes two requests on average, and is not asked for again");
}
