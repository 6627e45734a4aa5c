//! The endpoint that the autoscaler calls. It records each call, enforces the IAM policy and injects faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{Form, FromRequest, State};
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Method, Request, StatusCode};
use serde_json::json;

use super::account::Account;
use super::moto::Moto;
use crate::process::lock;
use crate::web::Reply;

/// The actions in the policy that Cluster Autoscaler recommends.
const POLICY: &[&str] = &[
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:DescribeLaunchConfigurations",
    "autoscaling:DescribeScalingActivities",
    "autoscaling:SetDesiredCapacity",
    "autoscaling:TerminateInstanceInAutoScalingGroup",
    "ec2:DescribeImages",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeLaunchTemplateVersions",
    "ec2:GetInstanceTypesFromInstanceRequirements",
    "eks:DescribeNodegroup",
];

#[derive(Clone, Debug)]
pub struct Call {
    /// The action as IAM spells it, such as `autoscaling:SetDesiredCapacity`.
    pub action: String,
    pub outcome: Outcome,
    /// The id of the access key that signed the call.
    pub access_key: String,
    params: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered,
    /// Refused with a `ValidationError`.
    Invalid,
    OutsidePolicy,
    Denied,
    Throttled,
    /// Carried out, but the connection was closed without an answer.
    ReplyLost,
}

impl Call {
    /// A query parameter, empty if absent.
    pub fn param(&self, name: &str) -> &str {
        self.params.get(name).map_or("", String::as_str)
    }

    fn service(&self) -> &str {
        self.action.split(':').next().unwrap_or_default()
    }
}

/// Gives calls whose action starts with `prefix` another outcome, so many `times`.
pub(super) struct Fault {
    pub(super) prefix: String,
    pub(super) outcome: Outcome,
    pub(super) times: usize,
}

pub(super) struct Proxy {
    pub(super) moto: Moto,
    /// This lock is held throughout an Auto Scaling call, since moto is not safe against concurrent changes.
    pub(super) account: Mutex<Account>,
    /// The actions that are granted beyond Cluster Autoscaler's policy.
    pub(super) granted: Mutex<Vec<String>>,
    pub(super) faults: Mutex<Vec<Fault>>,
    pub(super) calls: Mutex<Vec<Call>>,
}

impl Proxy {
    fn outcome_for(&self, action: &str) -> Outcome {
        if !POLICY.contains(&action) && !lock(&self.granted).iter().any(|granted| granted == action) {
            return Outcome::OutsidePolicy;
        }
        let mut faults = lock(&self.faults);
        let fault = faults.iter_mut().find(|fault| fault.times > 0 && action.starts_with(&fault.prefix));
        fault.map_or(Outcome::Answered, |fault| {
            fault.times -= 1;
            fault.outcome
        })
    }

    fn answer(&self, mut call: Call, request: Request<Vec<u8>>) -> Option<Response> {
        let ec2 = call.service() == "ec2";
        let response = match call.outcome {
            Outcome::OutsidePolicy | Outcome::Denied => {
                let code = if ec2 { "UnauthorizedOperation" } else { "AccessDenied" };
                let message = format!("User: lab is not authorized to perform: {}", call.action);
                refusal(&call, StatusCode::FORBIDDEN, code, &message)
            }
            Outcome::Throttled if ec2 => {
                refusal(&call, StatusCode::SERVICE_UNAVAILABLE, "RequestLimitExceeded", "Request limit exceeded.")
            }
            Outcome::Throttled => refusal(&call, StatusCode::BAD_REQUEST, "Throttling", "Rate exceeded"),
            _ => match self.carry_out(&call, request) {
                Ok(Reply { status, body }) => (status, body).into_response(),
                Err(message) => {
                    call.outcome = Outcome::Invalid;
                    refusal(&call, StatusCode::BAD_REQUEST, "ValidationError", &message)
                }
            },
        };
        let delivered = call.outcome != Outcome::ReplyLost;
        lock(&self.calls).push(call);
        delivered.then_some(response)
    }

    fn carry_out(&self, call: &Call, request: Request<Vec<u8>>) -> Result<Reply, String> {
        if let Some(reply) = lock(&self.account).answer_extra(call) {
            return Ok(reply);
        }
        match call.service() {
            "autoscaling" => lock(&self.account).answer(&self.moto, call, request),
            "eks" => Ok(lock(&self.account).correct_node_group(self.moto.send(request))),
            _ => Ok(self.moto.send(request)),
        }
    }
}

pub(super) async fn serve(State(proxy): State<Arc<Proxy>>, head: Parts, body: Bytes) -> Response {
    let form = Form::from_request(Request::from_parts(head.clone(), body.clone().into()), &()).await;
    let params = form.map(|Form(params)| params).unwrap_or_default();
    let action = action_of(&head, &params);
    let access_key = credential_part(&head, 0).unwrap_or_default().to_owned();
    let call = Call { outcome: proxy.outcome_for(&action), action, access_key, params };

    let mut request = Request::builder().method(head.method).uri(head.uri);
    for (name, value) in
        ["authorization", "content-type", "x-amz-target"].iter().filter_map(|&n| Some((n, head.headers.get(n)?)))
    {
        request = request.header(name, value);
    }
    let request = request.body(body.to_vec()).expect("the parts come from a valid request");
    match tokio::task::spawn_blocking(move || proxy.answer(call, request)).await {
        Ok(Some(response)) => response,
        // Unwinding ends the connection's task, which closes the socket with nothing written to it.
        Ok(None) | Err(_) => std::panic::resume_unwind(Box::new(())),
    }
}

/// One part of the signature's `Credential=KEY/DATE/REGION/SERVICE/aws4_request`.
fn credential_part(head: &Parts, index: usize) -> Option<&str> {
    head.headers.get("authorization")?.to_str().ok()?.split_once("Credential=")?.1.split('/').nth(index)
}

fn action_of(head: &Parts, params: &BTreeMap<String, String>) -> String {
    let service = credential_part(head, 3).unwrap_or("unsigned");
    let target = head.headers.get("x-amz-target").and_then(|value| value.to_str().ok()?.rsplit('.').next());
    match (
        params.get("Action").map(String::as_str).or(target),
        head.uri.path().split('/').collect::<Vec<_>>().as_slice(),
    ) {
        (Some(action), _) => format!("{service}:{action}"),
        (None, ["", "clusters", _, "node-groups", _]) if head.method == Method::GET => {
            format!("{service}:DescribeNodegroup")
        }
        (None, _) => format!("{service}:{} {}", head.method, head.uri),
    }
}

/// Each protocol lays out its errors differently.
fn refusal(call: &Call, status: StatusCode, code: &str, message: &str) -> Response {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    match call.service() {
        "ec2" => (status, format!("<Response><Errors>{error}</Errors></Response>")).into_response(),
        "eks" | "pricing" | "sqs" => {
            let kind = [("x-amzn-errortype", format!("{code}Exception"))];
            (status, kind, json!({"message": message}).to_string()).into_response()
        }
        _ => (status, format!("<ErrorResponse>{error}</ErrorResponse>")).into_response(),
    }
}
