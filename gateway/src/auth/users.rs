//! The users who have called, so that an administrator can find and name one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Auth, jwt, proof};
use crate::identity::{Caller, Digest, Source, unix_now};
use crate::store::{self, Store};

const SPACE: &str = "users";
const RECORDS: &str = "v1/";
const DAY: u64 = 24 * 3600;

/// A user within one tenant. The record lasts until it is erased, as their folders do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub tenant: String,
    pub tenant_id: Digest,
    pub user_id: Digest,
    pub source: Source,
    pub subject: String,
    pub email: Option<String>,
    /// The start of the last day on which they called.
    pub seen: u64,
}

impl User {
    pub(super) fn person(&self) -> Digest {
        proof::person(&self.source, &self.subject)
    }

    pub(super) async fn save(&self, store: &Store) -> Result<(), store::Error> {
        store.put_json(SPACE, &format!("{RECORDS}{}/{}", self.tenant_id, self.user_id), self, None).await
    }
}

impl Auth {
    pub async fn users(&self) -> Result<Vec<User>, store::Error> {
        all(&self.0.store).await
    }
}

pub(super) async fn all(store: &Store) -> Result<Vec<User>, store::Error> {
    Ok(store.list_json(SPACE, RECORDS).await?.into_iter().map(|(_, user)| user).collect())
}

/// Records the caller in the background, at most once a day.
pub(super) fn note(auth: &Auth, caller: &Arc<Caller>) {
    let today = unix_now() / DAY * DAY;
    if auth.0.noted.get(&caller.user_id) == Some(today) {
        return;
    }
    auth.0.noted.insert(caller.user_id, today);
    let user = User {
        tenant: caller.tenant.clone(),
        tenant_id: caller.tenant_id,
        user_id: caller.user_id,
        source: caller.identity.source.clone(),
        subject: caller.identity.subject.clone(),
        email: jwt::text(&caller.identity.claims, "email").map(Into::into),
        seen: today,
    };
    let (store, noted) = (auth.0.store.clone(), auth.0.noted.clone());
    tokio::spawn(async move {
        if user.save(&store).await.is_err() {
            noted.remove(&user.user_id);
        }
    });
}
