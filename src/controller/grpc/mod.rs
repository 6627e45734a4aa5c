//! The client of Cluster Autoscaler's gRPC expander. A server that is slow or dead is skipped, and the next expander
//! decides.

mod messages;

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use http::uri::PathAndQuery;
use tideline_core::model::Time;
use tideline_core::planner::{ExternalExpander, Offer};
use tideline_input::settings::GrpcSettings;
use tideline_tls::CertificateVerifier;
use tonic::client::Grpc;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tracing::{info, warn};

use self::messages::{Request, Response};

const METHOD: &str = "/grpcplugin.Expander/BestOptions";
/// The limit for all the calls of one scan together.
const SCAN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a server that has kept a scan waiting is left alone.
const SLOW_SERVER_BACKOFF: Duration = Duration::from_secs(30);
/// Servers answer with the options that they keep, pods and all.
const MAX_RESPONSE_BYTES: usize = 128 << 20;

/// Asks the server at `--grpc-expander-url` which expansion options are best.
pub struct GrpcExpander {
    client: Grpc<Channel>,
    /// The scan under way, and how long it has waited.
    waited: Cell<(Time, Duration)>,
    backoff_until: Cell<Option<Instant>>,
    is_failing: Cell<bool>,
}

impl GrpcExpander {
    /// Reads the certificate. The connection is made at the first call.
    pub fn new(settings: &GrpcSettings) -> Result<Self> {
        let GrpcSettings { address, certificate } = settings;
        let verifier = CertificateVerifier::read(certificate)
            .with_context(|| format!("--grpc-expander-cert {}", certificate.display()))?;
        let endpoint = Endpoint::from_shared(format!("https://{address}")).context("--grpc-expander-url")?;
        let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        let tls = ClientTlsConfig::new().domain_name(host).timeout(SCAN_TIMEOUT);
        let endpoint = endpoint.tls_config_with_verifier(tls, Arc::new(verifier)).context("--grpc-expander-url")?;
        // Without pings, a connection that has silently died would be used for a quarter of an hour.
        let endpoint = endpoint.connect_timeout(SCAN_TIMEOUT).http2_keep_alive_interval(Duration::from_mins(5));
        let client = Grpc::new(endpoint.connect_lazy()).max_decoding_message_size(MAX_RESPONSE_BYTES);
        Ok(Self { client, waited: Cell::default(), backoff_until: Cell::default(), is_failing: Cell::default() })
    }

    /// The call runs on the runtime's threads, and this one waits for it.
    fn call(&self, message: Request, limit: Duration) -> Result<Response> {
        let mut client = self.client.clone();
        let mut request = tonic::Request::new(message);
        request.set_timeout(limit);
        let (answer, answered) = std::sync::mpsc::channel();
        let call = tokio::spawn(async move {
            let call = async {
                client.ready().await?;
                let response =
                    client.unary(request, PathAndQuery::from_static(METHOD), tonic_prost::ProstCodec::default());
                anyhow::Ok(
                    response.await.map_err(|status| anyhow!("{:?}: {}", status.code(), status.message()))?.into_inner(),
                )
            };
            let _ = answer.send(call.await);
        });
        let answer = answered.recv_timeout(limit);
        call.abort();
        answer.ok().context("it has not answered")?
    }
}

impl ExternalExpander for GrpcExpander {
    fn best(&self, offers: &[Offer], scan: Time) -> Option<Vec<usize>> {
        let started = Instant::now();
        if self.backoff_until.get().is_some_and(|until| started < until) {
            return None;
        }
        let (last_scan, waited) = self.waited.get();
        let before = if last_scan == scan { waited } else { Duration::ZERO };
        let kept =
            self.call(Request::of(offers), SCAN_TIMEOUT.saturating_sub(before)).and_then(|answer| answer.kept(offers));
        let waited = before + started.elapsed();
        self.waited.set((scan, waited));
        let is_slow = waited >= SCAN_TIMEOUT * 9 / 10;
        if is_slow || kept.is_err() {
            // A server that fails at once is asked again in the next scan.
            self.backoff_until
                .set(Some(Instant::now() + if is_slow { SLOW_SERVER_BACKOFF } else { Duration::from_millis(100) }));
        }
        match (&kept, self.is_failing.replace(kept.is_err())) {
            (Err(_), false) if is_slow => {
                warn!("the gRPC expander is passed over, as it took more than {SCAN_TIMEOUT:?}")
            }
            (Err(error), false) => warn!("the gRPC expander is passed over: {error:#}"),
            (Ok(_), true) => info!("the gRPC expander answers again"),
            _ => {}
        }
        kept.ok()
    }
}
