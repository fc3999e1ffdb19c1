//! What the rest of the gateway asks about a user's connected account.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::known::Known;
use super::record::{Owner, SPACE};
use crate::identity::{Caller, Digest, unix_now};
use crate::store::{self, Store};
use crate::upstream::{Call, Greeting, Lists, Requester, Server};
use crate::wire::{Code, Failure, Kind, Object, Raw, Reply, Revision};

/// For how many seconds a user who was sent back to connect again is expected to be doing so.
const EXPECTED: u64 = 900;
const POLL: Duration = Duration::from_millis(250);

/// What a user may see of their account.
#[derive(Default)]
pub struct Account {
    /// When it was connected; `None` for a credential that the file gives an API key.
    pub since: Option<u64>,
    /// `None` for a static secret.
    pub issuer: Option<String>,
    pub scopes: Vec<String>,
    /// The server has turned it down since, at least for some call.
    pub outgrown: bool,
}

impl Account {
    /// Removes the stored accounts of a tenant, or of one user in it, on every server.
    pub async fn erase_all(store: &Store, tenant: Digest, user: Option<Digest>) -> store::Result<()> {
        let prefix = user.map_or_else(|| format!("{tenant}/"), |user| format!("{tenant}/{user}/"));
        for (key, _) in store.list(SPACE, &prefix).await? {
            store.delete(SPACE, &key).await?;
        }
        Ok(())
    }
}

impl Server {
    /// The caller's account, if they have connected one.
    pub async fn account(self: &Arc<Self>, caller: &Caller) -> Result<Option<Account>, Failure> {
        if !self.is_kept_for(caller) {
            return Ok(self.keeps_accounts().then(Account::default));
        }
        Ok(self.known(caller).await?.record.as_ref().map(|record| Account {
            since: Some(record.since),
            issuer: record.grant.as_ref().map(|grant| grant.endpoint.issuer.clone()),
            scopes: record.grant.as_ref().map(|grant| grant.granted.clone()).unwrap_or_default(),
            outgrown: record.outgrown.is_some(),
        }))
    }

    /// Brings the caller's [`Self::scope`] up to date.
    pub async fn load_account(self: &Arc<Self>, caller: &Caller) -> Result<(), Failure> {
        if self.is_kept_for(caller) { self.known(caller).await.map(drop) } else { Ok(()) }
    }

    /// Whether a call has a credential to go with. A user who may just have connected elsewhere is looked up afresh.
    pub async fn is_connected(self: &Arc<Self>, caller: &Caller) -> Result<bool, Failure> {
        let is_settled = |known: &Known| {
            known.record.as_ref().is_some_and(|record| record.outgrown.is_none_or(|at| at + EXPECTED < unix_now()))
        };
        Ok(!self.is_kept_for(caller) || self.known_if(caller, is_settled).await?.record.is_some())
    }

    /// Waits until the caller has connected, or connected again, on any replica.
    pub async fn connection_made(self: &Arc<Self>, caller: &Caller) {
        let is_made = |known: Arc<Known>| known.record.as_ref().is_some_and(|record| record.outgrown.is_none());
        while self.is_kept_for(caller) && !self.reload(Owner::of(caller)).await.is_ok_and(is_made) {
            sleep(POLL).await;
        }
    }

    /// What keeps instances and lists apart: the user, and which of their connections it is.
    pub(in crate::upstream) fn credential_variant(&self, from: &Requester) -> Option<Digest> {
        let credentials = self.credentials.as_ref().filter(|credentials| credentials.auth.is_per_user())?;
        let caller = from.caller.as_ref()?;
        // Lists that are fetched before the account is read get a scope that is not used again.
        let known = || credentials.accounts.get(&caller.user_id)?.known.load().as_ref().map(|known| known.id());
        Some(match self.is_kept_for(caller).then(known).flatten() {
            None => caller.user_id,
            Some(None) => Digest(caller.user_id.0.map(|byte| !byte)),
            Some(Some(id)) => id,
        })
    }

    /// Takes the calls of a user who has not connected, for whom the server has nothing and is never started.
    pub(in crate::upstream) async fn while_unconnected(
        self: &Arc<Self>,
        call: &Call,
    ) -> Result<Option<Reply>, Failure> {
        let caller = self.require_caller(call.from.caller.as_deref())?;
        if self.is_connected(caller).await? {
            return Ok(None);
        }
        if call.method != Call::LISTS {
            return Err(self.invitation(caller));
        }
        let all = ["tools", "prompts", "logging", "completions"].into_iter();
        let capabilities = all.fold(Object::default(), |all, name| all.with(name, Raw::EMPTY_OBJECT));
        let capabilities = capabilities.with("resources", Raw::literal(r#"{"subscribe":true}"#));
        let greeting = Greeting { revision: Revision::MODERN, capabilities, instructions: None, info: None };
        let entries = Kind::ALL.map(|_| Raw::literal("[]"));
        Ok(Some(Reply::result(Lists { greeting, entries, defects: Vec::new(), ttl_ms: None }.into_object())))
    }

    /// The variable that gives a child its user's secret.
    pub(in crate::upstream) async fn secret_variable(
        self: &Arc<Self>,
        caller: Option<&Caller>,
    ) -> Result<Option<(String, String)>, Failure> {
        let Some(auth) = self.credentials.as_ref().map(|credentials| &credentials.auth) else { return Ok(None) };
        let caller = self.require_caller(caller)?;
        let secret = match auth.given_to(&caller.identity) {
            Some(given) => given.expose().to_owned(),
            None => self.known(caller).await?.record.as_ref().ok_or_else(|| self.invitation(caller))?.secret.clone(),
        };
        Ok(auth.env.clone().map(|name| (name, secret)))
    }

    pub(super) fn require_caller<'a>(&self, caller: Option<&'a Caller>) -> Result<&'a Caller, Failure> {
        caller.ok_or_else(|| self.failure(Code::Refused, "can only be reached on a user's behalf"))
    }

    pub(super) fn is_kept_for(&self, caller: &Caller) -> bool {
        self.keeps_accounts() && self.credentials().auth.given_to(&caller.identity).is_none()
    }
}
