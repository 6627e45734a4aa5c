//! An image registry on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::host::Port;
use crate::process::{Folder, Process};
use crate::programs::{on_path, output_of};
use crate::web::Client;

pub struct Registry {
    _process: Process,
    port: Port,
    folder: Folder,
}

/// An image that has been pulled, which lasts as long as its registry.
pub struct Image {
    /// The OCI layout and the tag, as umoci names them.
    pub(super) reference: PathBuf,
}

impl Registry {
    pub fn start() -> Self {
        let (port, folder) = (Port::reserve(), Folder::new());
        let settings = json!({
            "version": "0.1",
            "http": {"addr": port.address.to_string()},
            "storage": {"filesystem": {"rootdirectory": folder.path().join("storage")}},
        });
        let mut command = on_path("docker-registry");
        command.arg("serve").arg(folder.write("registry.yaml", settings.to_string()));
        let _process = Process::spawn("registry", &mut command, &folder);
        let client = Client::new(&port.url(), Vec::new());
        _process.until("the registry answers", || client.get("/v2/").is_ok_and(|reply| reply.status.is_success()));
        Self { _process, port, folder }
    }

    /// Pushes the image in an OCI archive under a name such as `tideline:0.1.0`.
    pub fn push(&self, archive: &Path, name: &str) {
        output_of(&mut copy(&format!("oci-archive:{}", archive.display()), &self.url_of(name)));
    }

    /// Pulls an image by its tag or its digest.
    pub fn pull(&self, name: &str) -> Image {
        let reference = self.folder.path().join("pulled:image");
        output_of(&mut copy(&self.url_of(name), &format!("oci:{}", reference.display())));
        Image { reference }
    }

    fn url_of(&self, name: &str) -> String {
        format!("docker://{}/{name}", self.port.address)
    }
}

fn copy(from: &str, to: &str) -> Command {
    let mut skopeo = on_path("skopeo");
    skopeo.args(["copy", "--quiet", "--src-tls-verify=false", "--dest-tls-verify=false", from, to]);
    skopeo
}
