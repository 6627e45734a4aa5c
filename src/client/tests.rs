//! The client against a server on loopback that gives scripted answers.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::{HeaderMap, StatusCode, Uri};
use serde::de::IgnoredAny;

use super::*;

type Requests = Arc<Mutex<Vec<String>>>;

fn api_at(address: std::net::SocketAddr) -> Api {
    api_with_token_file(address, None)
}

fn api_with_token_file(address: std::net::SocketAddr, file: Option<&std::path::Path>) -> Api {
    let settings = tideline_input::flags::settings_from(&["--kube-client-qps=1000"]).unwrap().controller.api;
    let mut config = kube::Config::new(format!("http://{address}").parse().unwrap());
    config.auth_info.token_file = file.map(|path| path.display().to_string());
    Api::from_config(config, &settings).unwrap()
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
async fn a_refused_token_is_read_again_without_waiting_for_the_next_minute() {
    let (listener, folder) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), tempfile::tempdir().unwrap());
    let file = folder.path().join("token");
    std::fs::write(&file, "old").unwrap();
    let api = api_with_token_file(listener.local_addr().unwrap(), Some(&file));
    let answer = |headers: HeaderMap| async move {
        (if headers["authorization"] == "Bearer new" { StatusCode::OK } else { StatusCode::UNAUTHORIZED }, "{}")
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let refusal = async || api.clone().get::<IgnoredAny>(RequestClass::Lease, "/x").await.err()?.status;

    assert_eq!(refusal().await, Some(401));
    std::fs::remove_file(&file).unwrap();
    assert_eq!([refusal().await, refusal().await], [Some(401); 2], "the last token is kept while there is no file");
    std::fs::write(&file, "new").unwrap();
    assert_eq!([refusal().await, refusal().await], [Some(401), None]);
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

/// A page of pods as the API server encodes it, with one pod of this name and this `continue` token.
fn protobuf_page(name: &str, token: &str) -> Vec<u8> {
    let record = |number: u8, content: &[u8]| [&[number << 3 | 2, content.len() as u8], content].concat();
    let list = [record(1, &record(3, token.as_bytes())), record(2, &record(1, &record(1, name.as_bytes())))].concat();
    [&b"k8s\0"[..], &record(2, &list)].concat()
}

/// Lists pods for decoding from a server that gives these answers in turn. Also returns what each request accepted.
async fn list_pods(flag: &str, pages: Vec<Vec<u8>>) -> (Result<Vec<String>, ApiError>, Vec<String>) {
    let (listener, accepted) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Requests::default());
    let server = format!("--kubernetes=http://{}", listener.local_addr().unwrap());
    let seen = Arc::clone(&accepted);
    let answer = move |headers: HeaderMap| async move {
        let mut seen = seen.lock().unwrap();
        seen.push(headers["accept"].to_str().unwrap().to_owned());
        pages[seen.len() - 1].clone()
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let settings = tideline_input::flags::settings_from(&[&server, flag]).unwrap().controller.api;
    let mut listing = Api::connect(&settings).await.unwrap().list("/api/v1/pods", "").only_for_decoding(Kind::Pod);
    let read_all = async {
        let mut pods = Vec::new();
        while let Some(items) = listing.next().await? {
            pods.extend(items.into_iter().map(|json| String::from_utf8(json.into()).unwrap()));
        }
        Ok(pods)
    };
    let pods = read_all.await;
    (pods, accepted.lock().unwrap().clone())
}

#[tokio::test]
async fn each_page_is_read_in_the_encoding_that_it_comes_in() {
    let json_page = br#"{"metadata": {}, "items": [{"metadata":{"name":"b"}}]}"#.to_vec();
    let (pods, accepted) = list_pods("--v=1", vec![protobuf_page("a", "more"), json_page.clone()]).await;
    assert_eq!(pods.unwrap(), [r#"{"metadata":{"name":"a"}}"#, r#"{"metadata":{"name":"b"}}"#]);
    assert_eq!(accepted, [format!("{}, {JSON}", protobuf::MEDIA_TYPE).as_str(); 2]);

    let (pods, accepted) = list_pods("--kube-api-content-type=application/json", vec![json_page]).await;
    assert_eq!((pods.unwrap().len(), accepted), (1, vec![JSON.to_owned()]));
}

#[tokio::test]
async fn a_page_that_is_cut_short_does_not_pass_for_the_end_of_the_list() {
    let page = protobuf_page("a", "");
    for length in [0, page.len() - 1] {
        assert!(list_pods("--v=1", vec![page[..length].to_vec()]).await.0.is_err());
    }
}
