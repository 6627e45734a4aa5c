//! The scripts in deploy/release, run as the release workflow runs them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};
use tempfile::TempDir;
use tideline_lab::{ControlPlane, Port, Program, output_of, until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const PLATFORMS: [&str; 4] = ["darwin-amd64", "darwin-arm64", "linux-amd64", "linux-arm64"];
const PROJECT_URL: &str = "https://example.com/owner/tideline";
const IMAGE_REPOSITORY: &str = "registry.example.com/owner/tideline";

/// The user `releaser`, whose password is `secret`.
const REGISTRY_USERS: &str = "releaser:$2b$04$Wz46ak4yV2w9RYS6JtqIqemKBUuJeT87eUTv.EheHU75xzZXvXzEK";

/// A script that runs in this folder, with no credentials from the caller's environment.
fn script(folder: impl AsRef<Path>, name: &str) -> Command {
    let mut command = Command::new(Path::new(ROOT).join("deploy/release").join(name));
    command.current_dir(folder).envs([("PROJECT_URL", PROJECT_URL), ("IMAGE_REPOSITORY", IMAGE_REPOSITORY)]);
    for variable in ["CHART_REPOSITORY", "REGISTRY_PASSWORD", "COSIGN_KEY", "ACTIONS_ID_TOKEN_REQUEST_URL"] {
        command.env_remove(variable);
    }
    command
}

fn run(folder: impl AsRef<Path>, words: &[&str]) -> String {
    output_of(Command::new(words[0]).args(&words[1..]).current_dir(folder))
}

#[track_caller]
fn assert_refused(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains(cause) && !error.contains("Traceback"), "{command:?}: {error}");
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn this_platform() -> String {
    let os = if cfg!(target_os = "macos") { "darwin" } else { "linux" };
    format!("{os}-{}", if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" })
}

/// The first bytes of a program for this platform.
fn header_for(platform: &str) -> Vec<u8> {
    let elf = |machine: u8| [b"\x7fELF\x02\x01".as_slice(), &[0; 12], &[machine, 0]].concat();
    let mach_o = |cpu: u8| vec![0xcf, 0xfa, 0xed, 0xfe, cpu, 0, 0, 1];
    match platform {
        "linux-amd64" => elf(62),
        "linux-arm64" => elf(183),
        "darwin-amd64" => mach_o(7),
        _ => mach_o(12),
    }
}

/// Returns the archive's path. It is not compressed, as that would take long for a debug binary.
fn pack(folder: &Path, binary: impl AsRef<OsStr>, platform: &str) -> PathBuf {
    folder.join(output_of(script(folder, "pack-binary.py").arg(binary).args([platform, ".", "--level=0"])).trim())
}

#[test]
fn the_binary_from_the_archive_runs_outside_the_checkout_and_comes_with_its_notices() {
    let folder = TempDir::new().unwrap();
    let archive = pack(folder.path(), env!("CARGO_BIN_EXE_tideline"), &this_platform());
    let name = format!("tideline-{VERSION}-{}", this_platform());
    assert_eq!(names_in(&folder), [format!("{name}.tar.gz")]);

    let tried = output_of(script(&folder, "try-archive").arg(&archive));
    for command in ["./tideline simulate", "./tideline doctor", "kubectl-tideline doctor"] {
        assert!(tried.contains(&format!("ok: {command} ")), "{tried}");
    }

    let notices = output_of(Command::new("tar").arg("-xzOf").arg(&archive).arg(format!("{name}/THIRD-PARTY-NOTICES")));
    let lists = |name: &str| notices.lines().any(|line| line.starts_with(&format!("{name} ")) && line.ends_with(')'));
    assert!(lists("aws-lc-sys") && lists("kube") && notices.contains("Copyright (c) Tokio Contributors"));
    assert!(!lists("trycmd") && !lists("tideline-core"), "only third-party code in the binary belongs there");
}

#[test]
fn the_same_binary_gives_the_same_archive_and_one_that_does_not_run_fails_its_trial() {
    let folder = TempDir::new().unwrap();
    let archives = ["first", "second"].map(|binary| {
        fs::write(folder.path().join(binary), header_for(&this_platform())).unwrap();
        fs::read(pack(folder.path(), binary, &this_platform())).unwrap()
    });
    assert!(archives[0] == archives[1]);

    fs::write(folder.path().join("whole.tar.gz"), &archives[0]).unwrap();
    assert_refused(script(&folder, "try-archive").arg("whole.tar.gz"), "'./tideline --version' should exit with 0");
    fs::write(folder.path().join("cut.tar.gz"), &archives[0][..1000]).unwrap();
    assert_refused(script(&folder, "try-archive").arg("cut.tar.gz"), "'cut.tar.gz' is damaged");
}

#[test]
fn bad_input_is_refused_with_its_cause_and_leaves_no_file() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("arm"), header_for("linux-arm64")).unwrap();
    fs::write(folder.path().join("text"), "hello").unwrap();
    let cases: [(&str, &[&str], &str); 10] = [
        ("pack-binary.py", &["missing", "linux-amd64", "."], "'missing' is not a file; build it"),
        ("pack-binary.py", &["text", "linux-amd64", "."], "'text' is not a 64-bit program"),
        ("pack-binary.py", &["arm", "linux-amd64", "."], "'arm' is built for linux-arm64, not for linux-amd64"),
        ("pack-binary.py", &["arm", "linux-arm64", "missing"], "'missing' is not a folder"),
        ("merge-images.py", &["--amd64=missing", "--arm64=text", "out"], "'missing' is not a file; make it"),
        ("merge-images.py", &["--amd64=text", "--arm64=text", "out"], "'text' is not an OCI archive"),
        ("sbom.py", &["out", "text"], "'text' is not an OCI archive"),
        ("assemble", &[".", "out"], "darwin-amd64.tar.gz' is not a file"),
        ("assemble", &[".", "text"], "'text' exists already"),
        ("check-settings", &["v0.0.0"], "the tag is 'v0.0.0', and Cargo.toml and the chart have version"),
    ];
    for (name, arguments, cause) in cases {
        assert_refused(script(&folder, name).args(arguments), cause);
        assert_eq!(names_in(&folder), ["arm", "text"], "{name} {arguments:?}");
    }

    // Cargo fails when the binary is already in the archive.
    let mut failing = script(&folder, "pack-binary.py");
    assert_refused(failing.args(["arm", "linux-arm64", "."]).env("CARGO_TERM_COLOR", "invalid"), "cargo failed");
    assert_eq!(names_in(&folder), ["arm", "text"]);
}

