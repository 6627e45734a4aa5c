//! The client against a server on loopback that gives scripted answers.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::{StatusCode, Uri};
use serde::de::IgnoredAny;

use super::*;

type Requests = Arc<Mutex<Vec<String>>>;

fn api_at(address: std::net::SocketAddr) -> Api {
    let settings = tideline_input::flags::settings_from(&["--kube-client-qps=1000"]).unwrap().controller.api;
    Api::from_config(kube::Config::new(format!("http://{address}").parse().unwrap()), &settings).unwrap()
}

/// `status` is given the path, and how many requests came before.
async fn server(status: fn(&str, usize) -> u16) -> (Api, Requests) {
    let (listener, requests) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Requests::default());
    let (api, seen) = (api_at(listener.local_addr().unwrap()), Arc::clone(&requests));
    let answer = move |uri: Uri| async move {
        let mut seen = seen.lock().unwrap();
        let status = StatusCode::from_u16(status(uri.path(), seen.len())).unwrap();
        seen.push(uri.path().to_owned());
        (status, [("Retry-After", "0")], r#"{"metadata": {}, "items": []}"#)
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (api, requests)
}

#[tokio::test]
async fn a_write_that_is_told_to_retry_is_repeated_ten_times_but_an_eviction_is_not() {
    let busy_twice: fn(&str, usize) -> u16 = |_, earlier| if earlier < 2 { 429 } else { 200 };
    for (class, answers, expected) in [
        (RequestClass::Action, busy_twice, (None, 3)),
        (RequestClass::Eviction, busy_twice, (Some(429), 1)),
        (RequestClass::Action, |_, _| 429, (Some(429), 11)),
        (RequestClass::Action, |_, _| 500, (Some(500), 1)),
    ] {
        let (api, requests) = server(answers).await;
        let result = api.write::<IgnoredAny>(class, Method::PUT, "/x", &1).await;
        assert_eq!((result.err().and_then(|error| error.status), requests.lock().unwrap().len()), expected);
    }
}

#[tokio::test]
async fn a_write_is_not_repeated_once_the_lease_is_lost() {
    let ((api, requests), leads) = (server(|_, _| 429).await, AtomicBool::new(true));
    let only_at_first = || leads.swap(false, Ordering::Relaxed);
    let permit = api.permit(RequestClass::Action).await.only_while(&only_at_first);
    let error = permit.write::<IgnoredAny>(Method::PUT, "/x", &1).await.unwrap_err();
    assert_eq!((error.message.as_str(), requests.lock().unwrap().len()), ("the Lease may have expired", 1));
}

#[tokio::test]
async fn a_kind_is_read_and_written_in_the_version_that_the_cluster_serves() {
    let (api, _) = server(|path, _| if path.contains("/v1alpha1/") { 200 } else { 404 }).await;
    for kind in [Kind::CapacityBuffer, Kind::CapacityQuota] {
        let mut listing = api.list_kind(Resource::of(kind), "");
        while listing.next().await.unwrap().is_some() {}
        assert_eq!(api.served(kind).api_version, "autoscaling.x-k8s.io/v1alpha1");
    }
    assert!(api.list_kind(Resource::of(Kind::ProvisioningRequest), "").next().await.unwrap_err().is(404));

    let (api, _) = server(|path, _| if path.contains("/v1beta1/") { 200 } else { 404 }).await;
    for kind in [Kind::CapacityBuffer, Kind::CapacityQuota, Kind::ProvisioningRequest] {
        api.list_kind(Resource::of(kind), "").next().await.unwrap();
        assert_eq!(api.served(kind).api_version, "autoscaling.x-k8s.io/v1beta1");
    }
}

#[tokio::test]
async fn a_failure_to_connect_names_the_server_and_the_cause() {
    // A socket that is bound and does not listen refuses connections, and nobody else can take its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let error = api_at(address).get::<IgnoredAny>(RequestClass::Action, "/x").await.unwrap_err();
    let expected = format!("cannot reach the API server at {address}: Connection refused");
    assert!(error.message.starts_with(&expected), "{error}");
}
