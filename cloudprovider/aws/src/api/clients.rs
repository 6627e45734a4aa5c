//! Finds the region, credentials and endpoints, and makes the SDK's clients from them.

use std::time::Duration;

use aws_config::imds::region::ImdsRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{AppName, BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;

use super::prices::pricing_region;
use super::replies::ReplyCheck;
use super::{Api, trust};
use crate::CallObserver;
use crate::cloud_config::{CloudConfig, ServiceOverride};

const DEFAULT_READ_ATTEMPTS: u32 = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// The region, credentials and SDK settings that all clients share.
pub(crate) struct Environment {
    sdk: SdkConfig,
    region: Region,
    read_attempts: u32,
}

impl Environment {
    /// Reads the settings from environment variables, the shared config file and instance metadata.
    pub async fn of_process() -> Result<Self, String> {
        let read_attempts = read_attempts(variable("AWS_MAX_ATTEMPTS").as_deref())?;
        let from_variables = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION")).map(Region::new);
        let regions = RegionProviderChain::first_try(from_variables)
            .or_else(ProfileFileRegionProvider::new())
            .or_else(ImdsRegionProvider::builder().build());
        let region = regions.region().await.ok_or(
            "no AWS region in the environment, the shared config file or instance metadata; \
             set AWS_REGION, for example to us-east-1",
        )?;
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(region.clone())
            // This applies to fetching credentials. Without it, the SDK reads the retry variables and panics on a bad
            // one.
            .retry_config(RetryConfig::standard())
            .timeout_config(TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).build());
        if let Ok(name) = AppName::new(concat!("tideline-", env!("CARGO_PKG_VERSION"))) {
            loader = loader.app_name(name);
        }
        if let Some(path) = ca_bundle().await {
            loader = loader.http_client(trust::client_trusting(&path)?);
        }
        Ok(Self { sdk: loader.load().await, region, read_attempts })
    }

    /// For tests: uses one endpoint for every service, with made-up keys, and reads nothing from the process or the
    /// host.
    pub fn fixed(endpoint: &str, region: &str) -> Self {
        let region = Region::new(region.to_owned());
        let sdk = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(region.clone())
            .endpoint_url(endpoint)
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new("test", "test", None, None, "fixed")))
            .build();
        Self { sdk, region, read_attempts: DEFAULT_READ_ATTEMPTS }
    }
}

impl Api {
    pub fn new(
        environment: &Environment,
        cloud_config: &CloudConfig,
        on_call: Option<CallObserver>,
    ) -> Result<Self, String> {
        let region = environment.region.to_string();
        let pricing_region = pricing_region(&region);
        // The SDKs have the same builder methods but no trait in common.
        macro_rules! client {
            ($sdk:ident, $service:literal $(, $setting:ident($value:expr))?) => {{
                let mut builder = $sdk::config::Builder::from(&environment.sdk).retry_config(RetryConfig::disabled());
                $(builder = builder.$setting($value);)?
                if let Some(endpoint) = cloud_config.find($service, &region) {
                    check_override($service, endpoint)?;
                    builder = builder
                        .endpoint_url(&endpoint.url)
                        .region(Region::new(endpoint.signing_region.clone()))
                        .use_fips(false)
                        .use_dual_stack(false);
                }
                $sdk::Client::from_conf(builder.build())
            }};
        }
        Ok(Self {
            autoscaling: client!(aws_sdk_autoscaling, "autoscaling", interceptor(ReplyCheck)),
            ec2: client!(aws_sdk_ec2, "ec2", interceptor(ReplyCheck)),
            eks: client!(aws_sdk_eks, "eks"),
            pricing: client!(
                aws_sdk_pricing,
                "pricing",
                region(pricing_region.map_or(environment.region.clone(), Region::new))
            ),
            sqs: client!(aws_sdk_sqs, "sqs"),
            has_price_list: pricing_region.is_some() || cloud_config.find("pricing", &region).is_some(),
            region,
            read_attempts: environment.read_attempts,
            on_call,
        })
    }
}

fn check_override(service: &str, endpoint: &ServiceOverride) -> Result<(), String> {
    if let Some(name) = endpoint.signing_name.as_deref().filter(|name| *name != service) {
        tracing::warn!("--cloud-config: SigningName {name:?} has no effect; requests are signed for {service}");
    }
    match endpoint.url.split_once("://") {
        Some(("http" | "https", host)) if !host.is_empty() => Ok(()),
        _ => Err(format!("--cloud-config: the URL for {service} is {:?}; write it as https://host", endpoint.url)),
    }
}

/// Returns the path of the extra certificate authorities to trust, if one is configured.
async fn ca_bundle() -> Option<String> {
    if let Some(path) = variable("AWS_CA_BUNDLE") {
        return Some(path);
    }
    // A config file that does not parse is reported when credentials are sought in it.
    let profiles = aws_config::profile::load(&Default::default(), &Default::default(), &Default::default(), None).await;
    crate::present(profiles.ok()?.get("ca_bundle")).map(str::to_owned)
}

/// Reads an environment variable. An empty one counts as unset, because Helm charts leave variables out that way.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn read_attempts(setting: Option<&str>) -> Result<u32, String> {
    let Some(text) = setting else { return Ok(DEFAULT_READ_ATTEMPTS) };
    match text.parse::<i64>() {
        Ok(..=0) => Ok(DEFAULT_READ_ATTEMPTS),
        Ok(attempts) => Ok(u32::try_from(attempts).unwrap_or(u32::MAX)),
        Err(_) => Err(format!("AWS_MAX_ATTEMPTS is {text:?}; set it to a whole number such as 5, or unset it")),
    }
}
