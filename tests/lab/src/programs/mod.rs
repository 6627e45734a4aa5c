//! Finds the programs that tests run, and installs those that are missing into the cache, once.

mod release;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::host::{cache, lock_file};

const NEWEST_KUBERNETES: &str = "1.34.3";
const GRPC_VERSION: &str = "1.86.0";
const MOTO_VERSION: &str = "5.2.7";

#[derive(Clone, Copy, Debug)]
pub enum Program {
    Etcd,
    ApiServer,
    Scheduler,
    ControllerManager,
    Kubectl,
    Helm,
}

impl Program {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
        }
    }

    fn conda_package(self) -> String {
        match self {
            Self::Etcd => "etcd".into(),
            Self::Helm => "kubernetes-helm".into(),
            Self::Kubectl => format!("kubernetes-client={}", kubernetes_version()),
            _ => format!("kubernetes-server={}", kubernetes_version()),
        }
    }

    /// The program from `$KUBEBUILDER_ASSETS` or `PATH`, else from conda-forge, else from its makers' releases.
    /// A chosen version of Kubernetes is always installed, since a program that is found may be of any version.
    pub fn command(self) -> Command {
        let name = self.name();
        if let Some(version) = chosen_kubernetes().filter(|_| !matches!(self, Self::Etcd | Self::Helm)) {
            return Command::new(self.install().unwrap_or_else(|error| {
                panic!("cannot install {name} {version}; set TIDELINE_LAB_KUBERNETES to another version: {error}")
            }));
        }
        let found = search("KUBEBUILDER_ASSETS", name).or_else(|| search("PATH", name));
        Command::new(found.unwrap_or_else(|| {
            self.install().unwrap_or_else(|error| {
                panic!("{name} is not in $KUBEBUILDER_ASSETS or on PATH; put it there. Installing it failed: {error}")
            })
        }))
    }

    fn install(self) -> Result<PathBuf, String> {
        let Some(micromamba) = search("PATH", "micromamba") else {
            let release = release::of(self)?;
            return Ok(install_once(&release.id, |folder| release.download(folder))?.join(&release.program));
        };
        let package = self.conda_package();
        let prefix = install_once(&package.replace('=', "-"), |prefix| {
            let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
            run(Command::new(micromamba).args(create).arg(prefix).arg(&package)).map(drop)
        })?;
        Ok(prefix.join("bin").join(self.name()))
    }
}

/// The version that `TIDELINE_LAB_KUBERNETES` asks for.
pub(crate) fn chosen_kubernetes() -> Option<String> {
    let version = env::var_os("TIDELINE_LAB_KUBERNETES").filter(|value| !value.is_empty())?.display().to_string();
    let numbers: Vec<_> = version.split('.').map(str::parse::<u16>).collect();
    let is_whole = matches!(numbers[..], [Ok(_), Ok(_), Ok(_)]);
    assert!(is_whole, "TIDELINE_LAB_KUBERNETES is {version:?}; give a whole version, such as {NEWEST_KUBERNETES}");
    Some(version)
}

fn kubernetes_version() -> String {
    chosen_kubernetes().unwrap_or_else(|| NEWEST_KUBERNETES.into())
}

/// A program that the lab does not install, from the Debian package of the same name.
#[track_caller]
pub fn on_path(name: &str) -> Command {
    Command::new(search("PATH", name).unwrap_or_else(|| panic!("{name} is not on PATH; install the package {name}")))
}

/// moto's server, from a virtual environment of its own: the tests rely on the behaviour of this one version.
pub(crate) fn moto_server() -> Command {
    // The `server` extra would bring the dependencies of every AWS service.
    let mut server = python_with(&[&format!("moto=={MOTO_VERSION}"), "flask~=3.1", "flask-cors~=6.0"]);
    server.args(["-m", "moto.server"]);
    server
}

pub(crate) fn grpc_python() -> Command {
    python_with(&[&format!("grpcio-tools=={GRPC_VERSION}")])
}

/// The environment is named after the first package.
fn python_with(packages: &[&str]) -> Command {
    let python = |venv: &Path| Command::new(venv.join("bin/python"));
    let venv = install_once(&packages[0].replace("==", "-"), |venv| {
        run(Command::new("python3").args(["-m", "venv"]).arg(venv))?;
        run(python(venv).args(["-m", "pip", "install", "--quiet"]).args(packages)).map(drop)
    });
    python(&venv.unwrap_or_else(|error| {
        panic!(
            "{} needs python3, version 3.10 or later, with its venv module. Installing it failed: {error}",
            packages[0]
        )
    }))
}

pub(crate) fn search(variable: &str, name: &str) -> Option<PathBuf> {
    let found = env::split_paths(&env::var_os(variable)?).map(|folder| folder.join(name)).find(|path| path.is_file());
    std::path::absolute(found?).ok()
}

/// Installs in place, since neither a conda prefix nor a virtual environment can be moved, and marks success last.
fn install_once(id: &str, install: impl FnOnce(&Path) -> Result<(), String>) -> Result<PathBuf, String> {
    let folder = cache().join(id);
    let complete = folder.join(".complete");
    let turn = lock_file("install");
    turn.lock().map_err(|error| format!("cannot lock the cache: {error}"))?;
    if !complete.exists() {
        eprintln!("Installing {id} into {}", folder.display());
        let _ = fs::remove_dir_all(&folder);
        install(&folder)?;
        fs::write(&complete, "").map_err(|error| format!("cannot write {}: {error}", complete.display()))?;
    }
    Ok(folder)
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if !output.status.success() {
        return Err(format!("{command:?} failed ({}):\n{stdout}{stderr}", output.status));
    }
    Ok(stdout.into_owned())
}

/// What a command that must succeed prints.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    match run(command) {
        Ok(output) => output,
        Err(error) => panic!("{error}"),
    }
}