#[test]
fn a_release_starts_only_with_usable_settings_and_a_chart_of_the_same_version() {
    let check = || {
        let mut command = script(ROOT, "check-settings");
        command.arg(format!("v{VERSION}"));
        command
    };
    assert_eq!(output_of(&mut check()), format!("Releasing {IMAGE_REPOSITORY}:{VERSION}\n"));
    for repository in ["", "tideline", "example.com/Owner/tideline", "example.com/tideline:1"] {
        assert_refused(check().env("IMAGE_REPOSITORY", repository), &format!("IMAGE_REPOSITORY is '{repository}'"));
    }
    for repository in ["registry.example.com/owner", "other.example.com/charts"] {
        assert_refused(check().env("CHART_REPOSITORY", repository), "such as registry.example.com/owner/charts");
    }

    let copy = TempDir::new().unwrap();
    run(&copy, &["cp", "-R", &format!("{ROOT}/deploy"), &format!("{ROOT}/Cargo.toml"), "."]);
    fs::write(copy.path().join("deploy/chart/Chart.yaml"), format!("version: {VERSION}\nappVersion: 0.0.0\n")).unwrap();
    let mut version = Command::new(copy.path().join("deploy/release/version"));
    assert_refused(&mut version, "appVersion in deploy/chart/Chart.yaml is '0.0.0'");
}

