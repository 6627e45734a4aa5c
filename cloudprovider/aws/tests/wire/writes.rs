//! The writes: what is sent, that it is sent once, and what each failure is taken to mean.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::json;
use tideline_aws::AwsProvider;
use tideline_cloudprovider::CloudErrorKind::{Denied, NotFound, Rejected, Transient, Uncertain};
use tideline_cloudprovider::CloudProvider;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

use crate::fake::*;

const RESIZE: &str = "SetDesiredCapacity";
const PROTECT: &str = "SetInstanceProtection";
const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";

#[tokio::test]
async fn writes_carry_an_absolute_size_or_one_instance() {
    let aws = Aws::start().await;
    aws.always(RESIZE, Reply::Ok(json!({})));
    aws.always(TERMINATE, Reply::Ok(json!({})));
    let provider = aws.provider();
    provider.set_desired("a&b=c", 7).await.unwrap();
    provider.terminate("i-1", true).await.unwrap();
    provider.terminate("i-2", false).await.unwrap();
    assert_eq!(provider.set_desired("web", u32::MAX).await.unwrap_err().kind, Rejected);

    let sent = |action, names: &[&str]| {
        let values = |query: &Query| names.iter().map(|name| query[*name].as_str()).collect::<Vec<_>>().join(" ");
        aws.requests(action).iter().map(values).collect::<Vec<_>>()
    };
    assert_eq!(sent(RESIZE, &["AutoScalingGroupName", "DesiredCapacity", "HonorCooldown"]), ["a&b=c 7 false"]);
    assert_eq!(sent(TERMINATE, &["InstanceId", "ShouldDecrementDesiredCapacity"]), ["i-1 true", "i-2 false"]);
}

#[tokio::test]
async fn a_failed_write_is_sent_once_and_only_a_clear_refusal_counts_as_not_done() {
    let invalid = |message| Reply::Error(400, "ValidationError", message);
    let cases = [
        (THROTTLED, Transient),
        (Reply::Error(503, "RequestLimitExceeded", ""), Transient),
        (Reply::Raw(429, ""), Transient),
        (Reply::Error(400, "ScalingActivityInProgress", ""), Transient),
        (Reply::Error(403, "ExpiredToken", ""), Transient),
        (Reply::Error(400, "RequestExpired", ""), Transient),
        (Reply::Error(500, "ResourceContention", ""), Uncertain),
        (Reply::Error(500, "InternalFailure", "not found"), Uncertain),
        (Reply::Error(503, "ServiceUnavailable", ""), Uncertain),
        (Reply::Raw(504, "<html>Gateway Timeout</html>"), Uncertain),
        (Reply::Raw(408, ""), Uncertain),
        (Reply::Error(403, "AccessDenied", ""), Denied),
        (Reply::Error(403, "SignatureDoesNotMatch", "Signature expired"), Denied),
        (invalid("AutoScalingGroup name not found - web"), NotFound),
        (invalid("Instance Id not found - No managed instance found for instance ID: i-1"), NotFound),
        (invalid("Terminating instance without replacement will violate group's min size constraint."), Rejected),
        (invalid("New SetDesiredCapacity value 11 is above max value 10 for the AutoScalingGroup."), Rejected),
    ];
    let aws = Aws::start().await;
    let provider = aws.provider();
    for (sent_before, (reply, kind)) in cases.into_iter().enumerate() {
        aws.always(RESIZE, reply.clone());
        aws.always(TERMINATE, reply);
        for (action, outcome) in
            [(RESIZE, provider.set_desired("web", 1).await), (TERMINATE, provider.terminate("i-1", true).await)]
        {
            let error = outcome.unwrap_err();
            assert_eq!((error.kind, aws.count(action)), (kind, sent_before + 1), "{error}");
            assert!(error.message.starts_with(&format!("autoscaling:{action} ")), "{error}");
        }
    }
}

#[tokio::test]
async fn a_reply_that_is_lost_cut_short_or_garbled_is_uncertain_and_the_write_is_not_repeated() {
    const SUCCESS: &str = "HTTP/1.1 200 OK\r\ncontent-length: 145\r\n\r\n<TerminateInstanceInAutoScalingGroupResponse>\
        <TerminateInstanceInAutoScalingGroupResult/>          </TerminateInstanceInAutoScalingGroupResponse>";
    for broken in ["", &SUCCESS[..60], "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello"] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let received = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&received);
        tokio::spawn(async move {
            while let Ok((mut connection, _)) = listener.accept().await {
                // The second write meets a pooled connection, which is where HTTP clients are tempted to resend.
                for reply in [SUCCESS, broken] {
                    let mut request = Vec::new();
                    while !request.ends_with(b"Capacity=true") {
                        request.push(connection.read_u8().await.unwrap());
                    }
                    counter.fetch_add(1, Ordering::SeqCst);
                    connection.write_all(reply.as_bytes()).await.unwrap();
                }
            }
        });
        let provider = AwsProvider::connect_to(discovery(), &url, REGION).unwrap();
        provider.terminate("i-1", true).await.unwrap();
        let error = provider.terminate("i-2", true).await.unwrap_err();
        assert_eq!((error.kind, received.load(Ordering::SeqCst)), (Uncertain, 2), "{error}");
    }
}

#[tokio::test]
async fn a_write_that_hangs_meets_its_deadline() {
    let aws = Aws::start().await;
    aws.always(TERMINATE, Reply::Never);
    let provider = aws.provider();
    let (outcome, ()) = tokio::join!(provider.terminate("i-1", true), async {
        eventually("the request arrives", async || aws.count(TERMINATE) == 1).await;
        skip(Duration::from_secs(16)).await;
    });
    assert_eq!((outcome.unwrap_err().kind, aws.count(TERMINATE)), (Uncertain, 1));
}

#[tokio::test]
async fn a_write_that_could_not_connect_was_certainly_not_done() {
    // Bound and not listening: the port is ours, and refuses.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let provider = AwsProvider::connect_to(discovery(), &format!("http://{}", socket.local_addr().unwrap()), REGION);
    let error = provider.unwrap().terminate("i-1", true).await.unwrap_err();
    assert_eq!(error.kind, Transient, "{error}");
}

#[tokio::test]
async fn instances_are_protected_fifty_to_a_call_and_one_that_is_refused_holds_up_no_other() {
    let (aws, instances) = (Aws::start().await, Vec::from_iter((0..60).map(|n| format!("i-{n}"))));
    let error = aws.provider().protect("web", &instances).await.unwrap_err();
    assert!(error.kind == Denied && error.message.contains("grant autoscaling:SetInstanceProtection"), "{error}");

    aws.on(PROTECT, |query| match listed(query, "InstanceIds.").contains(&"i-12") {
        true => Reply::Error(400, "ValidationError", "The instance i-12 is not in InService."),
        false => Reply::Ok(json!({})),
    });
    assert_eq!(aws.provider().protect("web", &instances).await.unwrap_err().kind, Rejected);
    assert_eq!(aws.provider().protect("web", &instances[..2]).await, Ok(()));
    let requests = aws.requests(PROTECT);
    assert_eq!(Vec::from_iter(requests.iter().map(|query| listed(query, "InstanceIds.").len())), [50, 50, 49, 10, 2]);
    assert_eq!((&*requests[4]["AutoScalingGroupName"], &*requests[4]["ProtectedFromScaleIn"]), ("web", "true"));
}
