//! A gRPC expander in Python, which shares no code with the autoscaler's client.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::Value;

use crate::ControlPlane;
use crate::host::Port;
use crate::process::{Folder, Process};
use crate::programs::grpc_python;

pub struct Expander {
    process: Process,
    port: Port,
    folder: Arc<Folder>,
}

impl Expander {
    /// Starts the expander. Its certificate is like one from `openssl req -x509`: self-signed, and marked as an
    /// authority's.
    pub fn start(control_plane: &ControlPlane) -> Self {
        let (folder, port) = (control_plane.folder.clone(), Port::reserve());
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).expect("the address is valid");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().expect("a key can be made");
        folder.write("expander.crt", params.self_signed(&key).expect("a certificate can be made").pem());
        folder.write("expander.key", key.serialize_pem());
        folder.write("expander.proto", include_str!("expander.proto"));
        let mut python = grpc_python();
        python.arg(folder.write("expander.py", include_str!("server.py"))).arg(port.address.to_string());
        let process = Process::spawn("expander", &mut python, &folder);
        process.until("the expander serves", || process.log().contains("serving"));
        Self { process, port, folder }
    }

    pub fn flags(&self) -> [String; 2] {
        let certificate = self.folder.path().join("expander.crt");
        [
            format!("--grpc-expander-url={}", self.port.address),
            format!("--grpc-expander-cert={}", certificate.display()),
        ]
    }

    /// From now on it keeps only this group.
    pub fn prefer(&self, group: &str) {
        self.folder.write("expander-order", group);
    }

    pub fn hang(&self) {
        self.prefer("hang");
    }

    pub fn kill(&self) {
        self.process.kill();
    }

    /// The options of each call, as it has decoded them.
    pub fn questions(&self) -> Vec<Value> {
        self.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