#[test]
fn the_packaged_chart_installs_with_the_image_of_the_release() {
    let folder = TempDir::new().unwrap();
    let helm = Program::Helm.command();
    let helm_folder = Path::new(helm.get_program()).parent().unwrap();
    let path = format!("{}:{}", helm_folder.display(), env::var("PATH").unwrap());
    output_of(script(&folder, "pack-chart").arg(".").env("PATH", path));
    let chart = format!("tideline-{VERSION}.tgz");
    assert_eq!(names_in(&folder), [chart.as_str()]);

    let control_plane = ControlPlane::start();
    // Values that were written for Cluster Autoscaler's chart may name its image.
    for image in ["image.pullPolicy=Always", "image.repository=registry.k8s.io/autoscaling/cluster-autoscaler"] {
        let mut helm = Program::Helm.command();
        helm.args(["upgrade", "--install", "tideline", &chart, "--namespace=kube-system"]);
        helm.args(["--set", "autoDiscovery.clusterName=lab", "--set", image]);
        output_of(helm.arg("--kubeconfig").arg(control_plane.admin_kubeconfig()).current_dir(&folder));
        let deployment = control_plane.api().get("/apis/apps/v1/namespaces/kube-system/deployments/tideline");
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["image"], format!("{IMAGE_REPOSITORY}:{VERSION}"), "with {image}");
    }
}

/// Debian's registry on loopback, which asks for a password.
struct Registry {
    host: String,
    server: Child,
    _port: Port,
}

