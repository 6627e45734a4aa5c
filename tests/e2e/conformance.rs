//! The contract of `CloudProvider`, to which each provider is held over its own wire protocol.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use tideline_aws::{AwsConfig, AwsProvider};
use tideline_cloudprovider::{
    Capabilities, CloudErrorKind, CloudProvider, GroupOverrides, InstanceState, NodeGroup, ResizeRequest,
    TerminationRequest,
};
use tideline_clusterapi::{ClusterApiConfig, ClusterApiProvider, ManagementApi, ManagementError};
use tideline_externalgrpc::{ExternalGrpcConfig, ExternalGrpcProvider};
use tideline_lab::{
    Api, ApiVersion, ClusterApi, Generation, Group, GrpcGroup, GrpcProvider, MachineGroup, REGION, Security, World,
    until,
};
use tokio::runtime::Runtime;

use crate::support::*;

/// A provider whose cloud has the groups `first`, with two nodes, and `second`, with one. Each may have 0 to 10.
struct Subject<'a> {
    world: &'a World,
    runtime: &'a Runtime,
    provider: &'a dyn CloudProvider,
    /// The provider's names for the two groups, and a name that it might have given to a third.
    names: [&'a str; 3],
}

impl Subject<'_> {
    /// After `cut_off`, the cloud answers no call.
    fn conforms(&self, cut_off: impl FnOnce()) {
        self.reads_show_each_group_once();
        self.each_node_names_one_instance_of_its_own_group();
        self.a_repeated_resize_counts_once();
        self.a_termination_takes_the_named_instance_and_counts_once();
        self.a_termination_that_cannot_be_made_changes_nothing();
        cut_off();
        assert!(self.runtime.block_on(self.provider.groups()).is_err(), "a failure must not read as no groups");
        assert!(self.runtime.block_on(self.provider.groups_named(&[self.names[0].into()])).is_err());
    }

    fn reads_show_each_group_once(&self) {
        let [first, second, unknown] = self.names;
        let mut groups = self.runtime.block_on(self.provider.groups()).unwrap();
        groups.sort_by(|one, other| one.name.cmp(&other.name));
        let sizes = groups.iter().map(|it| (it.name.as_str(), it.min, it.desired, it.max, it.instances.len()));
        assert_eq!(Vec::from_iter(sizes), [(first, 0, 2, 10, 2), (second, 0, 1, 10, 1)]);
        for group in &groups {
            assert_eq!(group.template.as_ref().unwrap().machines[0].capacity["cpu"], 4000);
            assert_eq!(self.provider.details(&group.name).scale_down_blocker, None);
        }
        let named = self.runtime.block_on(self.provider.groups_named(&[second.into(), unknown.into()])).unwrap();
        assert_eq!(named, groups[1..]);
        assert!(self.provider.unreadable_groups().is_empty());
    }

    fn each_node_names_one_instance_of_its_own_group(&self) {
        let groups = [self.read(self.names[0]), self.read(self.names[1])];
        let nodes = [self.nodes("first"), self.nodes("second")];
        assert_eq!(nodes.each_ref().map(Vec::len), [2, 1]);
        for (position, nodes) in nodes.iter().enumerate() {
            for id in nodes.iter().map(|node| self.instance_of(node)) {
                let matches = groups.each_ref().map(|group| group.instances.iter().filter(|it| it.id == id).count());
                assert_eq!((matches[position], matches[1 - position]), (1, 0), "{id}");
            }
        }
    }

    fn a_repeated_resize_counts_once(&self) {
        let request = ResizeRequest::new(self.names[0], 2, 3);
        for _ in 0..2 {
            self.runtime.block_on(self.provider.resize(&request)).unwrap();
        }
        until("the new node has joined", || self.nodes("first").len() == 3);
        assert_eq!(self.sizes(), [3, 1]);
        assert!(self.runtime.block_on(self.provider.resize(&ResizeRequest::new(self.names[0], 3, 11))).is_err());
        assert_eq!(self.sizes(), [3, 1]);
    }

    fn a_termination_takes_the_named_instance_and_counts_once(&self) {
        let mut nodes = self.nodes("first");
        // A cloud that chose for itself would take the oldest or the newest.
        let request = self.termination(&nodes.remove(1));
        self.runtime.block_on(self.provider.terminate_instance(&request)).unwrap();
        let repeated = self.runtime.block_on(self.provider.terminate_instance(&request));
        assert!(repeated.as_ref().err().is_none_or(|error| error.kind == CloudErrorKind::NotFound), "{repeated:?}");
        let group = self.read(self.names[0]);
        assert!(group.instances.iter().all(|it| it.id != request.instance || it.state == InstanceState::Terminating));
        until("its node alone is gone", || self.nodes("first") == nodes);
        assert_eq!(self.sizes(), [2, 1]);
    }

    fn a_termination_that_cannot_be_made_changes_nothing(&self) {
        let unknown = TerminationRequest::new(self.names[0], "i-0123456789abcdef0");
        let error = self.runtime.block_on(self.provider.terminate_instance(&unknown)).unwrap_err();
        assert_eq!(error.kind, CloudErrorKind::NotFound, "{error}");

        let mut without_decrement = self.termination(&self.nodes("first")[0]);
        without_decrement.decrement = false;
        let result = self.runtime.block_on(self.provider.terminate_instance(&without_decrement));
        let expected =
            if self.capabilities().terminates_without_decrement { Ok(()) } else { Err(CloudErrorKind::Rejected) };
        assert_eq!(result.map_err(|error| error.kind), expected);
        assert_eq!(self.sizes(), [2, 1]);
    }

    fn capabilities(&self) -> Capabilities {
        self.runtime.block_on(self.provider.capabilities()).unwrap()
    }

    fn read(&self, name: &str) -> NodeGroup {
        self.runtime.block_on(self.provider.groups_named(&[name.into()])).unwrap().remove(0)
    }

    fn sizes(&self) -> [u32; 2] {
        [self.read(self.names[0]).desired, self.read(self.names[1]).desired]
    }

    fn nodes(&self, pool: &str) -> Vec<Value> {
        self.world.api().list(&format!("/api/v1/nodes?labelSelector=pool%3D{pool}"))
    }

    fn instance_of(&self, node: &Value) -> String {
        self.capabilities().matching.instance_id(text(&node["spec"]["providerID"])).into()
    }

    fn termination(&self, node: &Value) -> TerminationRequest {
        let mut request = TerminationRequest::new(self.names[0], self.instance_of(node));
        request.node = serde_json::from_value(node["metadata"].clone()).unwrap();
        request
    }
}

