//! Tells the compiler which commit it builds, and the linker whether to pack the binary's relocations.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

const COMMIT_VARIABLE: &str = "TIDELINE_COMMIT";
const FIRST_GLIBC: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    name_commit();
    pack_relocations();
}

/// A build without git's files, such as one in a container, is given its commit in the environment.
fn name_commit() {
    println!("cargo::rerun-if-env-changed={COMMIT_VARIABLE}");
    let given = env::var(COMMIT_VARIABLE).ok().filter(|commit| !commit.is_empty());
    let Some(commit) = given.or_else(checked_out_commit) else { return };
    if commit.chars().all(|letter| letter.is_ascii_alphanumeric() || "-+._".contains(letter)) {
        println!("cargo::rustc-env={COMMIT_VARIABLE}={commit}");
    } else {
        println!("cargo::error={COMMIT_VARIABLE} is {commit:?}; set it to the output of `git rev-parse HEAD`");
    }
}

/// Returns git's `HEAD`, and asks Cargo to run this script again when that moves.
fn checked_out_commit() -> Option<String> {
    // Sources that were unpacked inside another project's checkout must not take that project's commit.
    let root = output_of("git", &["rev-parse", "--show-toplevel"])?;
    if fs::canonicalize(root).ok()? != fs::canonicalize(".").ok()? {
        return None;
    }
    for name in ["HEAD", "refs/heads", "packed-refs", "reftable"] {
        let path = output_of("git", &["rev-parse", "--git-path", name])?;
        // Cargo would take a missing file for a changed one in every build.
        if Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    output_of("git", &["rev-parse", "--short=12", "HEAD"])
}

/// Packs the relocations where the C library can read them so. Unpacked, they keep over 2 MiB resident.
fn pack_relocations() {
    let target = env::var("TARGET").unwrap_or_default();
    let is_native = env::var("HOST").is_ok_and(|host| host == target);
    if is_native && target.ends_with("linux-gnu") && glibc_version() >= Some(FIRST_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    let answer = output_of("getconf", &["GNU_LIBC_VERSION"])?;
    let mut numbers = answer.strip_prefix("glibc ")?.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// What a program prints, unless it is missing or fails.
fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
