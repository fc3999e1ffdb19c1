//! The task that sweeps the store, and moves what it holds to the newest secret.

use std::sync::Weak;
use std::time::Duration;

use super::Result;
use super::records::Records;
use super::secret::{PROOF_SPACE, mark};

const INTERVAL: Duration = Duration::from_secs(60);

/// Ends once the store is dropped.
pub(super) async fn run(records: Weak<Records>) {
    let mut rotated = false;
    while let Some(records) = records.upgrade() {
        // Marking again covers a Redis that came back empty.
        let round = async {
            mark(&records).await?;
            records.backend.sweep().await?;
            if records.has_older_secrets() {
                let resealed = reseal(&records).await?;
                if resealed > 0 || !std::mem::replace(&mut rotated, true) {
                    tracing::info!(resealed, "everything stored is sealed with the first secret of `cluster.secret`");
                }
            }
            Result::Ok(())
        };
        if let Err(error) = round.await {
            tracing::warn!(%error, "cannot tidy the store");
        }
        drop(records);
        tokio::time::sleep(INTERVAL).await;
    }
}

/// The proof goes last, so that dropping the older secret too early stops the start.
async fn reseal(records: &Records) -> Result<usize> {
    let mut spaces = records.backend.spaces().await?;
    spaces.sort_by_key(|space| space == PROOF_SPACE);
    let mut resealed = 0;
    for space in spaces {
        resealed += records.reseal(&space).await?;
    }
    Ok(resealed)
}
