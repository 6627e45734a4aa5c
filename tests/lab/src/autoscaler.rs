//! A running autoscaler binary, seen from outside.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use crate::aws::REGION;
use crate::container::{Container, Pod};
use crate::host::Port;
use crate::kubernetes::ControlPlane;
use crate::process::{Folder, Process};
use crate::wait::until_some;
use crate::web::{Client, Reply};

/// How to run the autoscaler. `--kubeconfig` and a loopback `--address` are added after `flags`.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub flags: Vec<String>,
    /// The whole environment, apart from `HOME`.
    pub env: BTreeMap<String, String>,
    pub kubeconfig: PathBuf,
}

impl Invocation {
    /// These flags, under the RBAC of Cluster Autoscaler's chart, with an environment that keeps AWS on loopback.
    pub fn new(flags: &[&str], aws_url: &str, control_plane: &ControlPlane) -> Self {
        let env = [
            ("AWS_ENDPOINT_URL", aws_url),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_REGION", REGION),
            ("AWS_ACCESS_KEY_ID", "lab"),
            ("AWS_SECRET_ACCESS_KEY", "lab"),
        ];
        Self {
            flags: flags.iter().map(|&flag| flag.to_owned()).collect(),
            env: env.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            kubeconfig: control_plane.chart_kubeconfig("cluster-autoscaler", &[]),
        }
    }
}

pub struct Autoscaler {
    process: Process,
    container: Option<Container>,
    client: Client,
    _port: Port,
    _folder: Arc<Folder>,
}

impl Autoscaler {
    /// Starts the autoscaler against a control plane that is not part of a [`World`](crate::World).
    pub fn start(binary: &Path, invocation: &Invocation, control_plane: &ControlPlane) -> Self {
        Self::spawn("autoscaler", binary, invocation, control_plane.folder.clone())
    }

    pub(crate) fn spawn(name: &str, binary: &Path, invocation: &Invocation, folder: Arc<Folder>) -> Self {
        let port = Port::reserve();
        let mut command = Command::new(binary);
        command.args(&invocation.flags).envs(&invocation.env);
        command.arg("--kubeconfig").arg(&invocation.kubeconfig).arg(format!("--address={}", port.address));
        Self::launch(name, command, None, port, folder)
    }

    pub(crate) fn spawn_in_pod(name: &str, pod: &Pod, folder: Arc<Folder>) -> Self {
        let port = Port::reserve();
        let container = Container::prepare(name, pod, &format!("--address={}", port.address));
        Self::launch(name, container.run_command(), Some(container), port, folder)
    }

    fn launch(name: &str, mut command: Command, container: Option<Container>, port: Port, folder: Arc<Folder>) -> Self {
        let process = Process::spawn(name, &mut command, &folder);
        Self { process, container, client: Client::new(&port.url(), Vec::new()), _port: port, _folder: folder }
    }

    #[track_caller]
    pub fn container(&self) -> &Container {
        self.container.as_ref().expect("this autoscaler runs in a pod")
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Returns all that the autoscaler has printed.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Waits for a condition, and fails at once if the autoscaler ends.
    #[track_caller]
    pub fn until(&self, what: &str, holds: impl FnMut() -> bool) {
        self.process.until(what, holds);
    }

    /// Waits for the HTTP server if it is not up yet.
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        let mut reply = None;
        self.until(&format!("{path} is served"), || {
            reply = self.client.get(path).ok();
            reply.is_some()
        });
        reply.expect("the wait ended with a reply")
    }

    /// This needs a Tideline that was given a `--ui-address`.
    #[track_caller]
    pub fn page_url(&self) -> String {
        let url = || Some(self.log().split_once("the status page is at ")?.1.lines().next()?.to_owned());
        until_some("the log says where the status page is", url)
    }

    #[track_caller]
    pub fn page(&self, path: &str) -> Reply {
        Client::new(&self.page_url(), Vec::new()).get(path).expect("the status page answers")
    }

    /// The sum of the samples of `<name>`, or `cluster_autoscaler_<name>`, that carry all these labels, if there are any.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let sample = |line: &str| {
            let (series, value) =
                line.trim_start_matches("cluster_autoscaler_").strip_prefix(name)?.rsplit_once(' ')?;
            let pairs = if series.is_empty() { "" } else { series.strip_prefix('{')?.strip_suffix('}')? };
            let carries = |(key, value): &(&str, &str)| pairs.split(',').any(|pair| pair == format!("{key}={value:?}"));
            labels.iter().all(carries).then(|| value.parse::<f64>().expect("a sample is a number"))
        };
        self.get("/metrics").body.lines().filter_map(sample).reduce(|sum, value| sum + value)
    }

    /// Waits for so many more scans: the way to show that something does not happen, however slow the machine.
    #[track_caller]
    pub fn let_scan(&self, times: u32) {
        let scans = || self.metric("function_duration_seconds_count", &[("function", "main")]).unwrap_or_default();
        let goal = scans() + f64::from(times);
        self.until(&format!("{times} more scans have run"), || scans() >= goal);
    }

    /// Sends a signal, named without `SIG`.
    pub fn signal(&self, signal: &str) {
        self.process.signal(signal);
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        until_some("the autoscaler exits", || self.process.exit_status())
    }

    /// Ends it as a crash would, with SIGKILL.
    pub fn kill(&self) {
        self.process.kill();
    }
}

impl Drop for Autoscaler {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.process.log_tail());
        }
    }
}
