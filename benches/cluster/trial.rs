//! One binary on one fresh cluster: start-up, rest, single pods, churn, a relist, and a burst.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::json;
use tideline_lab::{Api, Autoscaler, ControlPlane, Invocation};

use crate::aws::Aws;
use crate::load::{Loaded, as_submitted, create, in_parallel, mark};
use crate::process::{cpu_time, peak_mebibytes, throttle, while_stopped};
use crate::{Options, synthetic};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler";
const STATUS_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status";
const MAX_WAIT: Duration = Duration::from_mins(20);
const CHURN: Duration = Duration::from_secs(20);
const CHANGES_PER_SECOND: u32 = 550;

/// The chart's flags, with room for the largest cluster, and with idle nodes found but kept.
pub const COMMON_FLAGS: [&str; 4] =
    ["--expander=least-waste", "--scale-down-unneeded-time=24h", "--max-nodes-per-scaleup=100000", "--v=1"];

pub fn report(what: &str, value: f64) {
    println!("  {what:<58}{value:>12.3}");
}

pub fn wait_for(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < MAX_WAIT, "gave up waiting until {what}");
        sleep(Duration::from_millis(100));
    }
}

/// Returns the seconds that all scans so far took, and their number.
pub fn scans(subject: &Autoscaler) -> (f64, f64) {
    let read = |name| subject.metric(name, &[("function", "main")]).unwrap_or(0.0);
    (read("function_duration_seconds_sum"), read("function_duration_seconds_count"))
}

/// Raises its flag when it goes out of scope, a panic included.
struct Finish<'f>(&'f AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn run(binary: &Path, Loaded { mut plane, aws, nodes, running, waiting }: Loaded, options: &Options) {
    let mut invocation = invocation(&plane, &aws);
    invocation.flags.extend(options.at_once.then(|| "--leader-elect=false".into()));
    let (began, subject) = (Instant::now(), Autoscaler::start(binary, &invocation, &plane));
    let trial = Trial { subject: &subject, api: plane.api().clone(), aws: &aws };
    let (done, slowest_check) = (AtomicBool::new(false), Mutex::new(Duration::ZERO));
    thread::scope(|scope| {
        let _finish = Finish(&done);
        if let Some(millicores) = options.millicores {
            let (pid, done) = (subject.pid(), &done);
            scope.spawn(move || throttle(pid, millicores, done));
        }
        subject.get("/health-check");
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) && !options.at_once {
                let asked = Instant::now();
                assert!(subject.get("/health-check").status.is_success(), "the health check failed");
                let mut slowest = slowest_check.lock().unwrap();
                *slowest = asked.elapsed().max(*slowest);
                drop(slowest);
                sleep(Duration::from_secs(1));
            }
        });
        wait_for("the first scan ends", || trial.scans().1 > 0.0);
        report("start to the end of the first scan, s", began.elapsed().as_secs_f64());
        report("peak memory so far, MiB", peak_mebibytes(subject.pid()));
        report_status(binary, &invocation, plane.api());
        // The single pods' nodes would be room for the burst.
        if !options.schedule {
            trial.rest();
            trial.single_pods();
            trial.churn(&running, &nodes);
        }
        trial.burst(&waiting, &plane, options.at_once);
    });
    if !options.at_once {
        report("slowest health check, s", slowest_check.lock().unwrap().as_secs_f64());
        report("changes of leader", trial.api.get(LEASE)["spec"]["leaseTransitions"].as_f64().unwrap_or(0.0));
    }
    report("peak memory so far, MiB", peak_mebibytes(subject.pid()));
    if options.schedule {
        let _plane = plane.with_scheduler(&[]);
        return trial.schedule(options.cluster_spec.nodes);
    }
    drop(subject);
    relist(binary, invocation, &mut plane, &aws);
}

