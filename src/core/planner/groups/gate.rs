//! The last check before every write to a group.
//!
//! The rest of the planner should never ask for a write that fails here. When it does, because the cloud has answered
//! badly or because of a fault of ours, the write is dropped and the operator is told.

use super::ownership::Ownership;
use crate::model::{Key, Name};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::WriteRefusal;

/// A write to a group that is about to be sent.
#[derive(Clone, Debug)]
pub(in crate::planner) enum Write {
    SetDesired {
        to: u32,
    },
    Terminate {
        instance: Name,
        /// The capacity units by which the call lowers the desired size.
        decrement: u32,
        occupancy: Occupancy,
    },
    Protect,
}

/// What the cluster shows of an instance that is to be terminated.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::planner) enum Occupancy {
    /// Its node runs nothing but DaemonSet and mirror pods.
    Idle,
    /// Its node runs this pod, which a termination would kill.
    Runs(Key),
    NoNode {
        /// It was launched because we raised its group.
        ordered_by_us: bool,
        /// A node that names no instance, and so could be this one's.
        possible_node: Option<Name>,
    },
}

/// What the cloud has said of the group, and what the cluster shows of it.
#[derive(Clone, Debug)]
pub(super) struct Evidence {
    pub ownership: Ownership,
    pub desired: u32,
    /// The weight of each instance that has a node and is to stay, whether or not the last reply listed it.
    pub live_weights: Vec<u32>,
    /// An instance that the cloud could pick if the desired size dropped, and that is not known to be idle.
    pub instance_at_risk: Option<Name>,
}

/// Refuses a write that the evidence speaks against, unless a test has lifted the safeguard behind the refusal.
pub(super) fn check(write: &Write, evidence: &Evidence) -> Result<(), WriteRefusal> {
    match judge(write, evidence) {
        Err(refusal) if safeguard_of(&refusal).holds() => Err(refusal),
        _ => Ok(()),
    }
}

/// The safeguard that a refusal belongs to.
fn safeguard_of(refusal: &WriteRefusal) -> Safeguard {
    match refusal {
        WriteRefusal::BelowLiveNodes { .. }
        | WriteRefusal::InstanceAtRisk { .. }
        | WriteRefusal::InstanceIsBusy { .. } => Safeguard::CheckEveryWrite,
        WriteRefusal::OtherCluster { .. }
        | WriteRefusal::NotKnownToBeOurs { .. }
        | WriteRefusal::MayHaveANode { .. } => Safeguard::TouchOnlyWhatIsOurs,
    }
}

fn judge(write: &Write, evidence: &Evidence) -> Result<(), WriteRefusal> {
    if let Ownership::OtherCluster(cluster) = &evidence.ownership {
        return Err(WriteRefusal::OtherCluster { cluster: cluster.clone() });
    }
    match write {
        Write::SetDesired { to } => {
            check_size(*to, evidence)?;
            match &evidence.instance_at_risk {
                Some(instance) if *to < evidence.desired => {
                    Err(WriteRefusal::InstanceAtRisk { size: *to, instance: instance.clone() })
                }
                _ => Ok(()),
            }
        }
        Write::Terminate { instance, decrement, occupancy } => {
            check_occupancy(instance.clone(), occupancy, &evidence.ownership)?;
            if *decrement > 0 { check_size(evidence.desired.saturating_sub(*decrement), evidence) } else { Ok(()) }
        }
        Write::Protect => Ok(()),
    }
}

/// Refuses a size at which the cloud would terminate a live node.
///
/// A weighted group may stay over its size by less than its lightest instance, as the cloud then terminates none.
fn check_size(size: u32, evidence: &Evidence) -> Result<(), WriteRefusal> {
    let weights = &evidence.live_weights;
    let excess = weights.iter().map(|weight| u64::from(*weight)).sum::<u64>().saturating_sub(size.into());
    if weights.iter().any(|weight| u64::from(*weight) <= excess) {
        return Err(WriteRefusal::BelowLiveNodes { size, live_nodes: weights.len() });
    }
    Ok(())
}