const NODES: [&str; 3] = ["first-0", "first-1", "second-0"];

#[test]
fn aws_conforms() {
    let (world, runtime) = (&world(), &Runtime::new().unwrap());
    world.add_group(Group::new("first", "m5.xlarge").size(2));
    world.add_group(Group::new("second", "m5.xlarge").size(1));
    let discovery_tags = vec![("k8s.io/cluster-autoscaler/enabled".into(), None)];
    let config = AwsConfig { discovery_tags, ..AwsConfig::default() };
    let provider = &runtime.block_on(async { AwsProvider::connect_to(config, world.aws.url(), REGION) }).unwrap();
    Subject { world, runtime, provider, names: ["first", "second", "third"] }.conforms(|| world.aws.deny(""));
}

#[test]
fn cluster_api_conforms() {
    let (world, runtime) = (&world(), &Runtime::new().unwrap());
    let cluster_api = ClusterApi::install(&world.control_plane, ApiVersion::V1beta2);
    let _controllers = cluster_api.start_controllers(world);
    cluster_api.add(&MachineGroup::new("first").size(2));
    cluster_api.add(&MachineGroup::new("second").size(1));
    world.wait_for_nodes(&NODES);
    let connection = Arc::new(Connection { api: world.api().clone(), is_cut_off: AtomicBool::new(false) });
    let provider = &ClusterApiProvider::new(connection.clone(), ClusterApiConfig::default());
    let names = ["MachineDeployment/fleet/first", "MachineDeployment/fleet/second", "MachineDeployment/fleet/third"];
    Subject { world, runtime, provider, names }.conforms(|| connection.is_cut_off.store(true, Ordering::Relaxed));
}

#[test]
fn external_grpc_conforms() {
    let (world, runtime) = (&world(), &Runtime::new().unwrap());
    let groups = [GrpcGroup::new("first", 2), GrpcGroup::new("second", 1)];
    let server = GrpcProvider::start(world, Generation::New, Security::Plaintext, &groups);
    world.wait_for_nodes(&NODES);
    let config = ExternalGrpcConfig {
        address: server.address().to_string(),
        tls: None,
        timeout: Duration::from_secs(60),
        default_options: GroupOverrides::default(),
        limited_gpu_types: Vec::new(),
    };
    let provider = &runtime.block_on(async { ExternalGrpcProvider::new(config, Arc::new(|_, _, _| {})) }).unwrap();
    Subject { world, runtime, provider, names: ["first", "second", "third"] }.conforms(|| drop(server));
}

/// The lab's connection to the management cluster.
struct Connection {
    api: Api,
    is_cut_off: AtomicBool,
}

impl Connection {
    async fn send(&self, method: &'static str, path: &str, body: Option<Value>) -> Result<Vec<u8>, ManagementError> {
        if self.is_cut_off.load(Ordering::Relaxed) {
            return Err(ManagementError { status: None, message: "the connection is cut off".into() });
        }
        let (api, path) = (self.api.clone(), path.to_owned());
        let reply =
            tokio::task::spawn_blocking(move || api.request(method, &path, body.as_ref())).await.unwrap().unwrap();
        if reply.status.is_success() {
            return Ok(reply.body.into_bytes());
        }
        Err(ManagementError { status: Some(reply.status.as_u16()), message: reply.body })
    }
}

#[async_trait::async_trait]
impl ManagementApi for Connection {
    async fn get(&self, path: &str) -> Result<Vec<u8>, ManagementError> {
        self.send("GET", path, None).await
    }

    async fn put(&self, path: &str, object: &Value) -> Result<(), ManagementError> {
        self.send("PUT", path, Some(object.clone())).await.map(drop)
    }
}
