//! The real binary's command line: exit codes, and what goes to which stream.

use std::ffi::OsStr;
use std::process::Command;

use serde_json::{Value, json};

struct Finished {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

/// The binary without an environment or credentials, so that no run can find a cluster or a cloud.
fn program() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tideline"));
    command.env_clear().envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
    ]);
    command
}

fn tideline(arguments: &[impl AsRef<OsStr>]) -> Finished {
    finish(program().args(arguments))
}

fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn answer(arguments: &[&str]) -> String {
    let Finished { code, stdout, stderr } = tideline(arguments);
    assert_eq!((code, stderr.as_str()), (Some(0), ""), "{arguments:?}");
    stdout
}

#[test]
fn the_version_is_printed_with_the_commit_if_the_build_knows_it() {
    let commit = option_env!("TIDELINE_COMMIT").filter(|commit| !commit.is_empty());
    let commit = commit.map(|commit| format!(" ({commit})")).unwrap_or_default();
    assert_eq!(answer(&["--version"]), format!("tideline {}{commit}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn help_is_grouped_by_topic_and_names_every_flag_of_cluster_autoscaler() {
    let help = answer(&["--help"]);
    assert_eq!(help, answer(&["-h"]));
    let scale_down = help.split_once("\nScale-down:\n").unwrap().1;
    assert!(scale_down.trim_start().starts_with("--scale-down-enabled"), "{scale_down}");
    let words: Vec<_> = help.split([' ', '\n', '=', '[']).collect();
    for row in include_str!("data/cluster-autoscaler-flags.tsv").lines().skip(1) {
        let flag = format!("--{}", row.split('\t').next().unwrap());
        assert!(words.contains(&flag.as_str()), "{flag}");
    }
}

#[test]
fn simulate_has_its_own_short_help() {
    let help = answer(&["simulate", "--help"]);
    assert!(help.contains("tideline simulate SCENARIO") && help.contains("--output"), "{help}");
    assert!(!help.contains("--scan-interval"), "{help}");
}

#[test]
fn a_control_has_only_its_own_flags_in_its_help() {
    let help = answer(&["pause", "--help"]);
    assert!(["--for=", "--context=", "Examples:\n  tideline pause "].iter().all(|part| help.contains(part)), "{help}");
    assert!(["--cancel", "--filename", "--scan-interval"].iter().all(|flag| !help.contains(flag)), "{help}");
}

#[test]
fn a_wrong_command_line_exits_2_and_says_what_to_change() {
    for (argument, advice) in [
        ("--scan-intreval=5s", "\"--scan-intreval\"; the nearest is --scan-interval"),
        ("--scan-interval=5", "\"5\" for --scan-interval"),
        ("--cloud-provider=azure", "\"azure\" for --cloud-provider"),
        ("simulat", "did you mean `tideline simulate`?"),
    ] {
        let Finished { code, stdout, stderr } = tideline(&[argument, "--print-config"]);
        assert_eq!((code, stdout.as_str()), (Some(2), ""), "{argument}");
        assert!(stderr.contains(advice), "{stderr}");
    }
}

#[cfg(unix)]
#[test]
fn an_argument_that_is_not_utf8_exits_2() {
    use std::os::unix::ffi::OsStrExt;
    assert_eq!(tideline(&[OsStr::new("--print-config"), OsStr::from_bytes(b"--nodes=0:1:\xff")]).code, Some(2));
}

#[test]
fn print_config_shows_what_is_in_force_without_opening_the_files_it_names() {
    let config = answer(&[
        "--print-config",
        "--kubeconfig=/no/such/file",
        "--cloud-config=/no/such/file",
        "--nodes=1:5:a",
        "--nodes=0:9:b",
        "--max-failing-time=90m",
        "--logtostderr=true",
    ]);
    for expected in [
        "  --nodes=1:5:a\n  --nodes=0:9:b\n",
        "  --expander=least-waste\n",
        "  --max-startup-time=1h30m0s (default 20m0s)\n",
        "Warnings:\n  flags without effect: --logtostderr",
    ] {
        assert!(config.contains(expected), "{expected:?} is not in\n{config}");
    }
}

#[test]
fn print_config_as_json_has_typed_values() {
    let arguments = ["--print-config", "-o", "json", "--nodes=1:5:a", "--max-nodes-total=0x10", "--parallel-drain"];
    let config: Value = serde_json::from_str(&answer(&arguments)).unwrap();
    let settings = ["nodes", "max-nodes-total", "scan-interval", "leader-elect", "memory-difference-ratio"];
    assert_eq!(json!(settings.map(|name| &config["settings"][name])), json!([["1:5:a"], 16, "10s", true, 0.015]));
    assert_eq!(config["withoutEffect"], json!([{"flag": "parallel-drain", "reason": "removed"}]));
    assert_eq!(config["version"], 1);
}

#[cfg(feature = "controller")]
#[test]
fn the_first_log_line_names_the_flags_without_effect() {
    let flags = ["--kubeconfig=/no/such/file", "--address=127.0.0.1:0", "--logging-format=json", "--profiling"];
    let Finished { code, stderr, .. } = tideline(&flags);
    let line: Value = serde_json::from_str(stderr.lines().next().unwrap()).unwrap();
    assert_eq!(line["message"], "flags without effect: --profiling (not applicable to Tideline)");
    assert_eq!(code, Some(1));
}

#[cfg(unix)]
#[test]
fn the_kubectl_plugin_names_itself_in_help_and_hints_and_starts_no_autoscaler() {
    use std::os::unix::process::CommandExt;
    for (arguments, expected_code, words) in [
        ("", 0, "Usage: kubectl tideline COMMAND"),
        ("--help", 0, "kubectl tideline --dry-run [FLAGS]"),
        ("doctor --help", 0, "--kubeconfig"),
        ("--nodes=0:1:a", 2, "does not run the autoscaler"),
        ("docter", 2, "did you mean `kubectl tideline doctor`?"),
        ("explain", 2, "`kubectl tideline explain pod/NAME"),
        ("plan -f examples/snapshot.json", 0, "run `kubectl tideline explain pod/NAME`"),
    ] {
        let Finished { code, stdout, stderr } =
            finish(program().arg0("/home/me/.krew/bin/kubectl-tideline").args(arguments.split_whitespace()));
        let said = stdout + &stderr;
        assert!(code == Some(expected_code) && said.contains(words), "{arguments}: {code:?}\n{said}");
        assert!(!said.contains("`tideline ") && !said.contains("Usage: tideline"), "{said}");
    }
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = program().arg("--help").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[cfg(feature = "controller")]
#[test]
fn outside_a_pod_it_says_how_to_go_on() {
    let Finished { code, stderr, .. } = tideline(&["--nodes=0:1:a"]);
    assert_eq!(code, Some(1));
    assert!(stderr.contains("give --kubeconfig") && stderr.ends_with("`tideline plan`\n"), "{stderr}");
}

#[cfg(not(feature = "controller"))]
#[test]
fn without_the_controller_whatever_needs_a_cluster_names_the_feature() {
    for arguments in [&["--nodes=0:1:a"][..], &["--dry-run"], &["plan"], &["doctor"], &["pause", "all"]] {
        let Finished { code, stderr, .. } = tideline(arguments);
        assert_eq!((code, stderr.lines().count()), (Some(1), 1), "{stderr}");
        assert!(stderr.contains("build it with the default `aws` feature"), "{stderr}");
    }
}
