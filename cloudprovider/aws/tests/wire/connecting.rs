//! The region, credentials and endpoints.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use tideline_aws::{AwsConfig, AwsProvider};
use tideline_cloudprovider::CloudProvider;

use crate::fake::*;

const CHILD: &str = "TIDELINE_TEST_CHILD";
const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "secret")];

fn cloud_config(directory: &Path, overrides: &[(&str, &str, &str)]) -> AwsConfig {
    let sections = overrides.iter().enumerate().map(|(n, (service, region, url))| {
        format!("[ServiceOverride \"{n}\"]\nService={service}\nRegion={region}\nURL={url}\nSigningRegion=signed-1\n")
    });
    let path = directory.join("cloud.conf");
    std::fs::write(&path, sections.collect::<String>()).unwrap();
    AwsConfig { cloud_config: Some(path), ..discovery() }
}

#[tokio::test]
async fn cloud_config_redirects_every_call_of_a_service_in_its_region() {
    let (usual, special) = (Aws::start().await, Aws::with(json!({}), of_type("m5.large")).await);
    usual.has_groups([web(json!({"Tags": managed_tags()}))]);
    let directory = tempfile::tempdir().unwrap();
    let overrides =
        [("ec2", REGION, &*special.url), ("eks", REGION, &special.url), ("autoscaling", "eu-west-1", &special.url)];
    only_group(&usual.provider_with(cloud_config(directory.path(), &overrides))).await;

    assert_eq!((usual.count(GROUPS), special.count(GROUPS)), (1, 0));
    for action in [TEMPLATES, TYPES, NODEGROUP] {
        assert_eq!((usual.count(action), special.count(action)), (0, 1), "{action}");
        assert!(special.requests(action)[0]["Authorization"].contains("/signed-1/"));
    }
}

#[tokio::test]
async fn a_bad_cloud_config_is_refused_with_the_fix() {
    let (aws, directory) = (Aws::start().await, tempfile::tempdir().unwrap());
    let refusal = |config| AwsProvider::connect_to(config, &aws.url, REGION).err().unwrap().message;
    let absent = refusal(AwsConfig { cloud_config: Some(directory.path().join("absent.conf")), ..discovery() });
    assert!(absent.contains("absent.conf") && absent.contains("readable INI file"), "{absent}");
    assert!(refusal(cloud_config(directory.path(), &[("ec2", REGION, "localhost")])).contains("write it as https://"));
}

/// Runs the test below in a process with only these variables, and returns what it printed.
async fn connect_with(aws: &Aws, variables: &[&[(&str, &str)]]) -> String {
    let home = tempfile::tempdir().unwrap();
    let output = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "connecting::the_environment_is_read_as_by_other_aws_tools", "--nocapture"])
        .env_clear()
        .envs([(CHILD, "1"), ("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_ENDPOINT_URL", &aws.url)])
        .env("HOME", home.path())
        .envs(variables.concat())
        .output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_environment_is_read_as_by_other_aws_tools() {
    if std::env::var_os(CHILD).is_some() {
        let outcome = async { AwsProvider::connect(discovery()).await?.groups().await };
        return println!("{:?}", outcome.await.map(|groups| groups.len()));
    }
    let (aws, ec2) = (Aws::with(web(json!({})), json!({})).await, Aws::start().await);
    let region = [("AWS_REGION", REGION)];
    for (variables, expected) in [
        ([&KEYS[..], &[]], "set AWS_REGION"),
        ([&region, &[("AWS_MAX_ATTEMPTS", "many")]], "AWS_MAX_ATTEMPTS is \\\"many\\\""),
        ([&region, &[]], "kind: Denied, message: \"autoscaling:DescribeAutoScalingGroups was not sent"),
    ] {
        let printed = connect_with(&aws, &variables).await;
        assert!(printed.contains(expected), "{printed}");
    }
    assert_eq!(aws.count(GROUPS), 0);

    let lax = [
        ("AWS_REGION", ""),
        ("AWS_DEFAULT_REGION", "eu-west-1"),
        ("AWS_MAX_ATTEMPTS", "0"),
        ("AWS_RETRY_MODE", "legacy"),
    ];
    assert!(connect_with(&aws, &[&KEYS, &lax, &[("AWS_ENDPOINT_URL_EC2", &ec2.url)]]).await.contains("Ok(1)"));
    assert!(aws.requests(GROUPS)[0]["Authorization"].contains("/eu-west-1/autoscaling/"));
    assert_eq!((aws.count(TEMPLATES), ec2.count(TEMPLATES)), (0, 1));

    aws.always(GROUPS, THROTTLED);
    assert!(connect_with(&aws, &[&KEYS, &region, &[("AWS_MAX_ATTEMPTS", "2")]]).await.contains("Transient"));
    assert_eq!(aws.count(GROUPS), 1 + 2);
}

