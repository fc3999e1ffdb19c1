//! Checks that the store has our format and secret.

use super::backend::{Condition, Expiry, Write};
use super::records::Records;
use super::{Error, Result};
use crate::config::Cluster;
use crate::identity::Sealer;

/// The version of the layout, kept in the clear so that any version can read it.
const FORMAT: &str = "1";
const FORMAT_SPACE: &str = "format";
/// Holds one sealed value, by which a wrong secret shows at the start rather than on some later read.
pub(super) const PROOF_SPACE: &str = "proof";
const KEY: &str = "store";

pub(super) fn sealer(cluster: &Cluster) -> Result<Sealer> {
    let mut secrets = cluster.secret.iter().map(|secret| secret.expose().as_bytes());
    let newest = secrets.next().ok_or_else(|| Error("`cluster.secret` is empty".into()))?;
    Ok(Sealer::new(newest, secrets))
}

pub(super) async fn verify(records: &Records) -> Result<()> {
    if let Some(format) = records.backend.get(FORMAT_SPACE, KEY).await?.filter(|format| format != FORMAT.as_bytes()) {
        let format = format.escape_ascii();
        return Err(Error(format!(
            "the store has format {format}, and this version of Portico reads format {FORMAT}; run the version that wrote it"
        )));
    }
    match records.backend.get(PROOF_SPACE, KEY).await? {
        Some(proof) if records.open(PROOF_SPACE, KEY, &proof).is_err() => Err(Error(match records.backend.redis() {
            Some(_) => {
                "`cluster.secret` cannot open what Redis holds; add the secret that was used before to the list, \
                        or set another `cluster.key_prefix` to start empty"
                    .into()
            }
            None => "the file `secret` in the state folder cannot open `store.redb`; restore the two from one backup, \
                     or remove both to start empty"
                .into(),
        })),
        _ => Ok(()),
    }
}

/// Claims a new store for our format and secret. Of two replicas that disagree, one then fails.
pub(super) async fn mark(records: &Records) -> Result<()> {
    let (space, key, value) = (FORMAT_SPACE.into(), KEY.into(), Some(FORMAT.into()));
    records.backend.write(Write { space, key, condition: Condition::Absent, value, expiry: Expiry::Never }).await?;
    records.write(PROOF_SPACE, KEY, Condition::Absent, Some(&[]), None).await?;
    verify(records).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    #[tokio::test]
    async fn a_store_of_another_format_is_refused() {
        let records = Store::in_memory().0.records.clone();
        mark(&records).await.unwrap();
        let (space, key, value) = (FORMAT_SPACE.into(), KEY.into(), Some("2".into()));
        let write = Write { space, key, condition: Condition::Always, value, expiry: Expiry::Never };
        records.backend.write(write).await.unwrap();
        assert!(verify(&records).await.unwrap_err().to_string().starts_with("the store has format 2,"));
    }
}