impl Registry {
    fn start(folder: &Path) -> Self {
        let port = Port::reserve();
        let host = port.address.to_string();
        fs::write(folder.join("users"), REGISTRY_USERS).unwrap();
        let settings = json!({
            "version": 0.1,
            "http": {"addr": host},
            "storage": {"inmemory": {}},
            "auth": {"htpasswd": {"realm": "test", "path": "users"}},
        });
        fs::write(folder.join("registry.yaml"), settings.to_string()).unwrap();
        let mut server = Command::new("docker-registry");
        server.args(["serve", "registry.yaml"]).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null());
        let registry = Self { host, server: server.spawn().unwrap(), _port: port };
        until("the registry listens", || std::net::TcpStream::connect(&registry.host).is_ok());
        registry
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// Makes what the workflow's build jobs upload. Only this platform's archive holds the real binary.
fn make_parts(folder: &Path) {
    for platform in PLATFORMS {
        fs::write(folder.join("header"), header_for(platform)).unwrap();
        let binary = if platform == this_platform() { env!("CARGO_BIN_EXE_tideline") } else { "header" };
        pack(folder, binary, platform);
    }
    // The image test runs the real binary's image. A small program is much quicker to compress.
    fs::write(folder.join("small.rs"), format!(r#"fn main() {{ println!("tideline {VERSION}"); }}"#)).unwrap();
    run(folder, &["rustc", "-Cstrip=symbols", "small.rs"]);
    run(folder, &[&format!("{ROOT}/deploy/build-image"), "small", "native.tar"]);
    for architecture in ["amd64", "arm64"] {
        let image = format!("{architecture}:{VERSION}");
        run(folder, &["skopeo", "copy", "oci-archive:native.tar", &format!("oci:{image}")]);
        run(folder, &["umoci", "config", "--image", &image, "--architecture", architecture]);
        run(folder, &["tar", "-cf", &format!("image-{architecture}.tar"), "-C", architecture, "."]);
    }
}

/// Checks the files of the release in `folder`/dist against each other.
fn check_assembled(folder: &Path) {
    let dist = folder.join("dist");
    let checked = run(&dist, &["sha256sum", "--check", "SHA256SUMS"]);
    assert_eq!((checked.lines().count(), names_in(&dist).len()), (8, 9), "{checked}");

    let read = |name: &str| fs::read_to_string(dist.join(name)).unwrap();
    let krew: Value = serde_saphyr::from_str(&read("tideline.yaml")).unwrap();
    for (index, platform) in PLATFORMS.into_iter().enumerate() {
        let (entry, file) = (&krew["spec"]["platforms"][index], format!("tideline-{VERSION}-{platform}.tar.gz"));
        let (os, arch) = platform.split_once('-').unwrap();
        assert_eq!(entry["selector"]["matchLabels"], json!({"os": os, "arch": arch}));
        assert_eq!(entry["uri"], format!("{PROJECT_URL}/releases/download/v{VERSION}/{file}"));
        assert!(read("SHA256SUMS").contains(&format!("{}  {file}\n", entry["sha256"].as_str().unwrap())));
    }

    let sbom = read(&format!("tideline-{VERSION}.spdx.json"));
    for package in ["pkg:cargo/aws-sdk-ec2@", "pkg:deb/debian/libc6@"] {
        assert!(sbom.contains(package), "{package}");
    }
    assert!(!sbom.contains("pkg:cargo/trycmd@"));

    let kubectl = run(folder, &["sh", "-c", "command -v kubectl"]);
    let archive = format!("tideline-{VERSION}-{}.tar.gz", this_platform());
    let tried = output_of(script(&dist, "try-archive").args([&archive, kubectl.trim()]));
    assert!(tried.contains("kubectl tideline doctor"), "{tried}");
}

#[test]
#[ignore = "needs Debian's docker-registry, skopeo and umoci, and cosign, helm, kubectl and syft"]
fn a_whole_release_is_assembled_pushed_and_signed() {
    let temporary = TempDir::new().unwrap();
    let folder = temporary.path();
    let registry = Registry::start(folder);
    let (repository, charts) = (format!("{}/owner/tideline", registry.host), format!("{}/charts", registry.host));
    let step = |name: &str| {
        let mut command = script(folder, name);
        command.envs([("IMAGE_REPOSITORY", &repository), ("CHART_REPOSITORY", &charts)]);
        command.envs([("REGISTRY_USERNAME", "releaser"), ("REGISTRY_PASSWORD", "secret"), ("COSIGN_PASSWORD", "")]);
        command
    };

    make_parts(folder);
    let swapped = ["--amd64=image-arm64.tar", "--arm64=image-amd64.tar", "swapped.tar"];
    assert_refused(step("merge-images.py").args(swapped), "is for 'linux/arm64', not for linux/amd64");
    output_of(step("assemble").args([".", "dist"]));
    check_assembled(folder);

    assert_refused(step("push").arg("dist").env("REGISTRY_PASSWORD", "wrong"), "invalid username/password");
    output_of(step("push").arg("dist"));
    // A job that failed later can be run again.
    output_of(step("push").arg("dist"));
    assert_refused(step("sign").arg("dist"), "keyless signing needs a workflow");
    output_of(Command::new("cosign").arg("generate-key-pair").env("COSIGN_PASSWORD", "").current_dir(folder));
    output_of(step("sign").arg("dist").env("COSIGN_KEY", "cosign.key"));

    // From here on, the test is a user of the release.
    let image = format!("{repository}:{VERSION}");
    let verify = |words: &[&str]| {
        run(folder, &["cosign", "trusted-root", "create", "--out=roots.json"]);
        let offline = ["--key=cosign.pub", "--trusted-root=roots.json", "--insecure-ignore-tlog"];
        run(folder, &[&["cosign"], words, &offline].concat())
    };
    verify(&["verify", &image, "--registry-username=releaser", "--registry-password=secret"]);
    verify(&["verify-blob", "dist/SHA256SUMS", "--bundle=dist/SHA256SUMS.sigstore.json"]);
    let copy = |arguments: &[&str]| {
        let login = ["--src-tls-verify=false", "--src-creds=releaser:secret"];
        let to = ["--dest-tls-verify=false", "--dest-creds=releaser:secret"];
        run(folder, &[&["skopeo", "copy"], &login[..], &to, arguments].concat())
    };
    for architecture in ["amd64", "arm64"] {
        copy(&["--override-arch", architecture, &format!("docker://{image}"), "oci:pulled:it"]);
        let config: Value = serde_json::from_str(&run(folder, &["skopeo", "inspect", "oci:pulled:it"])).unwrap();
        assert_eq!(config["Architecture"], architecture);
    }
    run(folder, &["umoci", "unpack", "--rootless", "--image=pulled:it", "bundle"]);
    assert_eq!(run(folder, &["bundle/rootfs/cluster-autoscaler"]), format!("tideline {VERSION}\n"));
    assert!(fs::read_to_string(folder.join("bundle/rootfs/THIRD-PARTY-NOTICES")).unwrap().contains("aws-lc-sys"));
    let chart = format!("oci://{charts}/tideline:{VERSION}");
    let values =
        run(folder, &["helm", "show", "values", &chart, "--plain-http", "--username=releaser", "--password=secret"]);
    assert!(values.contains(&format!("repository: {repository}\n")), "{values}");

    copy(&["oci-archive:native.tar", &format!("docker://{image}")]);
    assert_refused(step("push").arg("dist"), "is published already, with other content");
    fs::write(folder.join("dist/tideline.yaml"), "changed").unwrap();
    assert_refused(step("push").arg("dist"), "do not match their checksums");
}
