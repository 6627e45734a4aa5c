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

/// No client can start sooner than this, in which the API server sends its longest lists and nobody decodes them.
pub fn report_time_of_lists(plane: &ControlPlane) {
    let began = Instant::now();
    for resource in [Kind::Pod, Kind::Node, Kind::ReplicaSet].map(Resource::of) {
        plane.api().download(&resource.path(None), protobuf::MEDIA_TYPE);
    }
    report("the API server sends its lists as protobuf, s", began.elapsed().as_secs_f64());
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
