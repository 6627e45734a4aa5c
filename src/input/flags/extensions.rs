//! Builds the settings for Cluster Autoscaler's optional APIs: ProvisioningRequests, CapacityBuffers and the gRPC
//! expander.

use tideline_core::planner::settings::{BufferSettings, RequestSettings};

use super::error::Error;
use super::values::Values;
use crate::settings::GrpcSettings;

const GRPC_FLAGS: [&str; 2] = ["grpc-expander-url", "grpc-expander-cert"];

pub fn requests(values: &Values) -> Option<RequestSettings> {
    values.bool("enable-provisioning-requests").then(|| RequestSettings {
        initial_backoff: values.duration("provisioning-request-initial-backoff-time"),
        max_backoff: values.duration("provisioning-request-max-backoff-time"),
        processor_instance: values.text("check-capacity-processor-instance").into(),
    })
}

pub fn buffers(values: &Values) -> BufferSettings {
    BufferSettings {
        sized: values.bool("capacity-buffer-controller-enabled"),
        held: values.bool("capacity-buffer-pod-injection-enabled"),
    }
}

pub fn grpc_expander(values: &Values) -> Result<Option<GrpcSettings>, Error> {
    if !uses_grpc_expander(values) || GRPC_FLAGS.iter().any(|flag| values.text(flag).is_empty()) {
        return Ok(None);
    }
    let address = values.read("grpc-expander-url", grpc_address)?;
    Ok(Some(GrpcSettings { address, certificate: values.text("grpc-expander-cert").into() }))
}

fn uses_grpc_expander(values: &Values) -> bool {
    values.text("expander").split(',').any(|name| name == "grpc")
}

/// Extracts `host:port` from a gRPC target, which may start with the name of a resolver.
fn grpc_address(target: &str) -> Result<String, String> {
    let bare = ["dns:///", "passthrough:///", "https://"].iter().find_map(|scheme| target.strip_prefix(scheme));
    let authority = bare.unwrap_or(target).parse::<http::uri::Authority>();
    let authority = authority.map_err(|_| "write it as HOST:PORT".to_owned())?;
    Ok(authority.to_string())
}

/// Warns when `grpc` in `--expander` lacks its flags, or when those flags are given without it.
pub fn warnings(values: &Values) -> Vec<String> {
    let mut warnings = Vec::new();
    for flag in GRPC_FLAGS {
        let is_set = !values.text(flag).is_empty();
        if uses_grpc_expander(values) && !is_set {
            warnings.push(format!("grpc in --expander rules out no group, as --{flag} is not given"));
        } else if !uses_grpc_expander(values) && is_set {
            warnings.push(format!("--{flag} has no effect without grpc in --expander"));
        }
    }
    warnings
}
