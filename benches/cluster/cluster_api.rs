//! One binary on a cluster whose groups are MachineDeployments in a management cluster of their own.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tideline_lab::{ApiVersion, Autoscaler, ClusterApi, Invocation, MachineGroup};

use crate::load::{Loaded, in_parallel, mark};
use crate::process::{cpu_time, peak_mebibytes};
use crate::synthetic::{Group, Node};
use crate::trial::{COMMON_FLAGS, report, scans, wait_for};

/// No controller of Cluster API runs, so the burst's Machines are ordered and never created.
pub fn run(binary: &Path, Loaded { plane, aws, waiting, .. }: Loaded) {
    let management = plane.start_another();
    let cluster_api = ClusterApi::install(&management, ApiVersion::V1beta2);
    let account = aws.account();
    let groups = &account.fleet.groups;
    in_parallel(groups.iter(), |group| add(&cluster_api, group));
    let replicas = || groups.iter().map(|group| cluster_api.replicas(&group.name)).sum::<u64>();
    let replicas_before = replicas();

    let kubeconfig = ClusterApi::chart_kubeconfig(&management, "autoscaler", true);
    let provider = ["--cloud-provider=clusterapi", &format!("--cloud-config={}", kubeconfig.display())];
    let invocation =
        Invocation::new(&[&provider[..], &[ClusterApi::DISCOVERY_FLAG], &COMMON_FLAGS].concat(), &aws.url, &plane);
    let (began, subject) = (Instant::now(), Autoscaler::start(binary, &invocation, &plane));
    wait_for("the first scan ends", || scans(&subject).1 > 0.0);
    report("start to the end of the first scan, s", began.elapsed().as_secs_f64());
    report("peak memory so far, MiB", peak_mebibytes(subject.pid()));

    sleep(Duration::from_secs(5));
    let (cpu, requests) = (cpu_time(subject.pid()), management.requests().len());
    sleep(Duration::from_mins(1));
    report("CPU over a quiet minute, s", (cpu_time(subject.pid()) - cpu).as_secs_f64());
    report("requests to the management cluster in that minute", (management.requests().len() - requests) as f64);

    let (began, cpu) = (Instant::now(), cpu_time(subject.pid()));
    in_parallel(waiting.iter(), |pod| mark(plane.api(), pod));
    let marked = jiff::Timestamp::now();
    wait_for("the burst causes a resize", || replicas() > replicas_before);
    sleep(Duration::from_mins(1));
    let last_resize = management.requests().iter().filter(|request| request.is_write()).map(|request| request.at).max();
    report("the burst's last pod to the last resize, s", last_resize.unwrap().duration_since(marked).as_secs_f64());
    report("nodes ordered", (replicas() - replicas_before) as f64);
    report("CPU while they are awaited, cores", (cpu_time(subject.pid()) - cpu).div_duration_f64(began.elapsed()));
    report("peak memory, MiB", peak_mebibytes(subject.pid()));
}

fn add(cluster_api: &ClusterApi, group: &Group) {
    let nodes = group.members.iter().map(|number| Node { number: *number, group });
    let nodes =
        Vec::from_iter(nodes.map(|node| (node.name(), format!("aws:///{}/{}", group.zone, node.instance_id()))));
    cluster_api.add_running(&MachineGroup::new(&group.name).bounds("1", "100000"), &nodes);
}
