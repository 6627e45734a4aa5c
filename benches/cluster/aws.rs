//! Just enough of Auto Scaling and EC2 for thousands of instances, which moto is too slow for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::extract::{Form, State};
use axum::http::StatusCode;
use axum::routing::post;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::synthetic::{Fleet, Group, Node, POOL, is_tainted};

const PAGE: usize = 100;
const TEMPLATE_TAG: &str = "k8s.io/cluster-autoscaler/node-template";

pub struct Account {
    pub fleet: Fleet,
    pub calls: Vec<(Instant, String)>,
    next_instance: usize,
}

pub struct Aws {
    pub url: String,
    account: Arc<Mutex<Account>>,
    _runtime: Runtime,
}

impl Aws {
    pub fn start(fleet: Fleet) -> Self {
        let next_instance = fleet.nodes().count();
        let account = Arc::new(Mutex::new(Account { fleet, calls: Vec::new(), next_instance }));
        let _runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = _runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().route("/", post(answer)).with_state(Arc::clone(&account));
        _runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, account, _runtime }
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }

    pub fn resizes_since(&self, start: Instant) -> Vec<Instant> {
        let account = self.account();
        let resizes = account.calls.iter().filter(|(at, action)| *at >= start && action == "SetDesiredCapacity");
        resizes.map(|(at, _)| *at).collect()
    }

    /// The number of instances, and what they cost an hour.
    pub fn size(&self) -> (usize, f64) {
        let account = self.account();
        let cost = account.fleet.nodes().map(|node| node.group.instance_type.dollars_per_hour).sum();
        (account.next_instance, cost)
    }
}

type Parameters = BTreeMap<String, String>;

async fn answer(State(account): State<Arc<Mutex<Account>>>, Form(asked): Form<Parameters>) -> (StatusCode, String) {
    let (mut account, action) = (account.lock().unwrap(), asked["Action"].as_str());
    account.calls.push((Instant::now(), action.into()));
    let result = match action {
        "DescribeAutoScalingGroups" => describe_groups(&account.fleet, &asked),
        "DescribeLaunchConfigurations" => {
            let configuration = |name: &String| {
                let fields = [("LaunchConfigurationName", name.as_str()), ("InstanceType", name), ("ImageId", "ami-1")];
                elements(&fields)
            };
            list("LaunchConfigurations", listed(&asked, "LaunchConfigurationNames").map(configuration))
        }
        "DescribeScalingActivities" => list("Activities", std::iter::empty()),
        "SetDesiredCapacity" => {
            let Account { fleet, next_instance, .. } = &mut *account;
            let group = fleet.groups.iter_mut().find(|group| group.name == asked["AutoScalingGroupName"]).unwrap();
            while group.members.len() < asked["DesiredCapacity"].parse().unwrap() {
                group.members.push(*next_instance);
                *next_instance += 1;
            }
            String::new()
        }
        _ => {
            let error = elements(&[("Code", "UnauthorizedOperation"), ("Message", "not part of the benchmark")]);
            return (StatusCode::FORBIDDEN, format!("<Response><Errors><Error>{error}</Error></Errors></Response>"));
        }
    };
    (StatusCode::OK, format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"))
}

fn describe_groups(fleet: &Fleet, asked: &Parameters) -> String {
    let names = Vec::from_iter(listed(asked, "AutoScalingGroupNames"));
    let wanted = Vec::from_iter(fleet.groups.iter().filter(|group| names.is_empty() || names.contains(&&group.name)));
    let start = asked.get("NextToken").map_or(0, |token| token.parse().unwrap());
    let token = (start + PAGE < wanted.len()).then(|| elements(&[("NextToken", &(start + PAGE).to_string())]));
    list("AutoScalingGroups", wanted.into_iter().skip(start).take(PAGE).map(describe)) + &token.unwrap_or_default()
}

fn describe(group: &Group) -> String {
    let (size, kind) = (group.members.len(), group.instance_type.name);
    let instance = |number: &usize| {
        let id = Node { number: *number, group }.instance_id();
        let place = elements(&[("InstanceId", &id), ("InstanceType", kind), ("AvailabilityZone", group.zone)]);
        place + &elements(&[("LifecycleState", "InService"), ("HealthStatus", "Healthy")])
    };
    let labels = group.labels().into_iter().map(|(key, value)| (format!("{TEMPLATE_TAG}/label/{key}"), value));
    let taint = (format!("{TEMPLATE_TAG}/taint/{POOL}"), format!("{}:NoSchedule", group.pool));
    let tags = labels.chain(is_tainted(group.pool).then_some(taint)).chain([("benchmark".into(), "true".into())]);
    [
        elements(&[("AutoScalingGroupName", &group.name), ("LaunchConfigurationName", kind)]),
        elements(&[("MinSize", "0"), ("MaxSize", "20000"), ("DesiredCapacity", &size.to_string())]),
        list("AvailabilityZones", std::iter::once(group.zone.into())),
        list("Instances", group.members.iter().map(instance)),
        list("Tags", tags.map(|(key, value)| elements(&[("Key", &key), ("Value", &value)]))),
    ]
    .concat()
}

fn listed<'p>(asked: &'p Parameters, name: &'p str) -> impl Iterator<Item = &'p String> {
    asked.iter().filter(move |(key, _)| key.starts_with(name)).map(|(_, value)| value)
}

fn elements(fields: &[(&str, &str)]) -> String {
    fields.iter().map(|(name, text)| format!("<{name}>{text}</{name}>")).collect()
}

fn list(name: &str, members: impl Iterator<Item = String>) -> String {
    elements(&[(name, &members.map(|member| elements(&[("member", &member)])).collect::<String>())])
}
