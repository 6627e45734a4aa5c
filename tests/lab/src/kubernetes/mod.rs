//! A real Kubernetes control plane, with RBAC on and without kubelets.

mod api;
mod audit;
mod rbac;

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use self::api::ADMIN_TOKEN;
pub use self::api::Api;
pub use self::audit::ApiRequest;
use crate::host::{Port, Slot};
use crate::process::{Folder, Process};
use crate::programs::{Program, chosen_kubernetes};
use crate::web::Client;

/// Node lifecycle is left out, since nothing sends heartbeats.
const CONTROLLERS: &str = "deployment,replicaset,daemonset,statefulset,job,disruption,persistentvolume-binder,\
    horizontalpodautoscaling,resourceclaim-controller";

/// etcd and an API server, to which a scheduler and controllers can be added:
/// `ControlPlane::start().with_scheduler(&[])`.
pub struct ControlPlane {
    // Processes come first, so that they end before their ports and files are given up.
    clients: Vec<Process>,
    api_server: Process,
    etcd: Process,
    api: Api,
    ports: Ports,
    _data: TempDir,
    pub(crate) folder: Arc<Folder>,
    _slot: Option<Slot>,
}

struct Ports {
    api: Port,
    etcd: Port,
    etcd_peer: Port,
}

impl Ports {
    fn api_url(&self) -> String {
        format!("https://{}", self.api.address)
    }
}

impl ControlPlane {
    /// Waits for a turn on this machine, then until the API server is ready.
    pub fn start() -> Self {
        Self::start_in(Some(Slot::wait()))
    }

    /// Starts a second control plane within this one's turn. Tests that each waited for a second turn could wait for ever.
    pub fn start_another(&self) -> Self {
        Self::start_in(None)
    }

    fn start_in(_slot: Option<Slot>) -> Self {
        let folder = Arc::new(Folder::new());
        let _data = TempDir::with_prefix("tideline-etcd-").expect("a temporary folder can be made");
        let ports = Ports { api: Port::reserve(), etcd: Port::reserve(), etcd_peer: Port::reserve() };
        let certificate = write_server_files(&folder);
        let api = Api(Client::new(&ports.api_url(), vec![certificate]));
        let etcd = start_etcd(&ports, &_data, &folder);
        let api_server = start_api_server(&ports, &api, &folder);
        if let Some(chosen) = chosen_kubernetes() {
            assert_eq!(api.get("/version")["gitVersion"], format!("v{chosen}"), "another version is running");
        }
        Self { clients: Vec::new(), api_server, etcd, api, ports, _data, folder, _slot }
    }

    /// Adds kube-scheduler, with these further flags.
    pub fn with_scheduler(self, flags: &[&str]) -> Self {
        self.with_client(Program::Scheduler, flags)
    }

    /// Adds kube-controller-manager, with the controllers for workloads, disruption budgets and claims.
    pub fn with_controllers(self) -> Self {
        self.with_client(Program::ControllerManager, &[&format!("--controllers={CONTROLLERS}")])
    }

    fn with_client(mut self, program: Program, flags: &[&str]) -> Self {
        let mut command = program.command();
        command.arg("--kubeconfig").arg(self.admin_kubeconfig());
        command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000"]);
        self.clients.push(Process::spawn(program.name(), command.args(flags), &self.folder));
        self
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    pub fn address(&self) -> SocketAddr {
        self.ports.api.address
    }

    /// The process ids of the API server and of etcd.
    pub fn server_pids(&self) -> [u32; 2] {
        [self.api_server.id(), self.etcd.id()]
    }

    /// The certificate that clients must trust, as PEM.
    pub fn authority(&self) -> String {
        fs::read_to_string(self.folder.path().join("server.crt")).expect("the certificate was written")
    }

    /// Kills the API server, runs `meanwhile`, and starts it again on the same port.
    pub fn restart_api_server(&mut self, meanwhile: impl FnOnce()) {
        self.api_server.kill();
        meanwhile();
        self.api_server = start_api_server(&self.ports, &self.api, &self.folder);
    }

    /// Writes a file that lasts as long as the control plane.
    pub fn write_file(&self, name: &str, text: &str) -> PathBuf {
        self.folder.write(name, text)
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.kubeconfig("admin", ADMIN_TOKEN)
    }

    /// A kubeconfig for a service account that exists.
    pub fn service_account_kubeconfig(&self, namespace: &str, account: &str) -> PathBuf {
        self.kubeconfig(account, &self.token(namespace, account, &json!({})))
    }

    /// A token for a service account that exists. `spec` is that of a TokenRequest.
    pub fn token(&self, namespace: &str, account: &str, spec: &Value) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let issued = self.api.create(&path, &json!({"spec": spec}));
        issued["status"]["token"].as_str().expect("a token was issued").to_owned()
    }

