//! A scripted AWS. A test says what each action answers, in JSON that is sent as the service's XML, and can read back
//! every request. An action without a script is denied, as under a narrow IAM policy.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Form, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};
use tideline_aws::{AwsConfig, AwsProvider};
use tideline_cloudprovider::{CloudProvider, GroupTemplate, NodeGroup};
use tokio::net::TcpListener;

pub const REGION: &str = "us-west-2";
pub const GROUPS: &str = "DescribeAutoScalingGroups";
pub const TEMPLATES: &str = "DescribeLaunchTemplateVersions";
pub const TYPES: &str = "DescribeInstanceTypes";
pub const IMAGES: &str = "DescribeImages";
pub const MATCHING: &str = "GetInstanceTypesFromInstanceRequirements";
pub const REFRESHES: &str = "DescribeInstanceRefreshes";
pub const NODEGROUP: &str = "DescribeNodegroup";
/// The time on every reply: years from the local clock, so that mixing the two shows.
const DATE: &str = "Wed, 01 Jan 2020 12:00:00 GMT";

/// A request's parameters, and its `Authorization` header.
pub type Query = BTreeMap<String, String>;

#[derive(Clone)]
pub enum Reply {
    Ok(Value),
    Error(u16, &'static str, &'static str),
    Raw(u16, &'static str),
    Never,
}

pub const THROTTLED: Reply = Reply::Error(400, "Throttling", "Rate exceeded");

type Script = Box<dyn FnMut(&Query) -> Reply + Send>;

#[derive(Default)]
struct Shared {
    scripts: HashMap<&'static str, Script>,
    requests: Vec<Query>,
}

#[derive(Clone)]
pub struct Aws {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
}

impl Aws {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let aws = Self { url: format!("http://{}", listener.local_addr().unwrap()), shared: Arc::default() };
        let routes = Router::new().route("/", post(query_api)).route("/clusters/{c}/node-groups/{n}", get(eks_api));
        tokio::spawn(axum::serve(listener, routes.with_state(aws.clone())).into_future());
        aws
    }

    /// Starts an account with one group, whose launch template has the given data.
    pub async fn with(group: Value, launch_data: Value) -> Self {
        let aws = Self::start().await;
        aws.has_groups([group]);
        aws.always(TEMPLATES, template_version(1, launch_data));
        aws
    }

    pub fn on(&self, action: &'static str, script: impl FnMut(&Query) -> Reply + Send + 'static) {
        self.shared.lock().unwrap().scripts.insert(action, Box::new(script));
    }

    pub fn always(&self, action: &'static str, reply: Reply) {
        self.on(action, move |_| reply.clone());
    }

    /// Answers the action with these replies, one after another. The last reply repeats.
    pub fn in_turn(&self, action: &'static str, replies: impl Into<Vec<Reply>>) {
        let mut replies = replies.into();
        self.on(action, move |_| if replies.len() > 1 { replies.remove(0) } else { replies[0].clone() });
    }

    /// Lists these groups. The listing honours names and ignores filters.
    pub fn has_groups(&self, groups: impl IntoIterator<Item = Value>) {
        let groups: Vec<_> = groups.into_iter().collect();
        self.on(GROUPS, move |query| {
            let names = listed(query, "AutoScalingGroupNames.");
            let wanted = |group: &&Value| names.is_empty() || names.iter().any(|n| group["AutoScalingGroupName"] == *n);
            Reply::Ok(json!({"AutoScalingGroups": groups.iter().filter(wanted).collect::<Vec<_>>()}))
        });
    }

    pub fn requests(&self, action: &str) -> Vec<Query> {
        self.shared.lock().unwrap().requests.iter().filter(|query| query["Action"] == action).cloned().collect()
    }

    pub fn count(&self, action: &str) -> usize {
        self.requests(action).len()
    }

    pub fn provider(&self) -> AwsProvider {
        self.provider_with(discovery())
    }

    pub fn provider_with(&self, config: AwsConfig) -> AwsProvider {
        AwsProvider::connect_to(config, &self.url, REGION).unwrap()
    }

    /// The only group, as a new process would read it.
    pub async fn group(&self) -> NodeGroup {
        only_group(&self.provider()).await
    }

    pub async fn template(&self) -> Arc<GroupTemplate> {
        only_template(&self.provider()).await
    }

    async fn answer(&self, mut query: Query, headers: &HeaderMap, format: Format) -> Response {
        query.insert("Authorization".into(), headers["authorization"].to_str().unwrap().into());
        let reply = {
            let mut shared = self.shared.lock().unwrap();
            shared.requests.push(query.clone());
            shared.scripts.get_mut(query["Action"].as_str()).map(|script| script(&query))
        };
        let denial = if format == Format::Ec2 { "UnauthorizedOperation" } else { "AccessDenied" };
        let (status, body) = match reply.unwrap_or(Reply::Error(403, denial, "not allowed")) {
            Reply::Ok(result) => (200, format.success(&query["Action"], result)),
            Reply::Error(status, code, message) => (status, format.error(code, message)),
            Reply::Raw(status, body) => (status, body.to_owned()),
            Reply::Never => std::future::pending().await,
        };
        (StatusCode::from_u16(status).unwrap(), [("date", DATE)], body).into_response()
    }
}

async fn query_api(State(aws): State<Aws>, headers: HeaderMap, Form(query): Form<Query>) -> Response {
    let format = if query["Version"] == "2016-11-15" { Format::Ec2 } else { Format::AutoScaling };
    aws.answer(query, &headers, format).await
}

async fn eks_api(State(aws): State<Aws>, headers: HeaderMap, Path(path): Path<(String, String)>) -> Response {
    let query = [("Action".into(), NODEGROUP.into()), ("cluster".into(), path.0), ("name".into(), path.1)];
    aws.answer(query.into(), &headers, Format::Eks).await
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    AutoScaling,
    Ec2,
    Eks,
}

