//! An external gRPC provider in Python, which shares no code with the autoscaler's client.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::host::Port;
use crate::kubelets::Fleet;
use crate::nodes::{self, OTHER_CLOUDS_CPU, OTHER_CLOUDS_MEMORY};
use crate::process::{Folder, Process};
use crate::programs::grpc_python;
use crate::world::World;

const GROUPS: &str = "provider-groups.json";

/// Which of the protocol's two wire formats the server speaks. It ignores the other's fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    Old,
    New,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Security {
    Plaintext,
    MutualTls,
}

/// A group as a test describes it.
#[derive(Clone, Debug)]
pub struct GrpcGroup(String, Value);

impl GrpcGroup {
    /// A group of up to ten nodes with 4 CPUs, at 0.2 an hour. They have the label `pool=<name>`.
    pub fn new(name: &str, size: u32) -> Self {
        let instances = Vec::from_iter((0..size).map(|number| format!("lab://{name}/{number}")));
        let state = json!({
            "max": 10, "size": size, "created": size, "instances": instances, "price": 0.2, "fails": false,
            "capacity": {"cpu": OTHER_CLOUDS_CPU, "memory": OTHER_CLOUDS_MEMORY, "pods": "110"}, "unneededSeconds": null,
        });
        Self(name.into(), state)
    }

    pub fn price(self, per_hour: f64) -> Self {
        self.with("price", per_hour.into())
    }

    /// Its options replace `--scale-down-unneeded-time`.
    pub fn unneeded_seconds(self, seconds: u32) -> Self {
        self.with("unneededSeconds", seconds.into())
    }

    /// Its instances are listed with an error, and never run.
    pub fn failing(self) -> Self {
        self.with("fails", true.into())
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self.1[field] = value;
        self
    }
}

pub struct GrpcProvider {
    process: Process,
    port: Port,
    security: Security,
    faults: BTreeMap<String, String>,
    folder: Arc<Folder>,
}

impl GrpcProvider {
    /// Starts the server. Its instances join the world's cluster, as nodes named `<group>-<number>`.
    pub fn start(world: &World, generation: Generation, security: Security, groups: &[GrpcGroup]) -> Self {
        let (folder, port) = (world.control_plane.folder.clone(), Port::reserve());
        folder.write("provider.py", include_str!("server.py"));
        folder.write("provider.proto", include_str!("provider.proto"));
        folder.write("common.proto", include_str!("common.proto"));
        let is_old = generation == Generation::Old;
        folder.write("generation.proto", if is_old { include_str!("old.proto") } else { include_str!("new.proto") });
        folder.write(GROUPS, Value::from_iter(groups.iter().map(|group| (&group.0, group.1.clone()))).to_string());
        folder.write("provider-faults.json", "{}");
        issue_certificates(&folder);
        let shared = folder.clone();
        world.kubelets.add_fleet(move || fleet(&read_groups(&shared)));
        Self { process: serve(&folder, &port, security), port, security, faults: BTreeMap::new(), folder }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Writes the file for `--cloud-config`.
    pub fn cloud_config(&self, timeout: &str) -> PathBuf {
        let mut text = format!("address: {}\ngrpc_timeout: {timeout}\n", self.address());
        if self.security == Security::MutualTls {
            for (key, file) in [("cert", "client.crt"), ("key", "client.key"), ("cacert", "ca.crt")] {
                text += &format!("{key}: {}/provider-{file}\n", self.folder.path().display());
            }
        }
        self.folder.write("provider.yaml", text)
    }

    /// Kills the server, runs `meanwhile`, and starts it again with the same groups.
    pub fn restart(&mut self, meanwhile: impl FnOnce()) {
        self.process.kill();
        meanwhile();
        self.process = serve(&self.folder, &self.port, self.security);
    }

    /// Replaces the authority and both certificates. The server then refuses the client's earlier one.
    pub fn rotate_certificates(&mut self) {
        let folder = self.folder.clone();
        self.restart(|| issue_certificates(&folder));
    }

    /// From now on a method gets this status code, such as `UNIMPLEMENTED`. An empty `group` stands for any.
    pub fn fail(&mut self, method: &str, group: &str, code: &str) {
        self.faults.insert(format!("{method} {group}"), code.into());
        self.write_faults();
    }

    /// From now on a method is carried out only well after the caller's deadline.
    pub fn delay(&mut self, method: &str) {
        self.fail(method, "", "late");
    }

    pub fn clear_faults(&mut self) {
        self.faults.clear();
        self.write_faults();
    }

    fn write_faults(&self) {
        // Renamed into place, since the server may be reading it.
        let draft = self.folder.write("provider-faults.draft", json!(self.faults).to_string());
        fs::rename(&draft, draft.with_extension("json")).expect("the faults can be written");
    }

    #[track_caller]
    pub fn size(&self, group: &str) -> u64 {
        read_groups(&self.folder)[group]["size"].as_u64().expect("the group exists")
    }

    /// The calls of a method as the server has decoded them, oldest first: `group`, `delta`, and for each of the `nodes`
    /// its name and its `pool` label.
    pub fn calls(&self, method: &str) -> Vec<Value> {
        let log = self.process.log();
        let calls = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        calls.filter(|call| call["method"] == method).collect()
    }
}

fn serve(folder: &Folder, port: &Port, security: Security) -> Process {
    let mut python = grpc_python();
    let security = if security == Security::Plaintext { "plaintext" } else { "mutual-tls" };
    let process = Process::spawn("provider", python.args(["provider.py", &port.address.to_string(), security]), folder);
    process.until("the provider serves", || std::net::TcpStream::connect(port.address).is_ok());
    process
}

fn read_groups(folder: &Folder) -> Value {
    let text = fs::read(folder.path().join(GROUPS)).expect("the groups were written");
    serde_json::from_slice(&text).expect("the groups are JSON")
}

fn fleet(groups: &Value) -> Fleet {
    let mut fleet = Fleet::new();
    for (group, state) in groups.as_object().into_iter().flatten().filter(|(_, state)| state["fails"] == false) {
        for id in state["instances"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            let name = id.trim_start_matches("lab://").replace('/', "-");
            fleet.insert(name.clone(), nodes::on_another_cloud(&name, group, id));
        }
    }
    fleet
}

fn issue_certificates(folder: &Folder) {
    let new_key = || KeyPair::generate().expect("a key can be made");
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "the provider's authority");
    let authority = CertifiedIssuer::self_signed(params, new_key()).expect("a certificate can be made");
    folder.write("provider-ca.crt", authority.pem());
    for holder in ["server", "client"] {
        let (key, params) =
            (new_key(), CertificateParams::new(["127.0.0.1".to_owned()]).expect("the address is valid"));
        let certificate = params.signed_by(&key, &authority).expect("a certificate can be made");
        folder.write(&format!("provider-{holder}.crt"), certificate.pem());
        folder.write(&format!("provider-{holder}.key"), key.serialize_pem());
    }
}
