//! A user's credential for one server, as it rests in the store.

use serde::{Deserialize, Serialize};

use super::endpoint::{Endpoint, Issued, Life};
use crate::identity::{Caller, Digest, unix_now};
use crate::store;
use crate::upstream::Server;
use crate::wire::{Code, Failure};

/// Keys begin with `TENANT_ID/USER_ID/`, so that either can be erased whole.
pub const SPACE: &str = "credentials";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Owner {
    pub tenant: Digest,
    pub user: Digest,
}

impl Owner {
    pub fn of(caller: &Caller) -> Self {
        Self { tenant: caller.tenant_id, user: caller.user_id }
    }

    pub fn key(self, what: &str, server: &Server) -> String {
        format!("{}/{}/v1/{what}/{}", self.tenant, self.user, server.name())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// New each time the user connects, since they may have chosen another account.
    pub id: Digest,
    /// Counts refreshes.
    pub serial: u64,
    pub since: u64,
    destination: Digest,
    /// The access token, or the static secret.
    pub secret: String,
    pub life: Life,
    /// When the server last turned it down, and the user was asked to connect again. It may still serve other calls.
    pub outgrown: Option<u64>,
    pub grant: Option<Grant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub endpoint: Endpoint,
    pub refresh_token: Option<String>,
    pub requested: Vec<String>,
    pub granted: Vec<String>,
    /// Scopes that the server has demanded since.
    pub wanted: Vec<String>,
    /// How many connections in a row were made to add scopes.
    pub step_ups: u8,
    /// Until then one replica is refreshing it.
    pub leased_until: u64,
    /// Until then a 401 does not refresh it, since it replaced a rejected token itself.
    pub trusted_until: u64,
}

impl Record {
    pub fn new(server: &Server, secret: String, life: Life, grant: Option<Grant>) -> Self {
        let destination = server.credentials().destination;
        Self { id: Digest::random(), serial: 0, since: unix_now(), destination, secret, life, outgrown: None, grant }
    }

    pub fn is_same_token(&self, other: &Self) -> bool {
        (self.id, self.serial) == (other.id, other.serial)
    }

    pub fn take_tokens(&mut self, issued: Issued, trusted_until: u64) {
        (self.secret, self.life, self.serial) = (issued.access_token, issued.life, self.serial + 1);
        if let Some(grant) = &mut self.grant {
            grant.refresh_token = issued.refresh_token.or(grant.refresh_token.take());
            grant.granted = issued.scopes.unwrap_or(std::mem::take(&mut grant.granted));
            (grant.leased_until, grant.trusted_until) = (0, trusted_until);
        }
    }
}

impl Server {
    pub(super) async fn read_record(&self, owner: Owner) -> Result<Option<Record>, Failure> {
        self.edit_record(owner, |_| false).await
    }

    /// Changes the record in one step, if `edit` says that it did, and returns it as it then is.
    pub(super) async fn edit_record(
        &self,
        owner: Owner,
        mut edit: impl FnMut(&mut Option<Record>) -> bool,
    ) -> Result<Option<Record>, Failure> {
        let (store, key, credentials) = (self.credential_store(), owner.key("account", self), self.credentials());
        let is_for_here = |record: &Record| {
            record.destination == credentials.destination
                && record.grant.as_ref().is_none_or(|grant| credentials.stands_behind(&grant.endpoint))
        };
        loop {
            let stored = store.get(SPACE, &key).await.map_err(|error| self.store_failure(&error))?;
            let mut record = stored.as_ref().and_then(|json| serde_json::from_slice(json).ok()).filter(is_for_here);
            if !edit(&mut record) {
                return Ok(record);
            }
            let new = record.as_ref().map(|record| serde_json::to_vec(record).expect("a record is plain data"));
            let swapped = store.swap(SPACE, &key, stored.as_deref(), new.as_deref(), None).await;
            if swapped.map_err(|error| self.store_failure(&error))? {
                return Ok(record);
            }
        }
    }

    /// The cause may name internal addresses, so only the log gets it.
    pub(super) fn store_failure(&self, error: &store::Error) -> Failure {
        tracing::debug!(server = self.name(), %error, "cannot reach users' credentials");
        self.failure(Code::Internal, "needs the gateway's store of credentials, which is away; try again shortly")
    }
}
