//! Blocking HTTP, on top of the one async runtime that the lab keeps to itself.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use http::{Request, StatusCode};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

const TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime can be started")
});

/// An HTTP server on a free loopback port, which stops listening when it is dropped.
pub(crate) struct Server {
    pub(crate) url: String,
    task: JoinHandle<std::io::Result<()>>,
}

impl Server {
    pub(crate) fn start(routes: axum::Router) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("a loopback port is free");
        listener.set_nonblocking(true).expect("the socket is open");
        let url = format!("http://{}", listener.local_addr().expect("the socket is bound"));
        let task = RUNTIME.spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await });
        Self { url, task }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub body: String,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

#[derive(Clone)]
pub(crate) struct Client(kube::Client);

impl Client {
    /// A client for one server that trusts only the given certificates (DER), and ignores proxy settings.
    pub(crate) fn new(url: &str, trusted: Vec<Vec<u8>>) -> Self {
        let _context = RUNTIME.enter();
        let mut config = kube::Config::new(url.parse().expect("the URL is valid"));
        config.root_cert = Some(trusted);
        config.default_retry = false;
        Self(config.try_into().expect("the client's settings are valid"))
    }

    /// Fails only if there is no answer.
    pub(crate) fn send(&self, request: Request<Vec<u8>>) -> Result<Reply, String> {
        let (status, body) = self.send_for_bytes(request)?;
        Ok(Reply { status, body: String::from_utf8_lossy(&body).into_owned() })
    }

    pub(crate) fn send_for_bytes(&self, request: Request<Vec<u8>>) -> Result<(StatusCode, Vec<u8>), String> {
        let client = self.0.clone();
        let exchange = async move {
            let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
            Ok::<_, kube::Error>((head.status, body.collect_bytes().await?.into()))
        };
        // Unlike `block_on`, a channel also works when the caller is inside a runtime.
        let (done, outcome) = mpsc::channel();
        RUNTIME.spawn(async move { done.send(tokio::time::timeout(TIMEOUT, exchange).await).is_ok() });
        match outcome.recv().expect("the runtime outlives its callers") {
            Ok(reply) => reply.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no answer within {TIMEOUT:?}")),
        }
    }

    pub(crate) fn get(&self, path: &str) -> Result<Reply, String> {
        self.send(Request::get(path).body(Vec::new()).expect("the path is valid"))
    }
}
