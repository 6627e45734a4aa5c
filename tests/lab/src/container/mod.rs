//! An image run under runc, as a kubelet's runtime would run it, except that it shares this machine's loopback.

mod name_server;
mod registry;
mod volume;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

pub use self::name_server::NameServer;
pub use self::registry::{Image, Registry};
pub use self::volume::Volume;
use crate::process::Folder;
use crate::programs::{on_path, output_of};

/// What a pod's spec says about its container. The user and the working directory are left to the image, the root is
/// read-only, and all capabilities are dropped.
pub struct Pod<'a> {
    pub image: &'a Image,
    /// This replaces the image's entry point. A loopback `--address` is added to it.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub volumes: Vec<&'a Volume>,
    pub name_server: &'a NameServer,
    pub memory_limit_bytes: u64,
}

pub struct Container {
    id: String,
    folder: Folder,
}

impl Container {
    /// Unpacks the image, and writes runc's settings. `name` becomes the host name.
    pub(crate) fn prepare(name: &str, pod: &Pod, last_argument: &str) -> Self {
        let folder = Folder::new();
        let bundle = folder.path().join("bundle");
        output_of(on_path("umoci").args(["unpack", "--image"]).arg(&pod.image.reference).arg(&bundle));
        let from_image = fs::read(bundle.join("config.json")).expect("umoci has written the settings");
        let mut spec: Value = serde_json::from_slice(&from_image).expect("the settings are JSON");

        spec["hostname"] = name.into();
        spec["root"]["readonly"] = true.into();
        spec["process"]["terminal"] = false.into();
        spec["process"]["capabilities"] = json!({});
        spec["process"]["args"] = pod.command.iter().map(String::as_str).chain([last_argument]).collect();
        list(&mut spec["process"]["env"]).extend(pod.env.iter().map(|(name, value)| format!("{name}={value}").into()));
        spec["linux"]["resources"]["memory"] = json!({"limit": pod.memory_limit_bytes});
        list(&mut spec["linux"]["namespaces"]).retain(|namespace| namespace["type"] != "network");

        let resolver = folder.write("resolv.conf", format!("nameserver {}\n", pod.name_server.address));
        fs::set_permissions(&resolver, Permissions::from_mode(0o644)).expect("the file is ours");
        let mounts = list(&mut spec["mounts"]);
        mounts.push(read_only_mount(&resolver, "/etc/resolv.conf"));
        mounts.extend(pod.volumes.iter().map(|volume| read_only_mount(volume.folder.path(), &volume.mount_path)));
        folder.write("bundle/config.json", spec.to_string());

        // The id also names the control group, so it must be unique on this machine.
        let id = folder.path().file_name().expect("the folder has a name").display().to_string();
        Self { id, folder }
    }

    /// A command that lasts as long as the container, passes signals on to it, and ends with its status.
    pub(crate) fn run_command(&self) -> Command {
        let mut runc = self.runc("run");
        runc.arg("--bundle").arg(self.folder.path().join("bundle")).arg(&self.id);
        runc
    }

    /// Runs another program in the container, as `kubectl exec` does.
    pub fn exec(&self, command: &[&str]) -> Command {
        let mut runc = self.runc("exec");
        runc.arg(&self.id).args(command);
        runc
    }

    /// What the kernel says of the container's process in a file of `/proc`, such as `status`.
    pub fn proc_file(&self, name: &str) -> String {
        let path = format!("/proc/{}/{name}", self.ask("state", &[])["pid"]);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
    }

    /// The `limit` and the present `usage` in bytes, from the container's control group.
    pub fn memory(&self) -> Value {
        self.ask("events", &["--stats"])["data"]["memory"]["usage"].take()
    }

    fn ask(&self, action: &str, flags: &[&str]) -> Value {
        serde_json::from_str(&output_of(self.runc(action).args(flags).arg(&self.id))).expect("runc prints JSON")
    }

    fn runc(&self, action: &str) -> Command {
        let mut runc = on_path("runc");
        runc.arg("--root").arg(self.folder.path().join("state")).arg(action);
        runc
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // Killing runc leaves the container running.
        let _ = self.runc("delete").args(["--force", &self.id]).output();
    }
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    value.as_array_mut().expect("umoci writes a list there")
}

fn read_only_mount(source: &Path, destination: &str) -> Value {
    json!({"type": "bind", "source": source, "destination": destination, "options": ["rbind", "ro"]})
}
