//! Sign-ins that last: what a user approved for a client, or a browser's session.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::access::Holder;
use crate::auth::proof::{Proof, person_of};
use crate::auth::revocations::{self, Record};
use crate::auth::{Auth, Authenticated, Refusal};
use crate::config::Login;
use crate::identity::{Caller, Digest, unix_now};
use crate::store::{self, Rate, Store};

pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
pub(super) const SPACE: &str = "grants";
/// Beyond this many clients, or browsers, a user's least recently used one is signed out.
const MAX_PER_USER: usize = 100;
/// Each sign-in can become a revocation that every replica must hold, so a user's are limited.
const SIGN_INS: Rate = Rate::Even { count: 10, period: Duration::from_secs(60), burst: 120 };

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GrantId {
    pub person: Digest,
    pub id: Digest,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub id: GrantId,
    pub holder: Holder,
    /// The provider's refresh token, with which we ask it again.
    pub provider_token: Option<String>,
    /// Nothing for a browser's session.
    pub client: Option<Approved>,
    pub tenant_id: Digest,
    pub scope: String,
    pub created: u64,
    /// When the provider or the file last vouched for the holder.
    pub checked: u64,
    /// Counts rotations; a refresh token names the one that it came from.
    pub generation: u64,
    /// When the latest rotations happened, oldest first.
    pub rotations: Vec<u64>,
    /// Until when some replica is asking the provider.
    pub lease: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Approved {
    pub id: String,
    pub name: String,
    pub redirect_uri: String,
    /// The endpoint's path.
    pub resource: String,
}

/// A client that a user has let in.
pub struct Approval {
    pub id: Digest,
    /// As the client gave it.
    pub client_name: String,
    pub redirect_uri: String,
    /// The endpoint's path.
    pub resource: String,
    pub scope: String,
    pub created: u64,
    pub last_renewed: u64,
}

impl GrantId {
    pub(super) fn key(self) -> String {
        format!("{}{}", prefix(self.person), self.id)
    }
}

impl Grant {
    /// Whether we can learn, without the user, that they may still enter.
    pub(super) fn is_renewable(&self) -> bool {
        matches!(self.holder, Holder::Key(_)) || self.provider_token.is_some()
    }
}

impl Auth {
    /// The clients that the user has approved, most recently renewed first.
    pub async fn approvals(&self, user: &Caller) -> Result<Vec<Approval>, Refusal> {
        let approval = |grant: Grant| {
            let Approved { name: client_name, redirect_uri, resource, .. } = grant.client?;
            let Grant { id: GrantId { id, .. }, scope, created, checked: last_renewed, .. } = grant;
            Some(Approval { id, client_name, redirect_uri, resource, scope, created, last_renewed })
        };
        Ok(list(&self.0.store, person_of(&user.identity)).await?.into_iter().filter_map(approval).collect())
    }

    /// Ends one of the user's approvals, with all its tokens.
    pub async fn revoke_approval(&self, user: &Caller, id: Digest, address: Option<IpAddr>) -> Result<(), Refusal> {
        self.end_grant(GrantId { person: person_of(&user.identity), id }, "withdrawn by the user", address).await
    }

    /// A grant for a holder whom policy admits. It is not stored yet.
    pub(super) async fn new_grant(
        &self,
        holder: Holder,
        provider_token: Option<String>,
        client: Option<Approved>,
        scope: String,
    ) -> Result<(Grant, Authenticated), Refusal> {
        let (id, now) = (GrantId { person: Digest::default(), id: Digest::random() }, unix_now());
        let mut grant = Grant {
            id,
            holder,
            provider_token,
            client,
            tenant_id: Digest::default(),
            scope,
            created: now,
            checked: now,
            generation: 0,
            rotations: Vec::new(),
            lease: 0,
        };
        // Not `admit_grant`: someone who is cut off should hear that, not that an older sign-in was revoked.
        let user = self.admit(self.holder_proof(&grant)?)?;
        (grant.id.person, grant.tenant_id) = (person_of(&user.access.caller.identity), user.access.caller.tenant_id);
        let quotas = self.0.store.quotas();
        let quota = quotas.quota(grant.tenant_id, Digest::of(&[b"sign-ins", grant.id.person.as_ref()]), SIGN_INS);
        let too_many = |_| Refusal::Forbidden("this user has signed in too often; try again in a minute".into());
        quotas.take(&[&quota]).await.map_err(too_many)?;
        Ok((grant, user))
    }

    pub(in crate::auth) fn admit_grant(&self, grant: &Grant) -> Result<Authenticated, Refusal> {
        self.admit(Proof { issued: Some(grant.created), grant: Some(grant.id.id), ..self.holder_proof(grant)? })
    }

    fn holder_proof(&self, grant: &Grant) -> Result<Proof, Refusal> {
        let client = grant.client.as_ref().map(|client| client.id.as_str());
        grant.holder.proof(&self.0.config, &self.0.keys, client, &grant.scope)
    }

    pub(in crate::auth) async fn keep_grant(&self, grant: &Grant) -> Result<(), Refusal> {
        let mut alike = list(&self.0.store, grant.id.person).await?;
        alike.retain(|other| other.client.is_some() == grant.client.is_some());
        for stale in alike.iter().skip(MAX_PER_USER - 1) {
            self.end_grant(stale.id, "the user has too many sign-ins", None).await?;
        }
        Ok(self.0.store.put_json(SPACE, &grant.id.key(), grant, Some(self.grant_ttl(grant))).await?)
    }

    pub(super) fn grant_ttl(&self, grant: &Grant) -> Duration {
        let login = self.settings().login();
        let (since, lifetime) = match grant.client {
            _ if !grant.is_renewable() => (grant.checked, login.access_token_lifetime),
            Some(_) => (grant.checked, login.refresh_token_lifetime),
            None => (grant.created, SESSION_LIFETIME),
        };
        Duration::from_secs((since + lifetime.as_secs()).saturating_sub(unix_now()).max(1))
    }

    pub(super) fn audit_sign_in(&self, grant: &Grant, user: &Authenticated, address: Option<IpAddr>) {
        let id = grant.id.id.to_string();
        let mut fields = vec![("sign_in", &*id)];
        if let Some(client) = &grant.client {
            fields.extend([("client_name", &*client.name), ("redirect_uri", &client.redirect_uri)]);
            fields.extend([("resource", &*client.resource), ("scope", &grant.scope)]);
        }
        fields.retain(|(_, value)| !value.is_empty());
        self.0.telemetry.event("sign_in", Some(&user.access.caller), address, &fields);
    }

    /// Ends a sign-in, if it is still there, on every replica.
    pub(in crate::auth) async fn end_grant(
        &self,
        id: GrantId,
        why: &str,
        address: Option<IpAddr>,
    ) -> Result<(), Refusal> {
        let Some(grant) = self.0.store.get_json::<Grant>(SPACE, &id.key()).await? else { return Ok(()) };
        let user = self.admit_grant(&grant).ok();
        // A session is read from the store on every request, so it has no tokens to outlive it.
        if grant.client.is_some() {
            self.revoke_tokens(id.id).await?;
        }
        self.0.store.delete(SPACE, &id.key()).await?;
        let fields = [("sign_in", &*id.id.to_string()), ("reason", why)];
        self.0.telemetry.event("sign_out", user.as_ref().map(|user| &*user.access.caller), address, &fields);
        Ok(())
    }

    pub(super) async fn revoke_tokens(&self, grant: Digest) -> Result<(), store::Error> {
        if !self.0.revocations.contains(grant) {
            // The longest that the file could have allowed when the tokens were issued.
            let ttl = Login::MAX_ACCESS_TOKEN_LIFETIME + Duration::from_secs(60);
            revocations::publish(&self.0.store, grant, &Record::default(), Some(ttl)).await?;
        }
        self.0.revocations.load().await
    }
}

/// Drops the records of a user who was cut off, or only those in one tenant.
pub async fn forget_all(store: &Store, person: Digest, tenant: Option<Digest>) -> Result<(), store::Error> {
    for grant in list(store, person).await?.iter().filter(|grant| tenant.is_none_or(|id| id == grant.tenant_id)) {
        store.delete(SPACE, &grant.id.key()).await?;
    }
    Ok(())
}

async fn list(store: &Store, person: Digest) -> Result<Vec<Grant>, store::Error> {
    let records = store.list_json(SPACE, &prefix(person)).await?;
    let mut grants: Vec<Grant> = records.into_iter().map(|(_, grant)| grant).collect();
    grants.sort_by_key(|grant| std::cmp::Reverse(grant.checked));
    Ok(grants)
}

fn prefix(person: Digest) -> String {
    format!("v1/{person}/")
}
