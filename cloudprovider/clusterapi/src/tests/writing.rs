//! Single writes, and when they are refused.

use serde_json::Value;
use tideline_cloudprovider::{CloudErrorKind, CloudProvider, NodeMetadata, ResizeRequest, TerminationRequest};

use super::server::{MARK, Server, Store, WEB};

/// A request to delete the Machine, whose node of the same name is idle.
pub fn termination(machine: &str) -> TerminationRequest {
    let (mut request, mut node) = (TerminationRequest::new(WEB, machine), NodeMetadata::default());
    node.name = machine.into();
    request.node = Some(node);
    request
}

fn replicas(server: &Server) -> u64 {
    server.store().replicas("web")
}

fn marked(server: &Server) -> Vec<Value> {
    let machines = server.store().all("Machine").into_iter();
    machines
        .filter(|it| it["metadata"]["annotations"][MARK].is_string())
        .map(|it| it["metadata"]["name"].clone())
        .collect()
}

#[tokio::test]
async fn a_resize_changes_only_the_size_that_it_was_meant_for_and_deletes_nothing() {
    let server = Server::with_web(3);
    let resize = async |from, to| {
        let result = server.provider().resize(&ResizeRequest::new(WEB, from, to)).await;
        (result.map_err(|error| error.kind), replicas(&server))
    };
    assert_eq!(resize(2, 4).await, (Err(CloudErrorKind::Transient), 3));
    assert_eq!(resize(3, 2).await, (Err(CloudErrorKind::Transient), 3));
    assert_eq!(resize(3, 5).await, (Ok(()), 5));
    assert_eq!(resize(5, 3).await, (Ok(()), 3));
}

#[tokio::test(start_paused = true)]
async fn a_second_machine_is_marked_only_once_the_first_is_being_deleted() {
    let server = Server::with_web(3);
    let terminate = async |machine| {
        server.store().change("web", |web| web["status"]["observedGeneration"] = web["metadata"]["generation"].clone());
        let result = server.provider().terminate_instance(&termination(machine)).await;
        (result.is_ok(), replicas(&server), marked(&server).len())
    };
    assert_eq!(terminate("web-2").await, (true, 2, 1));
    assert_eq!(terminate("web-2").await, (true, 2, 1));
    assert_eq!(terminate("web-1").await, (false, 2, 1));
    server.store().change("web-2", |machine| machine["metadata"]["deletionTimestamp"] = "now".into());
    assert_eq!(terminate("web-1").await, (true, 1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_termination_that_could_take_another_machine_writes_nothing() {
    type Change = fn(&mut Store);
    let changes: [(Change, &str); 6] = [
        (|store| store.annotate("web-0", MARK, "tideline-1"), "still has a delete mark"),
        (
            |store| store.change("web-0", |it| it["metadata"]["deletionTimestamp"] = "now".into()),
            "2 Machines for its 3",
        ),
        (|store| store.change("web", |it| it["spec"]["replicas"] = 2.into()), "3 Machines for its 2"),
        (|store| store.change("web", |it| it["spec"]["minReadySeconds"] = 5.into()), "has yet to act"),
        (|store| store.change("web-1", |it| it["status"]["nodeRef"]["name"] = "other".into()), "has node other"),
        (|store| store.annotate("web", "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size", "3"), "minimum"),
    ];
    for (change, words) in changes {
        let server = Server::with_web(3);
        change(&mut server.store());
        let before = (replicas(&server), marked(&server));
        let error = server.provider().terminate_instance(&termination("web-1")).await.unwrap_err();
        assert!(error.message.contains(words), "{error}");
        assert_eq!((replicas(&server), marked(&server)), before);
    }
}

#[tokio::test]
async fn only_an_autoscalers_marks_are_taken_off() {
    let server = Server::with_web(3);
    for (machine, mark) in [("web-0", "tideline-1"), ("web-1", "2026-01-05 10:00:00 +0000 UTC"), ("web-2", "yes")] {
        server.store().annotate(machine, MARK, mark);
    }
    server.provider().abandon_terminations(WEB).await.unwrap();
    assert_eq!(marked(&server), ["web-2"]);
}
