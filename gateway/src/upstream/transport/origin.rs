//! Where an HTTP server is, and failing at once while it cannot be reached.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Request, Response, Uri};
use tokio::time::Instant;

use crate::upstream::Server;
use crate::wire::{Code, Failure, Payload};
use crate::{config, net};

/// A connection that is refused fails quickly by itself; one that takes longer than this to fail is not tried per call.
const SLOW_FAILURE: Duration = Duration::from_millis(500);
const REDIAL: Duration = Duration::from_millis(500);

pub struct Origin {
    pub url: url::Url,
    pub uri: Uri,
    pub client: net::Client,
    unreachable: Arc<AtomicBool>,
}

impl Origin {
    pub fn new(http: &config::Http, idle_timeout: Duration) -> Result<Self, String> {
        let options =
            net::Options { tls: http.tls.clone(), connect_timeout: http.connect_timeout, ..Default::default() };
        let options = net::Options { idle_timeout: options.idle_timeout.min(idle_timeout), ..options };
        Ok(Self {
            uri: http.url.as_str().parse().map_err(|error| format!("url: {error}"))?,
            url: http.url.clone(),
            client: net::Client::new(options).map_err(|error| error.to_string())?,
            unreachable: Arc::default(),
        })
    }

    pub async fn send(&self, server: &Server, request: Request<Payload>) -> Result<Response<net::Body>, Failure> {
        if self.unreachable.load(Ordering::Relaxed) {
            return Err(server.failure(Code::ServerDown, "cannot be reached").retry_after(REDIAL));
        }
        let began = Instant::now();
        self.client.send(request).await.map_err(|error| {
            if error.may_have_sent() {
                return server.failure(Code::ServerFault, format!("broke the connection: {error}")).may_have_run(true);
            }
            if began.elapsed() > SLOW_FAILURE && !self.unreachable.swap(true, Ordering::Relaxed) {
                tokio::spawn(server.retired.clone().run_until_cancelled_owned(self.redial()));
            }
            server.failure(Code::ServerDown, format!("cannot be reached: {error}"))
        })
    }

    fn redial(&self) -> impl Future<Output = ()> + use<> {
        let (client, url, unreachable) = (self.client.clone(), self.url.clone(), self.unreachable.clone());
        async move {
            while client.dial(&url).await.is_err() {
                tokio::time::sleep(REDIAL).await;
            }
            unreachable.store(false, Ordering::Relaxed);
        }
    }
}
