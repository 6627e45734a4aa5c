//! Resizes a group, and deletes an instance.
//!
//! The protocol has no preconditions, and each write changes the size by a delta. So a write is sent once, and only just
//! after the server has confirmed the state that it is meant for.

use tideline_cloudprovider::{CloudError, CloudErrorKind, NodeMetadata, ResizeRequest, TerminationRequest};
use tonic::Code;

use crate::messages::{DeleteNodes, Empty, GroupForNode, GroupForNodeRequest, InstanceStatus, Node, SizeChange};
use crate::reader::Reader;

/// Cluster Autoscaler gives this to the stand-in for the Node of an instance that has none.
const STAND_IN_ANNOTATION: (&str, &str) = ("k8s.io/cluster-autoscaler/fake-node-reason", "unregistered");

pub(crate) async fn resize(reader: &Reader, request: &ResizeRequest) -> Result<(), CloudError> {
    let group = &request.group;
    let [from, to] = [request.from, request.to].map(|size| i32::try_from(size).unwrap_or(i32::MAX));
    let size = reader.client.target_size(group).await?;
    if size == to {
        return Ok(());
    }
    if size != from {
        return Err(CloudError::transient(format!(
            "the target size of group {group} is {size} by now, and not {from}"
        )));
    }
    if to < from && (to as usize) < present(&reader.instances(group).await?) {
        return Err(CloudError::transient(format!(
            "at a target size of {to}, the server would choose an instance of {group} to delete"
        )));
    }
    let method = if to > from { "NodeGroupIncreaseSize" } else { "NodeGroupDecreaseTargetSize" };
    let answer = reader.client.call(method, SizeChange { delta: to - from, id: group.clone() }).await;
    reader.note_write();
    answer.map(|Empty {}| ()).map_err(|failure| {
        // This is how a server passes on any error of its cloud. Its work has ended, so another group may have its turn.
        let is_the_clouds_error = failure.code == Some(Code::Unknown);
        failure.into_error(if is_the_clouds_error { CloudErrorKind::Rejected } else { CloudErrorKind::Uncertain })
    })
}

pub(crate) async fn terminate(reader: &Reader, request: &TerminationRequest) -> Result<(), CloudError> {
    let TerminationRequest { group, instance, .. } = request;
    if !request.decrement {
        return Err(CloudError::rejected("the protocol deletes an instance only together with a lower size"));
    }
    match reader.instances(group).await?.iter().find(|listed| listed.id == *instance) {
        None => {
            return Err(CloudError::new(CloudErrorKind::NotFound, format!("group {group} has no instance {instance}")));
        }
        Some(listed) if listed.state() == InstanceStatus::DELETING => return Ok(()),
        Some(_) => {}
    }
    let node = node_of(request);
    if request.node.is_some() {
        let GroupForNode { group: found } =
            reader.client.read("NodeGroupForNode", GroupForNodeRequest { node: Some(node.clone()) }).await?;
        let found = found.unwrap_or_default().id;
        if found != *group {
            return Err(CloudError::rejected(format!(
                "the server lists node {} in group {group}, but says that its group is {found:?}",
                node.name
            )));
        }
    }
    let answer = reader.client.call("NodeGroupDeleteNodes", DeleteNodes { nodes: vec![node], id: group.clone() }).await;
    reader.note_write();
    // After an error of its cloud the server may have deleted the instance all the same, so its node must take no pod.
    let Empty {} = answer.map_err(|failure| failure.into_error(CloudErrorKind::Uncertain))?;
    reader.note_deletion(group, instance);
    Ok(())
}

fn node_of(TerminationRequest { instance, node, .. }: &TerminationRequest) -> Node {
    let provider_id = instance.clone();
    match node.clone() {
        Some(NodeMetadata { name, labels, annotations, .. }) => Node { provider_id, name, labels, annotations },
        None => {
            let annotations = [(STAND_IN_ANNOTATION.0.into(), STAND_IN_ANNOTATION.1.into())].into();
            Node { provider_id, name: instance.clone(), annotations, ..Node::default() }
        }
    }
}

fn present(instances: &[crate::messages::Instance]) -> usize {
    instances.iter().filter(|instance| instance.state() != InstanceStatus::DELETING).count()
}