fn check_occupancy(instance: Name, occupancy: &Occupancy, ownership: &Ownership) -> Result<(), WriteRefusal> {
    match occupancy {
        Occupancy::Idle => Ok(()),
        Occupancy::Runs(pod) => Err(WriteRefusal::InstanceIsBusy { instance, pod: pod.clone() }),
        Occupancy::NoNode { possible_node: Some(node), .. } => {
            Err(WriteRefusal::MayHaveANode { instance, node: node.clone() })
        }
        Occupancy::NoNode { ordered_by_us: false, .. } if *ownership != Ownership::ThisCluster => {
            Err(WriteRefusal::NotKnownToBeOurs { instance })
        }
        Occupancy::NoNode { .. } => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(desired: u32, live_weights: &[u32]) -> Evidence {
        let live_weights = live_weights.to_vec();
        Evidence { ownership: Ownership::ThisCluster, desired, live_weights, instance_at_risk: None }
    }

    fn terminate(decrement: u32, occupancy: Occupancy) -> Write {
        Write::Terminate { instance: "i-1".into(), decrement, occupancy }
    }

    fn no_node(ordered_by_us: bool, possible_node: Option<&str>) -> Occupancy {
        Occupancy::NoNode { ordered_by_us, possible_node: possible_node.map(Name::new) }
    }

    #[test]
    fn each_write_is_allowed_or_refused_by_its_evidence() {
        let set = |to| Write::SetDesired { to };
        let busy = || Evidence { instance_at_risk: Some("i-2".into()), ..group(5, &[1, 1]) };
        let unproven = || Evidence { ownership: Ownership::Unproven, ..group(1, &[]) };
        let foreign = || Evidence { ownership: Ownership::OtherCluster("bank".into()), ..group(1, &[]) };
        let table = [
            (set(5), group(4, &[1; 4]), None),
            (set(4), group(1, &[1; 4]), None),
            (set(2), group(1, &[1; 4]), Some("below_live_nodes")),
            (set(3), group(2, &[2, 2]), None),
            (set(3), group(2, &[2, 1, 1]), Some("below_live_nodes")),
            (set(1), group(0, &[u32::MAX; 2]), Some("below_live_nodes")),
            (set(0), group(3, &[]), None),
            (set(2), group(5, &[1, 1]), None),
            (set(2), busy(), Some("instance_at_risk")),
            (set(6), busy(), None),
            (set(2), unproven(), None),
            (set(2), foreign(), Some("other_cluster")),
            (terminate(1, Occupancy::Idle), busy(), None),
            (terminate(1, Occupancy::Idle), group(3, &[1, 1]), None),
            (terminate(1, Occupancy::Idle), group(2, &[1, 1]), Some("below_live_nodes")),
            (terminate(0, Occupancy::Idle), group(1, &[1, 1]), None),
            (terminate(1, Occupancy::Runs(Key::new("shop", "web"))), group(3, &[]), Some("instance_is_busy")),
            (terminate(1, no_node(false, None)), group(1, &[]), None),
            (terminate(1, no_node(false, None)), unproven(), Some("not_known_to_be_ours")),
            (terminate(0, no_node(false, None)), unproven(), Some("not_known_to_be_ours")),
            (terminate(1, no_node(true, None)), unproven(), None),
            (terminate(1, no_node(true, Some("rancher-1"))), group(1, &[]), Some("may_have_a_node")),
            (terminate(1, no_node(true, None)), foreign(), Some("other_cluster")),
            (Write::Protect, unproven(), None),
            (Write::Protect, foreign(), Some("other_cluster")),
        ];
        for (write, evidence, expected) in &table {
            let refusal = check(write, evidence).err();
            assert_eq!(refusal.as_ref().map(WriteRefusal::reason), *expected, "{write:?} on {evidence:?}");
        }
        let mut tested = Vec::from_iter(table.iter().filter_map(|(_, _, reason)| *reason));
        tested.retain(|reason| !WriteRefusal::REASONS.contains(reason));
        assert_eq!(tested, [""; 0], "the metric starts every reason at zero");
    }
}
