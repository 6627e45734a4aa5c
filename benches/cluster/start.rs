//! A binary's start, what that costs the API server, and its hand-over to a standby.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tideline_core::decode::protobuf;
use tideline_core::model::{Kind, Resource};
use tideline_lab::{Autoscaler, ControlPlane};

use crate::aws::Aws;
use crate::process::{cpu_time, peak_mebibytes};
use crate::trial::{invocation, report, scans, wait_for};

/// A standby tries the Lease every 2 s, so one hand-over says little.
const HAND_OVERS: usize = 3;
const PAGE_SIZE: usize = 5000;

/// Reports how long the API server takes to send its longest lists, in the controller's pages, if nobody decodes them.
pub fn report_time_of_lists(plane: &ControlPlane) {
    let mut time = Duration::ZERO;
    for kind in [Kind::Pod, Kind::Node, Kind::ReplicaSet] {
        let mut token = Some(String::new());
        while let Some(from) = token {
            let path = format!("{}?limit={PAGE_SIZE}&continue={from}", Resource::of(kind).path(None));
            let began = Instant::now();
            let page = plane.api().download(&path, protobuf::MEDIA_TYPE);
            time += began.elapsed();
            token = continue_token(kind, &page);
        }
    }
    report("the API server sends its lists as protobuf, s", time.as_secs_f64());
}

fn continue_token(kind: Kind, page: &[u8]) -> Option<String> {
    let mut reader = protobuf::ListReader::new(kind).unwrap();
    reader.feed(page).unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(reader.metadata().unwrap()).unwrap();
    metadata["continue"].as_str().filter(|token| !token.is_empty()).map(String::from)
}

pub fn run(binary: &Path, plane: &ControlPlane, aws: &Aws) {
    let invocation = invocation(plane, aws);
    let server_cpu = || plane.server_pids().map(cpu_time).into_iter().sum::<Duration>().as_secs_f64();
    let (began, cpu_before) = (Instant::now(), server_cpu());
    let mut leader = Autoscaler::start(binary, &invocation, plane);
    wait_for("the first scan ends", || scans(&leader).1 > 0.0);
    let start_time = began.elapsed();
    report("start to the end of the first scan, s", start_time.as_secs_f64());
    report("  CPU of the API server and etcd, s", server_cpu() - cpu_before);
    report("  its own CPU, s", cpu_time(leader.pid()).as_secs_f64());

    for _ in 0..HAND_OVERS {
        let standby = Autoscaler::start(binary, &invocation, plane);
        sleep(start_time.mul_f64(1.3) + Duration::from_secs(2));
        stop(&leader);
        let exited = Instant::now();
        wait_for("the successor scans", || scans(&standby).1 > 0.0);
        report("the leader's exit to its successor's first scan, s", exited.elapsed().as_secs_f64());
        leader = standby;
    }
    report("  peak memory of the last successor, MiB", peak_mebibytes(leader.pid()));
    stop(&leader);
}

fn stop(leader: &Autoscaler) {
    leader.signal("TERM");
    leader.wait_for_exit();
}
