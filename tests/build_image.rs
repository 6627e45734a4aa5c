//! `deploy/build-image`: what it refuses, and what it makes. A small program stands in for Tideline.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tideline_lab::{on_path, output_of};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/build-image");
/// Where an ELF header names the word size, the operating system and the processor.
const ELF_CLASS: usize = 4;
const ELF_SYSTEM: usize = 7;
const ELF_MACHINE: usize = 18;

fn program(folder: &Path, name: &str, prints: &str) -> PathBuf {
    let (source, program) = (folder.join("main.rs"), folder.join(name));
    fs::write(&source, format!("fn main() {{ println!({prints:?}) }}")).unwrap();
    output_of(Command::new("rustc").arg("-Cstrip=symbols").arg(source).arg("-o").arg(&program));
    program
}

fn build_image(binary: &Path, archive: &Path) -> Command {
    let mut command = Command::new(SCRIPT);
    command.arg(binary).arg(archive).env_remove("TIDELINE_SOURCE_URL");
    command
}

#[track_caller]
fn assert_refused(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains(words), "{command:?} should say {words:?}: {output:?}");
    assert!(output.stdout.is_empty() && !said.contains("Traceback"), "{output:?}");
}

/// The sorted paths of all but the folders.
fn files_in(folder: &Path) -> Vec<String> {
    let found = output_of(Command::new("find").arg(folder).args(["!", "-type", "d", "-printf", "%P\\n"]));
    let mut files = Vec::from_iter(found.lines().map(String::from));
    files.sort();
    files
}

#[test]
fn an_unusable_binary_is_refused_and_an_earlier_archive_is_kept() {
    let (inputs, outputs) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let good = fs::read(program(inputs.path(), "good", "tideline 9.8.7")).unwrap();
    let file = |name: &str, content: &[u8]| {
        fs::write(inputs.path().join(name), content).unwrap();
        inputs.path().join(name)
    };
    let patched = |name, at: usize, byte: u8| file(name, &[&good[..at], &[byte], &good[at + 1..]].concat());
    let (other_machine, other_name) = if cfg!(target_arch = "x86_64") { (0xB7, "arm64") } else { (0x3E, "amd64") };
    let archive = outputs.path().join("image.tar");
    fs::write(&archive, "earlier").unwrap();

    for (binary, words) in [
        (inputs.path().join("missing"), "there is no file"),
        (inputs.path().to_owned(), "there is no file"),
        (file("empty", b""), "is not a Linux program"),
        (file("script", b"#!/bin/sh\necho tideline 9.8.7\n"), "is not a Linux program"),
        (patched("freebsd", ELF_SYSTEM, 9), "is not a Linux program"),
        (patched("32-bit", ELF_CLASS, 1), "neither amd64 nor arm64"),
        (patched("risc-v", ELF_MACHINE, 0xF3), "neither amd64 nor arm64"),
        (patched("foreign", ELF_MACHINE, other_machine), &format!("run this on linux/{other_name}")),
        (file("truncated", &good[..64]), "does not run here"),
        (program(inputs.path(), "other", "kubectl 1.34.3"), "is not Tideline, as --version prints 'kubectl 1.34.3'"),
    ] {
        assert_refused(&mut build_image(&binary, &archive), words);
        assert_eq!(fs::read_dir(&outputs).unwrap().count(), 1, "{binary:?} left something behind");
        assert_eq!(fs::read_to_string(&archive).unwrap(), "earlier");
    }
}

#[test]
fn an_unusable_place_for_the_archive_is_refused() {
    let folder = TempDir::new().unwrap();
    let binary = program(folder.path(), "tideline", "tideline 9.8.7");
    let before = (files_in(folder.path()), fs::read(&binary).unwrap());
    assert_refused(&mut build_image(&binary, &folder.path().join("missing/image.tar")), "there is no folder");
    assert_refused(&mut build_image(&binary, folder.path()), "is not a regular file");
    assert_refused(&mut build_image(&binary, &binary), "would replace the binary");
    assert!(before == (files_in(folder.path()), fs::read(&binary).unwrap()));
}

#[test]
#[ignore = "needs Debian"]
fn a_failed_write_leaves_no_archive() {
    let (inputs, outputs) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let binary = program(inputs.path(), "tideline", "tideline 9.8.7");
    // In blocks of 512 bytes. The program can be copied, but the C library cannot.
    let blocks = (fs::metadata(&binary).unwrap().len() / 512 + 1).to_string();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -c 0 && ulimit -f "$0" && exec "$@""#, &blocks, SCRIPT]);
    assert_refused(limited.arg(binary).arg(outputs.path().join("image.tar")), "no archive was written");
    assert_eq!(fs::read_dir(&outputs).unwrap().count(), 0);
}

