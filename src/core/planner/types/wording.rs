//! Reasons as sentences, for logs and timelines.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::{
    GangShortfall, Halt, NoScaleUpInfo, NoScaleUpReason, PodRef, PriceSource, Purpose, RemovalReason, UnremovableReason,
};
use crate::model::Kind;
use crate::text::{counted, some_of};

impl Purpose {
    /// Says what the scale-up is for: the pods by name if there are any, and otherwise the purpose.
    pub fn or_for(self, pods: &[PodRef]) -> String {
        match pods.len() {
            0 => self.to_string(),
            count => format!("for {}: {}", counted(count, "pod"), some_of(pods.iter().map(|pod| &pod.key))),
        }
    }
}

/// The text is written to follow "raised the group".
impl Display for Purpose {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pods => "for pods that are being evicted",
            Self::Replicas => "for replicas that are yet to be created",
            Self::Request => "for a ProvisioningRequest",
            Self::Buffer => "for a CapacityBuffer",
            Self::Minimum => "to reach its minimum",
            Self::Reservation => "for a reservation",
            Self::Signal => "for a signal",
            Self::Forecast => "for the forecast",
            Self::Headroom => "for headroom",
            Self::Replacement => "for a replacement",
        })
    }
}

/// The text is written to follow "the node goes because".
impl Display for RemovalReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "it is empty",
            Self::Underutilized => "it is underused",
            Self::Unready => "it is not ready",
            Self::Consolidated => "its pods can run for less",
            Self::Expired => "it is older than --max-node-age",
            Self::Drifted => "its launch template is no longer its group's",
            Self::Requested => "an operator asked for that",
            Self::Rebalance => "AWS has recommended a rebalance for it",
            Self::Maintenance => "AWS has scheduled it for maintenance",
            Self::Interrupted => "AWS is taking it away",
        })
    }
}

impl Display for PriceSource {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cloud(at) => write!(f, "those read at {at}"),
            Self::BuiltIn(at) => write!(f, "the built-in ones of {} for us-east-1", at.timestamp().strftime("%F")),
            Self::Estimate(_) => {
                write!(f, "{:.0}% of the on-demand price", tideline_cloudprovider::SPOT_ESTIMATE * 100.0)
            }
            Self::Provider => f.write_str("those that the provider and the overlays give"),
            Self::Overlays => f.write_str("those of the overlays alone, as the provider has none"),
        }
    }
}

/// Counts the groups that give each reason, as Cluster Autoscaler's event does.
impl Display for NoScaleUpInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.gang {
            Some(gang) if self.refusals.is_empty() => return gang.fmt(f),
            Some(gang) => write!(f, "{gang}: ")?,
            None => {}
        }
        if self.refusals.iter().any(|(reason, _)| *reason == NoScaleUpReason::MaxNodesTotal) {
            return f.write_str(&NoScaleUpReason::MaxNodesTotal.reasons().concat());
        }
        let mut counts = BTreeMap::<String, usize>::new();
        for (reason, groups) in &self.refusals {
            for phrase in reason.reasons() {
                *counts.entry(phrase).or_default() += groups.len();
            }
        }
        if counts.is_empty() {
            return f.write_str("no node group is managed; see `tideline doctor`");
        }
        f.write_str(&counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect::<Vec<_>>().join(", "))
    }
}

impl Display for GangShortfall {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, needed, fitting, stuck } = self;
        write!(f, "gang {name} starts only with {} placed together", counted(*needed, "pod"))?;
        match stuck {
            Some(stuck) => write!(f, ", and there would be room for {fitting} but not for {stuck}"),
            None if fitting < needed => write!(f, ", and has only {fitting}"),
            None => f.write_str(", and one of its tasks lacks pods"),
        }
    }
}

impl Display for Halt {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooManyUnready => "Cluster is unhealthy",
            Self::NoNodes => "Cluster has no nodes.",
            Self::NoReadyNodes => "Cluster has no ready nodes.",
        })
    }
}