/// Times `tideline status`, and weighs the keys that the commands read. A peer has neither.
fn report_status(binary: &Path, invocation: &Invocation, api: &Api) {
    // The writer of the status pauses for a second between writes.
    sleep(Duration::from_secs(2));
    let status = api.find(STATUS_MAP).unwrap_or_default();
    let Some(groups) = status["binaryData"]["tideline-groups"].as_str() else { return };
    let began = Instant::now();
    let output = Command::new(binary).arg("status").arg("--kubeconfig").arg(&invocation.kubeconfig).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    report("`tideline status`, s", began.elapsed().as_secs_f64());
    report("one write of the status, KiB", status.to_string().len() as f64 / 1024.0);
    report("  of which the groups, KiB", groups.len() as f64 / 1024.0);
}

/// Runs against the stand-in for AWS.
pub fn invocation(plane: &ControlPlane, aws: &Aws) -> Invocation {
    let endpoint = |service| {
        let url = &aws.url;
        format!(
            "[ServiceOverride \"{service}\"]\nService={service}\nRegion=us-east-1\nURL={url}\nSigningRegion=us-east-1\n"
        )
    };
    let cloud_config = plane.write_file("cloud.conf", &["autoscaling", "ec2", "eks"].map(endpoint).concat());
    let flags = [
        "--cloud-provider=aws",
        &format!("--cloud-config={}", cloud_config.display()),
        "--node-group-auto-discovery=asg:tag=benchmark",
        "--aws-use-static-instance-list=true",
    ];
    Invocation::new(&[flags, COMMON_FLAGS].concat(), &aws.url, plane)
}

/// Measures a relist. The process runs without a Lease, which it would lose when the API server restarts.
fn relist(binary: &Path, mut invocation: Invocation, plane: &mut ControlPlane, aws: &Aws) {
    invocation.flags.push("--leader-elect=false".into());
    let subject = Autoscaler::start(binary, &invocation, plane);
    let trial = Trial { subject: &subject, api: plane.api().clone(), aws };
    wait_for("the first scan ends", || trial.scans().1 > 0.0);
    trial.until_resizes_end(Instant::now());
    report("peak memory of a successor, MiB", peak_mebibytes(subject.pid()));
    let began = Instant::now();
    plane.restart_api_server(|| {});
    let scans = trial.scans().1;
    wait_for("it scans again", || trial.scans().1 >= scans + 2.0);
    report("  and after the API server has restarted, MiB", peak_mebibytes(subject.pid()));
    report("resizes caused by that restart", aws.resizes_since(began).len() as f64);
}

struct Trial<'t> {
    subject: &'t Autoscaler,
    api: Api,
    aws: &'t Aws,
}