    /// Gives a service account in kube-system exactly what Cluster Autoscaler's chart grants, less the `withheld`
    /// resources, and returns its kubeconfig. A second call changes the account's permissions.
    pub fn chart_kubeconfig(&self, account: &str, withheld: &[&str]) -> PathBuf {
        for object in rbac::chart_objects(account, withheld) {
            self.api.apply(&object);
        }
        self.service_account_kubeconfig(rbac::NAMESPACE, account)
    }

    fn kubeconfig(&self, user: &str, token: &str) -> PathBuf {
        let cluster =
            json!({"server": self.ports.api_url(), "certificate-authority": self.folder.path().join("server.crt")});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
            "current-context": "lab",
        });
        // Renamed into place, since a process that was just started may be reading the earlier copy.
        let path = self.folder.path().join(format!("{user}.kubeconfig"));
        fs::rename(self.folder.write("draft", config.to_string()), &path).expect("the kubeconfig can be written");
        path
    }

    /// Every finished request by a service account, oldest first.
    pub fn requests(&self) -> Vec<ApiRequest> {
        audit::parse(&fs::read_to_string(self.folder.path().join("audit.log")).unwrap_or_default())
    }
}

/// Writes what the API server's flags name, and returns its certificate.
fn write_server_files(folder: &Folder) -> Vec<u8> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate can be made");
    folder.write("server.crt", identity.cert.pem());
    folder.write("server.key", identity.signing_key.serialize_pem());
    folder.write("server.pub", identity.signing_key.public_key_pem());
    folder.write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
    folder.write("audit-policy.json", audit::policy().to_string());
    identity.cert.der().to_vec()
}

fn start_etcd(ports: &Ports, data: &TempDir, folder: &Folder) -> Process {
    let (clients, peers) = (ports.etcd.url(), ports.etcd_peer.url());
    let mut command = Program::Etcd.command();
    command.arg("--data-dir").arg(data.path()).arg("--unsafe-no-fsync");
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    command.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    command.args(["--name=lab", &format!("--initial-cluster=lab={peers}")]);
    let etcd = Process::spawn("etcd", &mut command, folder);
    let client = Client::new(&clients, Vec::new());
    etcd.until("etcd is healthy", || client.get("/health").is_ok_and(|reply| reply.status.is_success()));
    etcd
}

fn start_api_server(ports: &Ports, api: &Api, folder: &Folder) -> Process {
    let mut command = Program::ApiServer.command();
    command.args([
        &format!("--etcd-servers={}", ports.etcd.url()),
        &format!("--secure-port={}", ports.api.address.port()),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.100.0.0/24",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://127.0.0.1",
        "--service-account-key-file=server.pub",
        "--service-account-signing-key-file=server.key",
        "--audit-policy-file=audit-policy.json",
        "--audit-log-path=audit.log",
        // Each of these waits for a controller that does not run here.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    ]);
    let server = Process::spawn("kube-apiserver", &mut command, folder);
    for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
        let served = || api.request("GET", path, None).is_ok_and(|reply| reply.status.is_success());
        server.until(&format!("the API server serves {path}"), served);
    }
    server
}