/// The text is written to follow "the node stays because".
impl Display for UnremovableReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotManaged => f.write_str("it is in no managed group"),
            Self::Annotated => f.write_str("it is annotated scale-down-disabled=true or do-not-disrupt=true"),
            Self::Paused(pause) => write!(f, "{pause} holds"),
            Self::Unreadable => f.write_str("it could not be decoded"),
            Self::KindUnavailable(Kind::Controls) => f.write_str("it cannot be read whether scale-down is paused"),
            Self::KindUnavailable(kind) => write!(f, "{kind:?} objects, which may reserve room on it, cannot be read"),
            Self::DeviceUseUnknown => f.write_str("it is not known which of its devices are in use"),
            Self::Starting => f.write_str("it is still starting"),
            Self::Suspended => f.write_str("it is suspended"),
            Self::UnreadyRemovalDisabled => f.write_str("it is not ready, and --scale-down-unready-enabled is off"),
            Self::BeingDeleted => f.write_str("it is already being removed"),
            Self::GroupAtMinimum => f.write_str("its group would fall below its minimum size"),
            Self::GroupBlocked(blocker) => write!(f, "its group cannot be scaled down, as {}", blocker.cause),
            Self::GroupOverMaximum => {
                f.write_str("its group is over its maximum size, and AWS would terminate a lighter instance with it")
            }
            Self::ResourceMinimum(resource) => write!(f, "the cluster would fall below its minimum of {resource}"),
            Self::ZonesWouldBeUneven => f.write_str("its group's zones would be uneven, and AZRebalance is active"),
            Self::Utilized { held_for: Some(holder), .. } => write!(f, "it holds room for {holder}"),
            Self::Utilized { utilization, threshold, held_for: None } => {
                let value = utilization.value * 100.0;
                let threshold = threshold * 100.0;
                write!(
                    f,
                    "{value:.0}% of its {} is requested, above the threshold of {threshold:.0}%",
                    utilization.resource
                )
            }
            Self::Blocked(pod, reason) => write!(f, "pod {pod} {reason}"),
            Self::NoRoomFor(pod) => write!(f, "no other node has room for {pod}"),
            Self::Cooldown => f.write_str("a --scale-down-delay-after-* has not passed"),
            Self::CloudViewStale => f.write_str("the node groups cannot be read"),
            Self::NotUnneededLongEnough { until, .. } => write!(f, "it must remain unneeded until {until}"),
            Self::AwaitsCompletion(pod) => write!(f, "pod {pod} has yet to finish"),
            Self::TooManyRemovals => f.write_str("no more removals may be under way at once"),
            Self::DisruptionBudget(reason) => {
                write!(f, "a --disruption-budget lets no more {} nodes go now", reason.name())
            }
            Self::EvictionCap { evictions } => {
                write!(f, "its {} would exceed --max-evictions-per-hour", counted(*evictions, "eviction"))
            }
            Self::Reserved(control) => write!(f, "it is needed for {control}"),
            Self::Signalled(signal, total) => write!(f, "it is needed for the {total} that {signal} asks for"),
            Self::Headroom => f.write_str("too little headroom would be left without it"),
            Self::BeingReplaced(reason) => write!(f, "it is about to be replaced, as {reason}"),
            Self::AwaitsReplacement => f.write_str("its replacement is not ready"),
            Self::ReplacementFailed => f.write_str("its replacement failed to launch"),
            Self::SavesTooLittle => f.write_str("replacing it no longer saves --consolidate-min-saving"),
            Self::NoLongerDue => f.write_str("it is no longer due for replacement, or not ready"),
            Self::InstanceRefresh => f.write_str("an EKS upgrade or an instance refresh is running in its group"),
            Self::RefreshUnknown => f.write_str("AWS has yet to say whether its group is being refreshed or upgraded"),
            Self::NoAllocatable(resource) => {
                write!(f, "it reports no allocatable {resource}, so its utilisation cannot be known")
            }
            Self::CannotGrow { need, refusal } => {
                write!(f, "{need}, and its group cannot grow: {}", refusal.reasons().join(", "))
            }
            Self::ScaleUpLimit => f.write_str("the limits on scale-up let this scan order no replacement for it"),
            Self::Postponed { until, why } => {
                write!(f, "its replacement is not tried again until {until}, having been given up as {why}")
            }
            Self::NotWorthwhileLongEnough { until } => {
                write!(f, "moving its pods must remain worthwhile until {until}")
            }
            Self::OtherChangesFirst => f.write_str("other nodes are being added, drained or replaced first"),
            Self::RecentlyUnremovable { until } => {
                write!(f, "it could not be emptied a moment ago, and is not tried again until {until}")
            }
        }
    }
}
