//! The HTTP client, and what it does when the API server refuses its token.

use std::sync::{Mutex, MutexGuard, PoisonError};

use http::{Request, Response, StatusCode};
use kube::client::Body;

/// The library reads a token file only once a minute, which is longer than the Lease lasts. So, like client-go, this
/// also reads the file after a 401. The refused call is not repeated.
pub(super) struct Connection {
    pub config: kube::Config,
    current: Mutex<Current>,
}

struct Current {
    client: kube::Client,
    /// What the token file held just before the client was made.
    token: Option<Vec<u8>>,
}

impl Connection {
    pub(super) fn new(config: kube::Config) -> kube::Result<Self> {
        let token = read_token(&config);
        let client = config.clone().try_into()?;
        Ok(Self { config, current: Mutex::new(Current { client, token }) })
    }

    pub(super) async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let client = self.current().client.clone();
        let response = client.send(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.take_up_new_token();
        }
        Ok(response)
    }

    fn take_up_new_token(&self) {
        let token = read_token(&self.config);
        let mut current = self.current();
        if token.is_none() || token == current.token {
            return;
        }
        match self.config.clone().try_into() {
            Ok(client) => *current = Current { client, token },
            Err(error) => tracing::warn!("the API server refused the token, and the new one cannot be used: {error}"),
        }
    }

    fn current(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn read_token(config: &kube::Config) -> Option<Vec<u8>> {
    std::fs::read(config.auth_info.token_file.as_ref()?).ok()
}
