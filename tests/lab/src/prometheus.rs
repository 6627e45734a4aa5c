//! A real Prometheus that has the past of some series. `prometheus` and `promtool` must be on `PATH`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::TcpStream;
use std::path::PathBuf;

use crate::host::Port;
use crate::process::{Folder, Process};
use crate::programs::{on_path, output_of};

/// Serves HTTPS with a certificate that nobody has signed.
pub struct Prometheus {
    pub url: String,
    /// The file with that certificate.
    pub authority: PathBuf,
    _server: Process,
    _port: Port,
    _folder: Folder,
}

/// The samples to store, by metric.
#[derive(Default)]
pub struct Samples(BTreeMap<String, String>);

impl Samples {
    /// Adds a series. `labels` is what stands between the braces, and each sample has its time in Unix seconds.
    pub fn add(&mut self, metric: &str, labels: &str, samples: impl IntoIterator<Item = (i64, f64)>) {
        let lines = self.0.entry(metric.into()).or_default();
        for (at, value) in samples {
            let _ = writeln!(lines, "{metric}{{{labels}}} {value} {at}");
        }
    }
}

impl Prometheus {
    pub fn start(samples: Samples) -> Self {
        let (folder, port) = (Folder::new(), Port::reserve());
        let series = folder.write("series.txt", String::from_iter(samples.0.into_values()) + "# EOF\n");
        let data = folder.path().join("data");
        let backfill = ["tsdb", "create-blocks-from", "openmetrics", "--quiet", "--max-block-duration=162h"];
        output_of(on_path("promtool").args(backfill).arg(series).arg(&data));

        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate can be made");
        let authority = folder.write("tls.crt", identity.cert.pem());
        folder.write("tls.key", identity.signing_key.serialize_pem());
        folder.write("web.yaml", "tls_server_config: {cert_file: tls.crt, key_file: tls.key}");
        folder.write("prometheus.yaml", "{}");
        let mut command = on_path("prometheus");
        command.args(["--config.file=prometheus.yaml", "--web.config.file=web.yaml", "--storage.tsdb.path=data"]);
        let server =
            Process::spawn("prometheus", command.arg(format!("--web.listen-address={}", port.address)), &folder);
        server.until("Prometheus is ready", || {
            server.log().contains("Server is ready") && TcpStream::connect(port.address).is_ok()
        });
        Self { url: format!("https://{}", port.address), authority, _server: server, _port: port, _folder: folder }
    }
}