impl Format {
    fn success(self, action: &str, result: Value) -> String {
        match self {
            Self::AutoScaling => {
                xml(&json!({format!("{action}Response"): {format!("{action}Result"): result}}), "member")
            }
            Self::Ec2 => xml(&json!({format!("{action}Response"): result}), "item"),
            Self::Eks => result.to_string(),
        }
    }

    fn error(self, code: &str, message: &str) -> String {
        let error = json!({"Error": {"Code": code, "Message": message}});
        match self {
            Self::AutoScaling => xml(&json!({"ErrorResponse": error}), ""),
            Self::Ec2 => xml(&json!({"Response": {"Errors": error}}), ""),
            Self::Eks => json!({"__type": code, "message": message}).to_string(),
        }
    }
}

fn xml(value: &Value, item: &str) -> String {
    let element = |name: &str, value: &Value| match value {
        Value::Null => String::new(),
        _ => format!("<{name}>{}</{name}>", xml(value, item)),
    };
    match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| element(name, value)).collect(),
        Value::Array(values) => values.iter().map(|value| element(item, value)).collect(),
        Value::String(text) => text.replace('&', "&amp;").replace('<', "&lt;"),
        other => other.to_string(),
    }
}

/// The values of the parameters whose names start with `prefix`.
pub fn listed<'a>(query: &'a Query, prefix: &str) -> Vec<&'a str> {
    query.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, value)| value.as_str()).collect()
}

pub fn discovery() -> AwsConfig {
    AwsConfig { discovery_tags: vec![("ours".into(), None)], ..AwsConfig::default() }
}

/// An empty, discoverable group with a launch template of its own, and then `changes`.
pub fn asg(name: &str, changes: Value) -> Value {
    let mut group = json!({
        "AutoScalingGroupName": name, "MinSize": 0, "MaxSize": 10, "DesiredCapacity": 0,
        "AvailabilityZones": ["us-west-2a"], "Tags": tags(&[]), "Instances": [],
        "LaunchTemplate": {"LaunchTemplateId": format!("lt-{name}"), "LaunchTemplateName": name, "Version": "$Latest"},
    });
    group.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    group
}

pub fn web(changes: Value) -> Value {
    asg("web", changes)
}

/// The group `web` under a mixed-instances policy.
pub fn mixed(overrides: Value) -> Value {
    let specification = json!({"LaunchTemplateId": "lt-web", "Version": "$Latest"});
    let policy = json!({"LaunchTemplate": {"LaunchTemplateSpecification": specification, "Overrides": overrides}});
    web(json!({"LaunchTemplate": null, "MixedInstancesPolicy": policy}))
}

/// The discovery tag and these, where `NT/` stands for the node-template prefix.
pub fn tags(more: &[(&str, &str)]) -> Value {
    let full = |key: &str| key.replace("NT/", "k8s.io/cluster-autoscaler/node-template/");
    [("ours", "yes")].iter().chain(more).map(|(key, value)| json!({"Key": full(key), "Value": value})).collect()
}

pub fn managed_tags() -> Value {
    tags(&[("eks:cluster-name", "prod"), ("eks:nodegroup-name", "workers")])
}

pub fn instance(id: &str, instance_type: &str, state: &str) -> Value {
    json!({"InstanceId": id, "InstanceType": instance_type, "AvailabilityZone": "us-west-2a", "LifecycleState": state})
}

pub fn of_type(name: &str) -> Value {
    json!({"instanceType": name})
}

pub fn template_version(number: u32, data: Value) -> Reply {
    Reply::Ok(json!({"launchTemplateVersionSet": [{"versionNumber": number, "launchTemplateData": data}]}))
}

pub fn matching(names: &[&str], next: Option<&str>) -> Reply {
    Reply::Ok(json!({"instanceTypeSet": Vec::from_iter(names.iter().copied().map(of_type)), "nextToken": next}))
}

pub async fn only_group(provider: &AwsProvider) -> NodeGroup {
    let [group] = provider.groups().await.unwrap().try_into().unwrap();
    group
}

pub async fn only_template(provider: &AwsProvider) -> Arc<GroupTemplate> {
    let group = only_group(provider).await;
    group.template.unwrap_or_else(|| panic!("no template: {:?}", group.warnings))
}

pub fn type_names(template: &GroupTemplate) -> Vec<&str> {
    template.machines.iter().map(|machine| machine.instance_type.as_str()).collect()
}

/// Moves the provider's clock on.
pub async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// Waits until a condition holds, for what the provider does in the background.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..1500 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("never happened: {what}");
}

/// Collects what is logged on this thread, which in a `tokio::test` is all of that test's.
pub struct Log {
    file: tempfile::NamedTempFile,
    _subscription: tracing::subscriber::DefaultGuard,
}

impl Log {
    pub fn collect(level: tracing::Level) -> Self {
        // With a single subscriber, tracing asks only the thread that first reaches a log line whether it is wanted.
        static KEEPS_LINES_LIVE: std::sync::LazyLock<tracing::Dispatch> =
            std::sync::LazyLock::new(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
        std::sync::LazyLock::force(&KEEPS_LINES_LIVE);
        let file = tempfile::NamedTempFile::new().unwrap();
        let logger = tracing_subscriber::fmt().with_max_level(level).with_writer(file.reopen().unwrap());
        Self { _subscription: tracing::subscriber::set_default(logger.finish()), file }
    }

    pub fn mentioning(&self, text: &str) -> usize {
        std::fs::read_to_string(self.file.path()).unwrap().lines().filter(|line| line.contains(text)).count()
    }
}
