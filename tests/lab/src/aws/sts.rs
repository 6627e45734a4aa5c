//! A stand-in for STS that trusts the cluster's ServiceAccount tokens, as IAM roles for service accounts do.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Form, State};
use http::StatusCode;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::kubernetes::Api;
use crate::process::lock;
use crate::web::Server;

/// The SDK renews credentials that have so little time left, so each call to AWS uses the token that is mounted then.
const LIFETIME: SignedDuration = SignedDuration::from_secs(5);

pub struct Sts {
    issuer: Arc<Issuer>,
    server: Server,
}

struct Issuer {
    api: Api,
    /// The token for which each access key was issued.
    issued: Mutex<BTreeMap<String, String>>,
}

impl Sts {
    pub const AUDIENCE: &str = "sts.amazonaws.com";
    /// The one role that can be assumed.
    pub const ROLE: &str = "arn:aws:iam::123456789012:role/cluster-autoscaler";

    pub fn start(api: &Api) -> Self {
        let issuer = Arc::new(Issuer { api: api.clone(), issued: Mutex::default() });
        let server = Server::start(axum::Router::new().fallback(serve).with_state(issuer.clone()));
        Self { issuer, server }
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    /// The token that was exchanged for this access key, if the key came from here.
    pub fn token_behind(&self, access_key: &str) -> Option<String> {
        lock(&self.issuer.issued).get(access_key).cloned()
    }
}

impl Issuer {
    /// Returns the credentials as XML, or an error code.
    fn assume_role(&self, params: &BTreeMap<String, String>) -> Result<String, &'static str> {
        let param = |name| params.get(name).map_or("", String::as_str);
        if (param("Action"), param("RoleArn")) != ("AssumeRoleWithWebIdentity", Sts::ROLE) {
            return Err("AccessDenied");
        }
        let token = param("WebIdentityToken");
        let review = json!({"spec": {"token": token, "audiences": [Sts::AUDIENCE]}});
        if self.api.create("/apis/authentication.k8s.io/v1/tokenreviews", &review)["status"]["authenticated"] != true {
            return Err("InvalidIdentityToken");
        }
        let mut issued = lock(&self.issued);
        let key = format!("ASIALAB{}", issued.len());
        issued.insert(key.clone(), token.into());
        Ok(format!(
            "<Credentials><AccessKeyId>{key}</AccessKeyId><SecretAccessKey>lab</SecretAccessKey>\
             <SessionToken>lab</SessionToken><Expiration>{:.0}</Expiration></Credentials>",
            Timestamp::now() + LIFETIME
        ))
    }
}

async fn serve(
    State(issuer): State<Arc<Issuer>>,
    Form(params): Form<BTreeMap<String, String>>,
) -> (StatusCode, String) {
    match tokio::task::spawn_blocking(move || issuer.assume_role(&params)).await.unwrap_or(Err("InternalFailure")) {
        Ok(credentials) => (StatusCode::OK, super::query_reply("AssumeRoleWithWebIdentity", &credentials)),
        Err(code) => {
            (StatusCode::BAD_REQUEST, format!("<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>"))
        }
    }
}
