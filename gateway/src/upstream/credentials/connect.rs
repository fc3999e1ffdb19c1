//! A user connects their account: by an authorization code, or by entering a secret.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use oauth2::basic::BasicClient;
use oauth2::{
    AccessToken, AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, Scope,
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::client::redirect_uri;
use super::discovery::{Discovery, lists};
use super::endpoint::{Endpoint, Life};
use super::record::{Grant, Owner, Record, SPACE};
use super::{challenge, reach};
use crate::identity::{Caller, random_token};
use crate::upstream::Server;
use crate::wire::{Code, Failure};

const ATTEMPT_LIFETIME: Duration = Duration::from_mins(10);
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 8..=8192;
const OFFLINE: &str = "offline_access";

/// What a user is about to authorize.
pub struct Prospect {
    /// The host of the server, which gets the token.
    pub server: String,
    /// The host at which they sign in.
    pub provider: String,
    pub scopes: Vec<String>,
}

/// An authorization under way. A user has one for each server, so they cannot pile up.
#[derive(Serialize, Deserialize)]
struct Attempt {
    state: String,
    verifier: String,
    needs_iss: bool,
    endpoint: Endpoint,
    /// The server's URL when it began.
    destination: String,
    scopes: Vec<String>,
    step_ups: u8,
}

impl Server {
    pub async fn prospect(self: &Arc<Self>, caller: &Caller) -> Result<Prospect, Failure> {
        let (discovery, _) = self.plan(caller).await?;
        let host = |url: &Url| url[url::Position::BeforeHost..url::Position::AfterPort].to_owned();
        let server = self.origin.as_ref().map(|origin| host(&origin.url)).unwrap_or_default();
        Ok(Prospect { server, provider: host(&discovery.authorization_url), scopes: discovery.scopes })
    }

    /// Where to send the caller's browser.
    pub async fn begin_authorization(self: &Arc<Self>, caller: &Caller) -> Result<Url, Failure> {
        let (Discovery { provider, authorization_url, resource, scopes }, step_ups) = self.plan(caller).await?;
        let (store, key) = (self.credential_store(), Owner::of(caller).key("attempt", self));
        let abandoned = store.get_json::<Attempt>(SPACE, &key).await.ok().flatten();
        let suspect = abandoned.as_ref().map(|attempt| attempt.endpoint.client.id.as_str());
        let client = self.client(&provider, &scopes, suspect).await.map_err(|cause| self.unconnectable(cause))?;

        let mut parameters = indexmap::IndexMap::new();
        parameters.extend(resource.as_deref().map(|resource| ("resource", resource)));
        // OpenID Connect ignores `offline_access` without it.
        parameters.extend(scopes.iter().any(|scope| scope == OFFLINE).then_some(("prompt", "consent")));
        let given = self.credentials().auth.parameters.iter().flatten();
        parameters.extend(given.map(|(name, value)| (name.as_str(), value.as_str())));
        let (state, verifier) = (random_token(), random_token());
        let redirect = RedirectUrl::new(redirect_uri(&self.base_url(), self.name()));
        let oauth = BasicClient::new(ClientId::new(client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(authorization_url))
            .set_redirect_uri(redirect.map_err(|error| self.unconnectable(error))?);
        let request = oauth
            .authorize_url(|| CsrfToken::new(state.clone()))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(verifier.clone())))
            .add_scopes(scopes.iter().cloned().map(Scope::new));
        let (url, _) =
            parameters.into_iter().fold(request, |all, (name, value)| all.add_extra_param(name, value)).url();

        let needs_iss = provider.authorization_response_iss_parameter_supported == Some(true);
        let (issuer, revocation_url) = (provider.issuer, provider.revocation_endpoint);
        let endpoint = Endpoint { issuer, url: provider.token_endpoint, revocation_url, client, resource };
        let destination = self.credentials().canonical_url.clone();
        let attempt = Attempt { state, verifier, needs_iss, endpoint, destination, scopes, step_ups };
        store
            .put_json(SPACE, &key, &attempt, Some(ATTEMPT_LIFETIME))
            .await
            .map_err(|error| self.store_failure(&error))?;
        Ok(url)
    }

    /// Takes the query with which the caller's browser came back.
    pub async fn finish_authorization(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        answer: &HashMap<String, String>,
    ) -> Result<(), Failure> {
        let attempt = self.take_attempt(caller, answer.get("state").map_or("", String::as_str)).await?;
        let Attempt { verifier, needs_iss, endpoint, scopes, step_ups, .. } = attempt;
        // RFC 9207: nothing else in the answer is believed, or shown, unless it is from the issuer that was asked.
        if answer.get("iss").map_or(needs_iss, |issuer| *issuer != endpoint.issuer) {
            return Err(self.refusal("the answer does not come from the authorization server that was asked"));
        }
        let code = answer.get("code").filter(|_| !answer.contains_key("error")).ok_or_else(|| {
            let error = reach::error_code(answer.get("error").map_or("", String::as_str));
            self.refusal(&format!("its authorization server answered with {error}"))
        })?;
        let redirect = redirect_uri(&self.base_url(), self.name());
        let issued = match self.credentials().redeem(&endpoint, code, &verifier, redirect).await {
            Ok(issued) => issued,
            Err(error) => {
                if error.is(&["invalid_client"]) {
                    self.forget_client(&endpoint.client).await;
                }
                return Err(self.unconnectable(error));
            }
        };
        let grant = Grant {
            endpoint,
            refresh_token: issued.refresh_token,
            granted: issued.scopes.unwrap_or_else(|| scopes.clone()),
            requested: scopes,
            wanted: Vec::new(),
            step_ups,
            leased_until: 0,
            trusted_until: 0,
        };
        self.replace(caller, Some(Record::new(self, issued.access_token, issued.life, Some(grant)))).await.map(drop)
    }

    pub async fn keep_secret(self: &Arc<Self>, caller: &Arc<Caller>, secret: &str) -> Result<(), Failure> {
        let secret = secret.trim();
        if !SECRET_BYTES.contains(&secret.len()) || secret.contains(char::is_control) {
            let (least, most) = SECRET_BYTES.into_inner();
            return Err(Failure::new(Code::Refused, format!("a secret is one line of {least} to {most} characters")));
        }
        self.replace(caller, Some(Record::new(self, secret.into(), Life::ENDLESS, None))).await.map(drop)
    }

    /// Forgets the caller's credential, and tells whether its provider has also revoked it.
    pub async fn disconnect(self: &Arc<Self>, caller: &Arc<Caller>) -> Result<bool, Failure> {
        let Some(Record { secret, grant: Some(grant), .. }) = self.replace(caller, None).await? else {
            return Ok(false);
        };
        let token =
            grant.refresh_token.map_or(AccessToken::new(secret).into(), |token| RefreshToken::new(token).into());
        Ok(self.credentials().revoke(&grant.endpoint, token).await.is_some())
    }

    /// Returns the record that there was.
    async fn replace(self: &Arc<Self>, caller: &Arc<Caller>, new: Option<Record>) -> Result<Option<Record>, Failure> {
        let mut old = None;
        let exchange = |record: &mut Option<Record>| {
            old = std::mem::replace(record, new.clone());
            true
        };
        self.change(Owner::of(caller), exchange).await?;
        self.publish_change(caller).await;
        Ok(old)
    }

    /// What to ask for, which keeps all that the caller asked for before, and how many step-ups that makes in a row.
    async fn plan(self: &Arc<Self>, caller: &Caller) -> Result<(Discovery, u8), Failure> {
        let mut discovery = self.discover(caller).await.map_err(|cause| self.unconnectable(cause))?;
        let grant = self.read_record(Owner::of(caller)).await?.and_then(|record| record.grant);
        let grant = grant.filter(|grant| grant.endpoint.issuer == discovery.provider.issuer);
        let earlier = grant.iter().flat_map(|grant| grant.requested.iter().chain(&grant.wanted));
        let is_chosen = self.credentials().auth.scopes.is_some();
        let mut scopes: Vec<_> = discovery.scopes.iter().chain(earlier).map(String::as_str).collect();
        // Alone, it would replace the provider's default scopes.
        if !scopes.is_empty() && !is_chosen && lists(&discovery.provider.scopes_supported, OFFLINE) {
            scopes.push(OFFLINE);
        }
        discovery.scopes = challenge::scopes(scopes);
        let step_ups = grant.filter(|grant| !grant.wanted.is_empty()).map_or(0, |grant| grant.step_ups + 1);
        Ok((discovery, step_ups))
    }

    /// Only the caller's own attempt is looked at, so nobody can be led to finish another's.
    async fn take_attempt(&self, caller: &Caller, state: &str) -> Result<Attempt, Failure> {
        let (store, key) = (self.credential_store(), Owner::of(caller).key("attempt", self));
        let stored = store.get(SPACE, &key).await.map_err(|error| self.store_failure(&error))?;
        let is_answered = |attempt: &Attempt| {
            verify_slices_are_equal(attempt.state.as_bytes(), state.as_bytes()).is_ok()
                && attempt.destination == self.credentials().canonical_url
        };
        let unknown = || self.refusal("this authorization is not your latest one, has expired, or was used already");
        let attempt = stored.as_ref().and_then(|json| serde_json::from_slice(json).ok()).filter(is_answered);
        let attempt = attempt.ok_or_else(unknown)?;
        let taken = store.swap(SPACE, &key, stored.as_deref(), None, None).await;
        if taken.map_err(|error| self.store_failure(&error))? { Ok(attempt) } else { Err(unknown()) }
    }

    fn refusal(&self, cause: &str) -> Failure {
        self.failure(Code::Refused, format!("was not connected: {cause}"))
    }

    fn unconnectable(&self, cause: impl std::fmt::Display) -> Failure {
        self.failure(Code::ServerFault, format!("cannot be connected: {cause}"))
    }
}
