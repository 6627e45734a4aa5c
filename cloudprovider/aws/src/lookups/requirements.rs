//! Attribute-based instance selection: a group says what it needs, and EC2 says which types have it.

use std::fmt::Display;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types as ec2;
use tideline_cloudprovider::CloudError;

use crate::api::Api;
use crate::cache::Question;

/// Instance requirements in the form in which EC2 takes them. Two are equal if their `text` is.
#[derive(Clone, Debug)]
pub(crate) struct Requirements {
    pub request: Arc<ec2::InstanceRequirementsRequest>,
    /// Every field that is set, in a form that does not vary with the SDK. It enters the template's revision.
    pub text: String,
}

impl PartialEq for Requirements {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Requirements {}

impl Hash for Requirements {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

/// Converts to [`Requirements`]. Auto Scaling's requirements, EC2's, and those that EC2 takes in a request are three
/// types with the same fields.
macro_rules! convert {
    ($source:ident $(, $extra:ident)?) => {
        convert!($source,
            ranges: [
                v_cpu_count: VCpuCountRangeRequest,
                memory_mib: MemoryMiBRequest,
                memory_gib_per_v_cpu: MemoryGiBPerVCpuRequest,
                network_interface_count: NetworkInterfaceCountRequest,
                network_bandwidth_gbps: NetworkBandwidthGbpsRequest,
                total_local_storage_gb: TotalLocalStorageGbRequest,
                baseline_ebs_bandwidth_mbps: BaselineEbsBandwidthMbpsRequest,
                accelerator_count: AcceleratorCountRequest,
                accelerator_total_memory_mib: AcceleratorTotalMemoryMiBRequest
            ],
            lists: [
                cpu_manufacturers,
                instance_generations,
                allowed_instance_types,
                excluded_instance_types,
                local_storage_types,
                accelerator_types,
                accelerator_manufacturers,
                accelerator_names
            ],
            choices: [bare_metal, burstable_performance, local_storage],
            values: [
                spot_max_price_percentage_over_lowest_price,
                max_spot_price_as_percentage_of_optimal_on_demand_price,
                on_demand_max_price_percentage_over_lowest_price,
                require_hibernate_support
                $(, $extra)?
            ]
        )
    };
    (
        $source:ident,
        ranges: [$($range:ident: $range_type:ident),*],
        lists: [$($list:ident),*],
        choices: [$($choice:ident),*],
        values: [$($value:ident),*]
    ) => {{
        let mut request = ec2::InstanceRequirementsRequest::builder().build();
        let mut text = String::new();
        $(if let Some(range) = &$source.$range {
            request.$range = Some(ec2::$range_type::builder().set_min(range.min).set_max(range.max).build());
            append_field(&mut text, concat!(stringify!($range), ".min"), range.min);
            append_field(&mut text, concat!(stringify!($range), ".max"), range.max);
        })*
        $(if !$source.$list().is_empty() {
            request.$list = Some($source.$list().iter().map(|item| item.as_str().into()).collect());
            append_field(&mut text, stringify!($list), $source.$list());
        })*
        $(
            request.$choice = $source.$choice().map(|choice| choice.as_str().into());
            append_field(&mut text, stringify!($choice), $source.$choice());
        )*
        $(
            request.$value = $source.$value;
            append_field(&mut text, stringify!($value), $source.$value);
        )*
        let references = $source.baseline_performance_factors().and_then(|factors| factors.cpu());
        let references = references.into_iter().flat_map(|cpu| cpu.references());
        let families: Vec<&str> = references.filter_map(|reference| reference.instance_family()).collect();
        request.baseline_performance_factors = at_least_as_fast_as(&families);
        append_field(&mut text, "baseline_cpu", families);
        Requirements { request: Arc::new(request), text }
    }};
}

impl From<&aws_sdk_autoscaling::types::InstanceRequirements> for Requirements {
    fn from(source: &aws_sdk_autoscaling::types::InstanceRequirements) -> Self {
        convert!(source)
    }
}

impl From<&ec2::InstanceRequirements> for Requirements {
    fn from(source: &ec2::InstanceRequirements) -> Self {
        convert!(source, require_encryption_in_transit)
    }
}

/// Appends `field=value;` for each value, sorted so that their order does not change the text.
fn append_field(text: &mut String, field: &str, values: impl IntoIterator<Item = impl Display>) {
    let mut values: Vec<_> = values.into_iter().map(|value| format!("{field}={value};")).collect();
    values.sort();
    text.extend(values);
}

fn at_least_as_fast_as(families: &[&str]) -> Option<ec2::BaselinePerformanceFactorsRequest> {
    if families.is_empty() {
        return None;
    }
    let reference = |family: &&str| ec2::PerformanceFactorReferenceRequest::builder().instance_family(*family).build();
    let cpu =
        ec2::CpuPerformanceFactorRequest::builder().set_references(Some(families.iter().map(reference).collect()));
    Some(ec2::BaselinePerformanceFactorsRequest::builder().cpu(cpu.build()).build())
}

/// Looks up the names of the instance types that meet some requirements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct TypeQuery {
    pub requirements: Requirements,
    pub architecture: String,
    pub virtualization: String,
}

impl Question for TypeQuery {
    type Answer = Vec<String>;
    const IF_DENIED: Option<&str> =
        Some("instance requirements are matched against the built-in table, which may find more types than EC2 would");

    fn subject(&self) -> String {
        format!("list of {} instance types that meet a group's requirements", self.architecture)
    }

    fn lifetime(&self) -> Duration {
        Duration::from_hours(1)
    }

    async fn fetch(api: &Api, batch: &[Self]) -> Result<Vec<(Self, Vec<String>)>, CloudError> {
        let mut answers = Vec::new();
        for query in batch {
            // This call does not support these two limits, so the template applies them to its answer.
            let mut request = (*query.requirements.request).clone();
            request.on_demand_max_price_percentage_over_lowest_price = None;
            request.spot_max_price_percentage_over_lowest_price = None;
            let names = api.types_meeting(&request, &query.architecture, &query.virtualization).await?;
            if !names.is_empty() {
                answers.push((query.clone(), names));
            }
        }
        Ok(answers)
    }
}