#[tokio::test]
async fn a_credentials_endpoint_that_is_down_is_transient_and_one_that_refuses_is_a_denial() {
    let aws = Aws::start().await;
    for (status, kind) in [(503, "Transient"), (403, "Denied")] {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/credentials", listener.local_addr().unwrap());
        let answer = async move || axum::http::StatusCode::from_u16(status).unwrap();
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let variables =
            [("AWS_REGION", REGION), ("AWS_MAX_ATTEMPTS", "1"), ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &url)];
        let printed = connect_with(&aws, &[&variables]).await;
        assert!(printed.contains(&format!("kind: {kind}")), "{printed}");
    }
}

/// Serves an account without groups over TLS. Returns its URL and its self-signed certificate.
fn serve_under_a_private_authority() -> (String, String) {
    const BODY: &str = "<DescribeAutoScalingGroupsResponse><DescribeAutoScalingGroupsResult><AutoScalingGroups/>\
        </DescribeAutoScalingGroupsResult></DescribeAutoScalingGroupsResponse>";
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut tls = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), socket);
            // The handshake fails for a client that does not trust the certificate.
            if tls.read(&mut [0; 4096]).is_ok() {
                let _ = write!(tls, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{BODY}", BODY.len());
                let _ = tls.read_to_end(&mut Vec::new());
            }
        }
    });
    (url, made.cert.pem())
}

#[tokio::test]
async fn the_authority_in_the_ca_bundle_is_trusted_and_a_bad_bundle_is_refused_by_name() {
    let (aws, directory) = (Aws::start().await, tempfile::tempdir().unwrap());
    let (url, certificate) = serve_under_a_private_authority();
    let file = |name: &str, text: &str| {
        std::fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name).to_str().unwrap().to_owned()
    };
    let bundle = file("ca.pem", &certificate);
    let config = file("config", &format!("[default]\nca_bundle = {bundle}\n"));
    let garbled = file("garbled.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    let usual = [("AWS_REGION", REGION), ("AWS_MAX_ATTEMPTS", "1"), ("AWS_ENDPOINT_URL", &url)];
    for (variable, expected) in [
        (("AWS_CA_BUNDLE", ""), "UnknownIssuer"),
        (("AWS_CA_BUNDLE", &bundle), "Ok(0)"),
        (("AWS_CONFIG_FILE", &config), "Ok(0)"),
        (("AWS_CA_BUNDLE", &garbled), "name a PEM file"),
        (("AWS_CA_BUNDLE", &config), "it has no certificate"),
    ] {
        let printed = connect_with(&aws, &[&KEYS, &usual, &[variable]]).await;
        assert!(printed.contains(expected), "{variable:?}: {printed}");
    }

    // The proxy is a server of this test, which answers a CONNECT with an error.
    let proxied = [("AWS_CA_BUNDLE", &*bundle), ("HTTPS_PROXY", &aws.url)];
    let printed = connect_with(&aws, &[&KEYS, &usual, &proxied]).await;
    assert!(printed.contains("tunnel"), "a bundle does not turn the proxy off: {printed}");
}