#[test]
#[ignore = "needs Debian"]
fn the_same_binary_gives_the_same_bytes_whatever_its_name_mode_and_time() {
    let (here, there) = (TempDir::new().unwrap(), TempDir::with_prefix("with space ").unwrap());
    let binary = program(here.path(), "tideline", "tideline 9.8.7");
    output_of(&mut build_image(&binary, &here.path().join("first.tar")));

    fs::copy(&binary, there.path().join("download")).unwrap();
    fs::set_permissions(there.path().join("download"), fs::Permissions::from_mode(0o600)).unwrap();
    let mut elsewhere = Command::new("sh");
    // Archives record whole seconds, so the pause makes a recorded time differ.
    elsewhere.args(["-c", r#"sleep 1 && umask 077 && chmod g+s . && exec "$0" download second.tar"#, SCRIPT]);
    output_of(elsewhere.current_dir(&there).env("TZ", "Asia/Tokyo").env_remove("TIDELINE_SOURCE_URL"));

    let [first, second] = [here.path().join("first.tar"), there.path().join("second.tar")].map(fs::read);
    assert!(first.unwrap() == second.unwrap(), "the archives differ");
}

#[test]
#[ignore = "needs Debian and skopeo"]
fn the_settings_and_labels_come_from_the_dockerfile_the_binary_and_the_environment() {
    let folder = TempDir::new().unwrap();
    let archive = folder.path().join("image.tar");
    let settings = |transport: &str, tag: &str| {
        let image = format!("{transport}:{}:{tag}", archive.display());
        let described: Value =
            serde_json::from_str(&output_of(on_path("skopeo").args(["inspect", "--config", &image]))).unwrap();
        described["config"].clone()
    };
    let labels = |settings: &Value| {
        ["version", "revision", "source"]
            .map(|name| settings["Labels"][format!("org.opencontainers.image.{name}")].clone())
    };

    output_of(&mut build_image(&program(folder.path(), "plain", "tideline 9.8.7"), &archive));
    let plain = settings("oci-archive", "9.8.7");
    assert_eq!(labels(&plain), [json!("9.8.7"), Value::Null, Value::Null]);
    assert_eq!(plain["Labels"]["org.opencontainers.image.licenses"], env!("CARGO_PKG_LICENSE"));
    assert_eq!([&plain["User"], &plain["WorkingDir"]], ["65532:65532", "/"]);
    assert_eq!([&plain["Entrypoint"], &plain["ExposedPorts"]], [&json!(["/tideline"]), &json!({"8085/tcp": {}})]);
    assert_eq!(settings("docker-archive", "tideline:9.8.7"), plain);

    let source = r#"https://git.example/"quoted"/$HOME"#;
    let binary = program(folder.path(), "committed", "tideline 9.8.7-rc.1 (0123abc)");
    output_of(build_image(&binary, &archive).env("TIDELINE_SOURCE_URL", source));
    assert_eq!(labels(&settings("oci-archive", "9.8.7-rc.1")), ["9.8.7-rc.1", "0123abc", source]);
}

#[test]
#[ignore = "needs Debian and umoci"]
fn the_image_holds_one_program_its_libraries_with_their_licences_and_only_public_authorities() {
    let folder = TempDir::new().unwrap();
    let (archive, root) = (folder.path().join("image.tar"), folder.path().join("root"));
    output_of(&mut build_image(&program(folder.path(), "tideline", "tideline 9.8.7"), &archive));
    output_of(Command::new("tar").args(["-xf", "image.tar", "--one-top-level=layout"]).current_dir(&folder));
    output_of(
        on_path("umoci").args(["raw", "unpack", "--rootless", "--image=layout:9.8.7", "root"]).current_dir(&folder),
    );

    let files = files_in(&root);
    let is_executable = |file: &&String| fs::metadata(root.join(file)).unwrap().permissions().mode() & 0o111 != 0;
    let programs = files.iter().filter(is_executable).filter(|file| !file.contains(".so."));
    assert_eq!(Vec::from_iter(programs), ["cluster-autoscaler", "tideline"]);
    for package in ["libc6", "libgcc-s1", "ca-certificates"] {
        for file in [format!("usr/share/doc/{package}/copyright"), format!("var/lib/dpkg/status.d/{package}")] {
            assert!(files.contains(&file), "{file} is not in {files:#?}");
        }
    }
    assert!(root.join("LICENSE").is_file() && root.join("usr/share/common-licenses/LGPL-2.1").is_file());

    let bundle = fs::read_to_string(root.join("etc/ssl/certs/ca-certificates.crt")).unwrap();
    let public = Path::new("/usr/share/ca-certificates/mozilla");
    assert_eq!(bundle.lines().filter(|line| *line == "-----BEGIN CERTIFICATE-----").count(), files_in(public).len());
    assert!(bundle.contains(&fs::read_to_string(public.join("Amazon_Root_CA_1.crt")).unwrap()));
}
