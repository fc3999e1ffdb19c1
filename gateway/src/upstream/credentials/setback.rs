//! Keeps a failing authorization server, or a server that rejects every token, from causing a request for each call.

use std::time::Duration;

use tokio::time::Instant;

use crate::wire::Failure;

/// How long a token that replaced a rejected one is kept although it is rejected too.
pub const PATIENCE_MS: u64 = 5000;
/// After a failure, an authorization server is left alone for this long.
const PAUSE: Duration = Duration::from_secs(1);

/// The last failure to get a token, which stands in for new attempts for a moment.
#[derive(Default)]
pub struct Setback(Option<(Instant, Failure)>);

impl Setback {
    pub async fn attempt<T>(&mut self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        if let Some((_, failure)) = self.0.as_ref().filter(|(at, _)| at.elapsed() < PAUSE) {
            return Err(failure.clone());
        }
        work.await.inspect_err(|failure| self.0 = Some((Instant::now(), failure.clone())))
    }
}
