//! What `tideline doctor` says of the server.

use tideline_cloudprovider::{Check, CloudError};

use crate::client::next_hour;
use crate::messages::{Empty, GpuTypes, PodPriceRequest, Price, kubernetes};
use crate::reader::Reader;

pub(crate) async fn run(reader: &Reader) -> Vec<Check> {
    let config = &reader.client.config;
    let address = &config.address;
    let mut checks = vec![match &config.tls {
        Some(_) => Check::passed(format!("the server at {address} answers over mutual TLS")),
        None if address.starts_with("unix:") => Check::passed(format!("the server at {address} answers")),
        None => Check::warning(
            format!("the server at {address} answers in plaintext, so whoever can reach it can delete nodes"),
            "give `cert`, `key` and `cacert` in --cloud-config",
        ),
    }];
    let failed = |error: CloudError| Check::warning(error.message, "see the log of the provider's server");
    checks.extend(gpu_types(reader).await.unwrap_or_else(|error| vec![failed(error)]));
    checks.push(prices(reader).await.unwrap_or_else(failed));
    checks
}

/// Finds the limits in `--gpu-total` that can apply to no node.
async fn gpu_types(reader: &Reader) -> Result<Vec<Check>, CloudError> {
    let GpuTypes { types } = reader.client.read_optional("GetAvailableGPUTypes", Empty {}).await?.unwrap_or_default();
    let unknown =
        reader.client.config.limited_gpu_types.iter().filter(|name| !types.is_empty() && !types.contains_key(*name));
    let warning = |name: &String| {
        let known = Vec::from_iter(types.keys().map(String::as_str)).join(", ");
        Check::warning(
            format!("--gpu-total limits {name}, which the server does not have"),
            format!("use one of {known}"),
        )
    };
    Ok(unknown.map(warning).collect())
}

/// The planner prices pods by their share of a node. The server's own figure is shown, so that its unit can be checked.
async fn prices(reader: &Reader) -> Result<Check, CloudError> {
    let groups = reader.last_reads.names();
    let priced = groups.iter().filter(|group| reader.last_reads.details(group).price_per_hour.is_some()).count();
    if priced == 0 {
        return Ok(Check::passed("the server gives no prices, so the cost features have only those of overlays"));
    }
    let requests =
        [("cpu", "1"), ("memory", "4Gi")].map(|(name, text)| (name.into(), kubernetes::Quantity { text: text.into() }));
    let container = kubernetes::Container { resources: kubernetes::Requirements { requests: requests.into() } };
    let pod = Some(kubernetes::Pod { spec: kubernetes::PodSpec { containers: vec![container] } });
    let [start, end] = next_hour();
    let request = PodPriceRequest { old_pod: pod.clone(), old_start: start, old_end: end, pod, start, end };
    let of_pod = reader.client.read_optional("PricingPodPrice", request).await?;
    let of_pod = of_pod.map(|Price { price }| format!(", and a pod with 1 CPU and 4 GiB at {price:.4} an hour"));
    Ok(Check::passed(format!("the server prices {priced} of {} groups{}", groups.len(), of_pod.unwrap_or_default())))
}