impl Trial<'_> {
    fn scans(&self) -> (f64, f64) {
        scans(self.subject)
    }

    fn cpu(&self) -> f64 {
        cpu_time(self.subject.pid()).as_secs_f64()
    }

    fn rest(&self) {
        sleep(Duration::from_secs(5));
        let (before, cpu, calls) = (self.scans(), self.cpu(), self.aws.account().calls.len());
        sleep(Duration::from_mins(1));
        report("CPU over a quiet minute, s", self.cpu() - cpu);
        report("AWS calls in that minute", (self.aws.account().calls.len() - calls) as f64);
        let after = self.scans();
        report("one quiet scan, ms", 1000.0 * (after.0 - before.0) / (after.1 - before.1));
    }

    fn single_pods(&self) {
        let mut waits = [0, 1, 2, 3, 4].map(|number| {
            sleep(Duration::from_millis(1300 + 700 * number));
            let spec = synthetic::pod_spec("single", 7000, 1024);
            let pod = json!({"metadata": {"name": format!("single-{number}"), "namespace": "default"}, "spec": spec});
            create(&self.api, "Pod", &pod);
            let began = Instant::now();
            mark(&self.api, &format!("/api/v1/namespaces/default/pods/single-{number}"));
            wait_for("one pod causes a resize", || !self.aws.resizes_since(began).is_empty());
            self.aws.resizes_since(began)[0] - began
        });
        waits.sort_unstable();
        report("one pod to its resize, median of 5, s", waits[2].as_secs_f64());
    }

    /// Ten changes to pods for each to a node, as fast as the API server takes them up to the set rate.
    fn churn(&self, pods: &[String], nodes: &[String]) {
        let (began, cpu, made) = (Instant::now(), self.cpu(), AtomicUsize::new(0));
        in_parallel((0..).take_while(|_| began.elapsed() < CHURN), |number: usize| {
            sleep((Duration::from_secs(1) * number as u32 / CHANGES_PER_SECOND).saturating_sub(began.elapsed()));
            match number % 11 {
                0 => {
                    let status = json!({"status": {"nodeInfo": {"bootID": number.to_string()}}});
                    self.api.patch(&format!("{}/status", nodes[number % nodes.len()]), &status)
                }
                _ => self
                    .api
                    .patch(&pods[number % pods.len()], &json!({"metadata": {"labels": {"turn": number.to_string()}}})),
            };
            made.fetch_add(1, Ordering::Relaxed);
        });
        let (made, seconds) = (made.into_inner() as f64, began.elapsed().as_secs_f64());
        report("changes a second under churn", made / seconds);
        report("CPU under that churn, cores", (self.cpu() - cpu) / seconds);
    }

    fn burst(&self, pods: &[String], plane: &ControlPlane, at_once: bool) {
        let (began, (nodes, cost), requests) = (Instant::now(), self.aws.size(), plane.requests().len());
        let mark_all = || in_parallel(pods.iter(), |pod| mark(&self.api, pod));
        if at_once {
            while_stopped(self.subject.pid(), mark_all)
        } else {
            mark_all()
        }
        let marked = Instant::now();
        report("the burst arrives over, s", (marked - began).as_secs_f64());
        wait_for("the burst causes a resize", || !self.aws.resizes_since(began).is_empty());
        let last = self.until_resizes_end(began);
        report("its last pod to the last resize, s", last.saturating_duration_since(marked).as_secs_f64());
        report("nodes ordered", (self.aws.size().0 - nodes) as f64);
        report("$/h ordered", self.aws.size().1 - cost);
        let requests = &plane.requests()[requests..];
        report("Kubernetes requests a second meanwhile", requests.len() as f64 / began.elapsed().as_secs_f64());
        let renewals = Vec::from_iter(requests.iter().filter(|it| it.resource == "leases" && it.is_write()));
        let gaps = renewals.windows(2).map(|pair| pair[1].at.duration_since(pair[0].at).as_secs_f64());
        report("longest gap between renewals of the Lease, s", gaps.fold(0.0, f64::max));
    }

    /// Returns the time of the last, once two scans and 15 s have passed without another.
    fn until_resizes_end(&self, began: Instant) -> Instant {
        let latest = || self.aws.resizes_since(began).last().copied().unwrap_or(began);
        let (mut last, mut scans) = (latest(), self.scans().1);
        wait_for("the resizes end", || {
            sleep(Duration::from_secs(1));
            if latest() > last {
                (last, scans) = (latest(), self.scans().1);
            }
            self.scans().1 >= scans + 2.0 && last.elapsed() > Duration::from_secs(15)
        });
        last
    }

    /// Gives every ordered instance its node, and does so again for as long as more are ordered.
    fn schedule(&self, mut booted: usize) {
        let (ordered, cost) = self.aws.size();
        let unbound = || self.api.list("/api/v1/pods?fieldSelector=spec.nodeName%3D").len();
        for round in 0.. {
            let account = self.aws.account();
            let new = Vec::from_iter(account.fleet.nodes().filter(|node| node.number >= booted).map(synthetic::node));
            drop(account);
            booted += new.len();
            in_parallel(new.iter(), |node| create(&self.api, "Node", &as_submitted("Node", &node.to_string())));
            let mut left = usize::MAX;
            wait_for("the scheduler has placed all that it can", || {
                sleep(Duration::from_secs(12));
                let before = std::mem::replace(&mut left, unbound());
                left == 0 || left == before
            });
            if round == 0 {
                report("pods that kube-scheduler leaves over on that order", left as f64);
            }
            if left == 0 || self.aws.size().0 == booted {
                report("pods left over in the end", left as f64);
                break;
            }
        }
        report("further nodes ordered", (self.aws.size().0 - ordered) as f64);
        report("further $/h ordered", self.aws.size().1 - cost);
    }
}
