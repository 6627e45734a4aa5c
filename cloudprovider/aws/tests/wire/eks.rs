//! Upgrades of managed node groups, which EKS carries out without an instance refresh.

use serde_json::json;
use tideline_aws::AwsProvider;
use tideline_cloudprovider::CloudErrorKind::{Denied, Uncertain};
use tideline_cloudprovider::CloudProvider;
use tracing::Level;

use crate::fake::*;

fn status(status: &str) -> Reply {
    Reply::Ok(json!({"nodegroup": {"status": status}}))
}

/// The provider has read the group, and so holds EKS's answer that it is active.
async fn with_a_managed_group() -> (Aws, AwsProvider) {
    let aws = Aws::with(web(json!({"Tags": managed_tags()})), of_type("m5.large")).await;
    aws.always(NODEGROUP, status("ACTIVE"));
    let provider = aws.provider();
    provider.groups().await.unwrap();
    (aws, provider)
}

#[tokio::test]
async fn an_upgrade_shows_at_once_even_where_instance_refreshes_may_not_be_read() {
    let (aws, provider) = with_a_managed_group().await;
    assert_eq!(provider.is_refreshing("web").await.unwrap_err().kind, Denied);
    aws.always(NODEGROUP, status("UPDATING"));
    assert_eq!(provider.is_refreshing("web").await, Ok(true));

    aws.always(REFRESHES, Reply::Ok(json!({"InstanceRefreshes": []})));
    for (reply, is_refreshing) in [
        (status("UPDATING"), true),
        (status("DELETING"), true),
        (status("DEGRADED"), false),
        (Reply::Error(403, "AccessDeniedException", ""), false),
        (Reply::Error(404, "ResourceNotFoundException", ""), false),
    ] {
        aws.always(NODEGROUP, reply);
        assert_eq!(provider.is_refreshing("web").await, Ok(is_refreshing));
    }
}

#[tokio::test]
async fn while_eks_gives_no_status_the_question_stays_open_with_one_warning() {
    let ((aws, provider), log) = (with_a_managed_group().await, Log::collect(Level::WARN));
    for reply in [json!({}), json!({"nodegroup": {}})] {
        aws.always(NODEGROUP, Reply::Ok(reply));
        assert_eq!(provider.is_refreshing("web").await.unwrap_err().kind, Uncertain);
    }
    assert_eq!(log.mentioning("until EKS says"), 1);
}

#[tokio::test]
async fn eks_is_not_asked_about_a_group_that_it_does_not_manage() {
    let aws = Aws::with(web(json!({})), of_type("m5.large")).await;
    aws.always(REFRESHES, Reply::Ok(json!({"InstanceRefreshes": []})));
    let provider = aws.provider();
    provider.groups().await.unwrap();
    assert_eq!((provider.is_refreshing("web").await, aws.count(NODEGROUP)), (Ok(false), 0));
}
