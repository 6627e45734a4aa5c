//! Notices as sentences, for logs, events and timelines.

use std::fmt::{self, Display, Formatter};

use tideline_cloudprovider::notation::format_duration;

use super::{ControlState, InterruptionKind, Notice, RemovalInfo, RemovalReason, Resize};
use crate::model::{CONTROLS_CONFIG_MAP, Control, Request, Resource, keys};
use crate::text::{counted, some_of};

impl Display for Notice {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::GroupFound { group, min, max, desired } => {
                write!(f, "managing group {group}: size {desired}, min {min}, max {max}")
            }
            Self::GroupLost { group } => write!(f, "group {group} is gone, or no longer managed"),
            Self::GroupWarning { group, warning } => write!(f, "group {group}: {warning}"),
            Self::ReplyIncomplete { group, instance: None } => {
                write!(f, "the cloud's reply lacks group {group}, which is read again before it is taken to be gone")
            }
            Self::ReplyIncomplete { group, instance: Some(instance) } => {
                write!(
                    f,
                    "the cloud's reply lacks instance {instance}, whose node is alive, so group {group} is read again"
                )
            }
            Self::WriteRefused { group, refusal } => write!(f, "group {group}: refused {refusal}; {}", refusal.fix()),
            Self::CloudUnreadable(error) => write!(f, "cannot read the node groups, and will keep trying: {error}"),
            Self::CloudReadable => f.write_str("the node groups can be read again"),
            Self::Expander(remark) => remark.fmt(f),
            Self::ScalingUp(Resize { group, from, to, .. }) => write!(f, "raising group {group} from {from} to {to}"),
            Self::ScaledUp { resize: Resize { group, from, to, max, .. }, pods, purpose, .. } => {
                write!(f, "raised group {group} from {from} to {to} (max {max}) {}", purpose.or_for(pods))
            }
            Self::ScaleUpFailed { group, nodes, failure, backoff_duration, .. } => {
                let nodes = counted(*nodes as usize, "node");
                let backoff = format_duration(*backoff_duration);
                write!(f, "group {group} failed to add {nodes} and is in backoff for {backoff}: {failure}")
            }
            Self::CapacityCancelled { group, from, to } => {
                write!(f, "lowered group {group} from {from} to {to}, cancelling capacity that never launched")
            }
            Self::CordonedToCancel { group, nodes } => write!(
                f,
                "cordoning the idle nodes of group {group} ({}) for a moment, to cancel capacity that never launched",
                some_of(nodes.iter())
            ),
            Self::NodeUncordoned { node } => write!(f, "uncordoned node {node}"),
            Self::CapacityOwed { group, units, waited, words } => write!(
                f,
                "group {group} has been {units} short of its desired size for {}, and {}; {}",
                counted((waited.as_secs() / 3600) as usize, "hour"),
                words.owed_capacity_risk,
                words.fix_owed_capacity
            ),
            Self::TerminationsAbandoned { group, instances } => {
                write!(f, "took back the unfinished termination of {} in group {group}", some_of(instances.iter()))
            }
            Self::UnregisteredRemoved { group, instance, .. } => {
                write!(f, "terminated instance {instance} of group {group}, which has no node")
            }
            Self::UnregisteredRemovalFailed { group, instance, error, .. } => {
                write!(f, "cannot terminate instance {instance} of group {group}, which has no node: {error}")
            }
            Self::RemovalStarted { removal, pods, .. } if removal.reason > RemovalReason::Unready => {
                let RemovalInfo { node, group, .. } = removal;
                let reason = removal.why();
                let pods = counted(pods.len(), "pod");
                write!(f, "removing node {node} of group {group} as {reason}; there is room for its {pods}")
            }
            Self::RemovalStarted { removal, pods, .. } if pods.is_empty() => {
                write!(f, "removing empty node {} of group {}", removal.node, removal.group)
            }
            Self::RemovalStarted { removal, utilization, pods } => {
                let percent = utilization.value * 100.0;
                let resource = &utilization.resource;
                write!(f, "removing node {} of group {} at {percent:.0}% {resource}; ", removal.node, removal.group)?;
                write!(f, "there is room elsewhere for {}", some_of(pods.iter()))
            }
            Self::NodeMarked { node } => write!(f, "tainted node {node} for removal"),
            Self::PodEvicted { node, pod, .. } => write!(f, "evicted pod {} from node {node}", pod.key),
            Self::EvictionFailed { node, pod, error } => {
                write!(f, "cannot evict pod {} from node {node}: {error}", pod.key)
            }
            Self::NodeRemoved { removal, .. } => {
                write!(f, "removed node {} (instance {}) of group {}", removal.node, removal.instance, removal.group)
            }
            Self::RemovalFailed { removal, why } if removal.reason == RemovalReason::Interrupted => {
                write!(f, "the drain of node {} has not finished: {why}", removal.node)
            }
            Self::RemovalFailed { removal, why } => write!(f, "aborted the removal of node {}: {why}", removal.node),
            Self::NodeRestored { node } => write!(f, "put node {node} back into service"),
            Self::NodeRestoredInPart { node } => write!(
                f,
                "took the taint off node {node}, but its annotation {} was damaged; unless they are yours, uncordon it \
                 and remove its label {}",
                keys::REMOVAL_RECORD,
                keys::EXCLUDE_FROM_LOAD_BALANCERS
            ),
            Self::NodeRestoreFailed { node, error } => {
                write!(f, "cannot put node {node} back into service, and will keep trying: {error}")
            }
            Self::PricesRead { capacity_type, types } => {
                write!(f, "read the {} prices of {} from AWS", capacity_type.name(), counted(*types, "instance type"))
            }
            Self::PricesUnreadable { capacity_type, error, fallback } => {
                write!(f, "cannot read {} prices, so using {fallback}: {error}", capacity_type.name())
            }
            Self::OverlayIgnored { overlay, fault } => write!(f, "overlay {overlay} is ignored: {fault}"),
            Self::StatusFailed { kind, error } => {
                write!(f, "cannot set the status of {}, and will keep trying: {error}", Resource::of(*kind).plural)
            }
            Self::DeletionCostRefused { namespace, error } => write!(
                f,
                "pod deletion costs stay as they are in namespace {namespace}, and in any other that refuses; \
                 grant `get` and `patch` on pods, as deploy/deletion-cost.yaml does: {error}"
            ),
            Self::Verdict { kind, key, message } => write!(f, "{} {key}: {message}", Resource::of(*kind).name),
            Self::Recycling { node, reason } => write!(f, "replacing node {node}, as {reason}"),
            Self::Consolidating { nodes, new_nodes, before, after } => {
                write!(f, "moving the pods of {} (${before:.3}/h) to ", some_of(nodes.iter()))?;
                match new_nodes {
                    Some((group, count)) => write!(f, "{} of group {group}", counted(*count as usize, "new node"))?,
                    None => f.write_str("existing nodes")?,
                }
                write!(f, ", which saves ${:.3}/h", before - after)
            }
            Self::ReplacementDropped { nodes, why } => {
                write!(f, "keeping {} after all, as {why}", some_of(nodes.iter()))
            }
            Self::Interrupted { node, interruption } => match interruption {
                InterruptionKind::Rebalance => write!(f, "AWS recommends a rebalance for Spot node {node}"),
                InterruptionKind::Maintenance => write!(f, "AWS has scheduled node {node} for maintenance"),
                InterruptionKind::Reclaimed => write!(f, "AWS is taking Spot node {node} back, so it is drained now"),
                InterruptionKind::Terminating => write!(f, "AWS is terminating node {node}, so it is drained now"),
            },
            Self::NodeVacated { node } => write!(f, "drained node {node}, whose instance is left to AWS"),
            Self::QueueUnusable(error) => write!(f, "--interruption-queue does not work: {error}"),
            Self::SignalChanged(report) => report.fmt(f),
            Self::ControlBegan { control: Control { request: Request::Reserve(reservation), origin, .. }, .. } => {
                write!(f, "{reservation}{origin} has been accepted")
            }
            Self::ControlBegan { control, .. } => write!(f, "{control} has begun"),
            Self::ControlEnded { control, how, .. } => match (how, &control.request, &control.ended_by) {
                (ControlState::Expired, ..) => write!(f, "{control} has expired"),
                (ControlState::Done, Request::Drain { .. }, _) => write!(f, "{control} is over, as the node is gone"),
                (ControlState::Done, ..) => write!(f, "{control} has ended the group's backoff, if it had one"),
                (.., Some(who)) => write!(f, "{control} was ended by {who}"),
                (.., None) => write!(f, "{control} has ended, as its entry was deleted or changed"),
            },
            Self::ControlMalformed { entry, problem, pause } => {
                write!(f, "entry {entry:?} of ConfigMap {CONTROLS_CONFIG_MAP} is malformed: {problem}")?;
                pause.as_ref().map_or(Ok(()), |pause| write!(f, "; until it is mended or deleted, {pause} holds"))
            }
            Self::SurgeStarted { node, pod } => {
                write!(
                    f,
                    "starting a replacement for pod {}, its Deployment's only ready one, on draining node {node}",
                    pod.key
                )
            }
            Self::PodSurged { node, pod, replacement } => {
                write!(f, "pod {replacement} is ready, and replaces pod {}, which leaves node {node}", pod.key)
            }
            Self::SurgeFailed { pod, why, .. } => {
                write!(f, "pod {} gets no replacement in advance, so the usual rules apply to it: {why}", pod.key)
            }
        }
    }
}
