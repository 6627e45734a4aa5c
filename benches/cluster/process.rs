//! What a process uses, and holding it to a CPU limit without needing cgroups.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The kernel's default for CPU quotas.
const PERIOD: Duration = Duration::from_millis(100);

/// Returns the CPU time of the process's live threads.
pub fn cpu_time(pid: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(stats.filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok()).sum())
}

pub fn peak_mebibytes(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// Stops the process whenever it has used its share of a period. What it overdraws is taken from the next.
pub fn throttle(pid: u32, millicores: u32, done: &AtomicBool) {
    let script = r#"while read -r signal; do kill -s "$signal" "$0"; done"#;
    let mut shell = Command::new("sh").args(["-c", script, &pid.to_string()]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut signals, quota) = (shell.stdin.take().unwrap(), PERIOD * millicores / 1000);
    let (mut allowed, mut stopped) = (Duration::ZERO, false);
    while !done.load(Ordering::Relaxed) {
        let period_ends = Instant::now() + PERIOD;
        allowed = allowed.min(cpu_time(pid)) + quota;
        while Instant::now() < period_ends {
            if stopped != (cpu_time(pid) >= allowed) {
                stopped = !stopped;
                writeln!(signals, "{}", if stopped { "STOP" } else { "CONT" }).unwrap();
            }
            sleep(Duration::from_millis(2));
        }
    }
    writeln!(signals, "CONT").unwrap();
    drop(signals);
    shell.wait().unwrap();
}

pub fn while_stopped(pid: u32, work: impl FnOnce()) {
    let signal = |name| assert!(Command::new("kill").args(["-s", name, &pid.to_string()]).status().unwrap().success());
    signal("STOP");
    work();
    signal("CONT");
}
