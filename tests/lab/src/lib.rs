//! Disposable clusters for tests, all on loopback.
//!
//! ```text
//!               ┌─► ControlPlane: etcd, kube-apiserver, kube-scheduler, kube-controller-manager
//!  Autoscaler ──┤        ▲
//!  (the binary) │     Kubelets: instances become Nodes, bound pods run
//!               │        │
//!               └─► Aws: a recording, fault-injecting proxy ─► moto
//! ```
//!
//! A [`World`] holds all of these; a [`ControlPlane`] also works alone. [`ClusterApi`] and [`GrpcProvider`] can
//! give a world's cluster its nodes in place of AWS.
//!
//! Every call blocks, and panics when it fails. Dropping a value kills its processes, and a test that panics keeps
//! their logs and prints where they are.

mod autoscaler;
mod aws;
mod browser;
mod cluster_api;
mod container;
mod expander;
mod grpc_provider;
mod host;
mod kubelets;
mod kubernetes;
mod nodes;
mod process;
mod programs;
mod prometheus;
mod wait;
mod web;
mod workload;
mod world;

pub use autoscaler::{Autoscaler, Invocation};
pub use aws::{Aws, Call, Group, Launch, Outcome, REGION, Sts};
pub use browser::Browser;
pub use cluster_api::{ApiVersion, ClusterApi, Controllers, GroupKind, MachineGroup};
pub use container::{Container, Image, NameServer, Pod, Registry, Volume};
pub use expander::Expander;
pub use grpc_provider::{Generation, GrpcGroup, GrpcProvider, Security};
pub use host::Port;
pub use kubelets::Kubelets;
pub use kubernetes::{Api, ApiRequest, ControlPlane};
pub use programs::{Program, on_path, output_of};
pub use prometheus::{Prometheus, Samples};
pub use wait::{until, until_some};
pub use web::Reply;
pub use workload::Workload;
pub use world::World;

/// The time in whole seconds, as both Kubernetes and AWS write it.
fn now() -> String {
    format!("{:.0}", k8s_openapi::jiff::Timestamp::now())
}
