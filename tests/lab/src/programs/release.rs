//! The projects' own release downloads, checked against the SHA-256 sums published beside them.

use std::env::consts::{ARCH, OS};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::{Program, kubernetes_version, run};

const ETCD_VERSION: &str = "3.6.5";
const HELM_VERSION: &str = "3.19.0";

pub(super) struct Release {
    pub(super) id: String,
    /// Where the program is once the download has been unpacked.
    pub(super) program: String,
    base_url: String,
    file: String,
    sums_file: String,
}

pub(super) fn of(program: Program) -> Result<Release, String> {
    let arch = match (OS, ARCH) {
        ("linux", "x86_64") => "amd64",
        ("linux", "aarch64") => "arm64",
        _ => return Err(format!("there is no download for {OS} on {ARCH}; with micromamba, conda-forge is used")),
    };
    let (name, kubernetes) = (program.name(), kubernetes_version());
    Ok(match program {
        Program::Etcd => {
            let id = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
            Release {
                program: format!("{id}/etcd"),
                base_url: format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD_VERSION}"),
                file: format!("{id}.tar.gz"),
                sums_file: "SHA256SUMS".into(),
                id,
            }
        }
        Program::Helm => {
            let id = format!("helm-v{HELM_VERSION}-linux-{arch}");
            Release {
                program: format!("linux-{arch}/helm"),
                base_url: "https://get.helm.sh".into(),
                file: format!("{id}.tar.gz"),
                sums_file: format!("{id}.tar.gz.sha256sum"),
                id,
            }
        }
        Program::ApiServer | Program::Scheduler | Program::ControllerManager | Program::Kubectl => Release {
            id: format!("{name}-v{kubernetes}-linux-{arch}"),
            program: name.into(),
            base_url: format!("https://dl.k8s.io/release/v{kubernetes}/bin/linux/{arch}"),
            file: name.into(),
            sums_file: format!("{name}.sha256"),
        },
    })
}

impl Release {
    pub(super) fn download(&self, folder: &Path) -> Result<(), String> {
        let curl = |file: &str| {
            let mut curl = Command::new("curl");
            curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", "--create-dirs"]);
            curl.arg(format!("{}/{file}", self.base_url));
            curl
        };
        let path = folder.join(&self.file);
        let sums = run(&mut curl(&self.sums_file))?;
        run(curl(&self.file).arg("--output").arg(&path))?;

        let actual = run(Command::new("sha256sum").arg(&path))?;
        if self.published_sum(&sums).is_none_or(|sum| actual.split_whitespace().next() != Some(sum)) {
            return Err(format!("{} does not match its checksum in {}/{}", self.file, self.base_url, self.sums_file));
        }
        if self.file.ends_with(".tar.gz") {
            run(Command::new("tar").args(["--no-same-owner", "-xzf"]).arg(&path).current_dir(folder))?;
        }
        fs::set_permissions(folder.join(&self.program), Permissions::from_mode(0o755))
            .map_err(|error| format!("cannot make {} executable: {error}", self.program))
    }

    /// A sums file holds a bare sum, or lines of a sum and a file name.
    fn published_sum<'a>(&self, sums: &'a str) -> Option<&'a str> {
        sums.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let sum = words.next()?;
            words.next().is_none_or(|name| name == self.file).then_some(sum)
        })
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::output_of;

    /// A folder that holds a script, bare and in an archive, with sums in both formats.
    fn site() -> TempDir {
        let site = TempDir::new().unwrap();
        fs::write(site.path().join("tool"), "#!/bin/sh\necho works\n").unwrap();
        let publish = "tar -czf tool.tar.gz tool && sha256sum tool tool.tar.gz >SUMS && head -c 64 SUMS >tool.sha256";
        output_of(Command::new("sh").args(["-c", publish]).current_dir(&site));
        site
    }

    fn release(site: &TempDir, file: &str, sums_file: &str) -> Release {
        let base_url = format!("file://{}", site.path().display());
        Release { id: "tool".into(), program: "tool".into(), base_url, file: file.into(), sums_file: sums_file.into() }
    }

    #[test]
    fn a_download_that_matches_its_sum_can_be_run() {
        let site = site();
        for (file, sums_file) in [("tool", "tool.sha256"), ("tool.tar.gz", "SUMS")] {
            let target = site.path().join(format!("from-{file}"));
            release(&site, file, sums_file).download(&target).unwrap();
            assert_eq!(output_of(&mut Command::new(target.join("tool"))), "works\n");
        }
    }

    #[test]
    fn a_download_that_differs_from_its_sum_is_refused() {
        let site = site();
        fs::write(site.path().join("tool"), "something else").unwrap();
        let error = release(&site, "tool", "SUMS").download(&site.path().join("target")).unwrap_err();
        assert!(error.starts_with("tool does not match its checksum"), "{error}");
    }
}
