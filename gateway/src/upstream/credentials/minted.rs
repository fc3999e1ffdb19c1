//! Tokens that can be had again without a user, and so live only in memory: client credentials, exchanges and JWTs.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use http::HeaderValue;
use quick_cache::sync::Cache;
use secrecy::ExposeSecret;
use serde_json::json;
use tokio::sync::{Mutex, OnceCell};

use super::CACHED;
use super::endpoint::{Endpoint, Life, TokenError};
use super::setback::{PATIENCE_MS, Setback};
use crate::config::CredentialKind;
use crate::identity::{Caller, Claims, Digest, Source, random_token, unix_ms, unix_now};
use crate::upstream::Server;
use crate::wire::{Code, Failure};

/// Not `at+jwt`, so that a server cannot present it to us as an access token.
const JWT_TYPE: &str = "JWT";
const JWT_SECONDS: u64 = 300;

pub struct Minted {
    endpoint: OnceCell<Endpoint>,
    slots: Cache<Digest, Arc<Slot>>,
}

impl Default for Minted {
    fn default() -> Self {
        Self { endpoint: OnceCell::new(), slots: Cache::new(CACHED) }
    }
}

#[derive(Default)]
struct Slot {
    token: ArcSwapOption<Token>,
    /// Held by the one who asks for all waiters.
    turn: Mutex<Setback>,
}

struct Token {
    header: HeaderValue,
    life: Life,
    /// Until then a 401 does not replace it, since it replaced a rejected token itself.
    trusted_until: u64,
}

impl Server {
    /// The header's value, which is `rejected` again only if a new token would not help.
    pub(super) async fn minted(
        &self,
        caller: Option<&Caller>,
        rejected: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Failure> {
        let slots = &self.credentials().minted.slots;
        let slot = slots.get_or_insert_with(&self.minted_key(caller)?, || Ok::<_, Failure>(Arc::default()))?;
        let usable = |until: fn(Life) -> u64| {
            let (token, now) = (slot.token.load(), unix_ms());
            let token = token.as_ref().filter(|token| now < until(token.life))?;
            (rejected != Some(&token.header) || now < token.trusted_until).then(|| token.header.clone())
        };
        if let Some(header) = usable(|life| life.renew_at) {
            return Ok(header);
        }
        // Boxed, so that the rare path does not swell the future of every request.
        Box::pin(async {
            if let (Err(_), Some(header)) = (slot.turn.try_lock(), usable(|life| life.ends_at)) {
                return Ok(header);
            }
            let mut turn = slot.turn.lock().await;
            if let Some(header) = usable(|life| life.renew_at) {
                return Ok(header);
            }
            match turn.attempt(self.mint(caller)).await {
                Ok((header, life)) => {
                    let trusted_until = rejected.map_or(0, |_| unix_ms() + PATIENCE_MS);
                    slot.token.store(Some(Arc::new(Token { header: header.clone(), life, trusted_until })));
                    Ok(header)
                }
                Err(failure) => usable(|life| life.ends_at).ok_or(failure),
            }
        })
        .await
    }

    /// Covers all that the token would say, so that two tokens of one user never get each other's rights.
    fn minted_key(&self, caller: Option<&Caller>) -> Result<Digest, Failure> {
        let auth = &self.credentials().auth;
        match auth.kind {
            CredentialKind::TokenExchange => Ok(Digest::of(&[self.subject_token(caller)?.as_bytes()])),
            CredentialKind::Jwt => {
                let caller = self.require_caller(caller)?;
                let client = caller.identity.client.as_deref().unwrap_or_default();
                let claims = auth.claims.as_ref().and_then(|_| serde_json::to_vec(&self.chosen_claims(caller)).ok());
                Ok(Digest::of(&[caller.user_id.as_ref(), client.as_bytes(), &claims.unwrap_or_default()]))
            }
            _ => Ok(Digest::default()),
        }
    }

    async fn mint(&self, caller: Option<&Caller>) -> Result<(HeaderValue, Life), Failure> {
        let credentials = self.credentials();
        let (token, life) = if credentials.auth.kind == CredentialKind::Jwt {
            (self.sign_jwt(self.require_caller(caller)?), Life::of(unix_ms(), JWT_SECONDS))
        } else {
            let subject = credentials.auth.exchanges_token().then(|| self.subject_token(caller)).transpose()?;
            let endpoint = credentials.minted.endpoint.get_or_try_init(|| self.preset_endpoint());
            let issued = async { credentials.obtain(endpoint.await?, subject).await }.await.map_err(|error| {
                let is_callers = subject.is_some() && error.is(&["invalid_grant", "invalid_request", "access_denied"]);
                let code = if is_callers { Code::Refused } else { Code::ServerDown };
                self.failure(code, format!("needs a token, but {error}"))
            })?;
            (issued.access_token, issued.life)
        };
        Ok((self.header_for(&token)?, life))
    }

    async fn preset_endpoint(&self) -> Result<Endpoint, TokenError> {
        let credentials = self.credentials();
        let issuer = credentials.auth.issuer.as_deref().unwrap_or_default();
        let provider = credentials.provider(issuer).await.map_err(TokenError::Failed)?;
        let client = credentials.preset_client(&provider).ok_or_else(|| TokenError::Failed("no `client_id`".into()))?;
        let (issuer, url) = (provider.issuer, provider.token_endpoint);
        Ok(Endpoint { issuer, url, revocation_url: None, client, resource: credentials.resource(None) })
    }

    fn subject_token<'a>(&self, caller: Option<&'a Caller>) -> Result<&'a str, Failure> {
        let cause = "is called with a token exchanged for the user's own, and an API key has none; \
                     an administrator can give the key a credential in the server's `auth.api_keys`";
        let token = self.require_caller(caller)?.token.get();
        token.map(ExposeSecret::expose_secret).ok_or_else(|| self.failure(Code::Refused, cause))
    }

    fn sign_jwt(&self, caller: &Caller) -> String {
        let (credentials, now) = (self.credentials(), unix_now());
        let idp = if let Source::Issuer(issuer) = &caller.identity.source { Some(issuer) } else { None };
        let own = [
            ("iss", json!(self.base_url())),
            ("aud", json!(credentials.auth.audience.as_ref().unwrap_or(&credentials.canonical_url))),
            // A provider's subject is unique only at that provider, and could equal an API key's name.
            ("sub", json!(caller.user_id)),
            ("user", json!(caller.identity.subject)),
            ("idp", json!(idp)),
            ("tenant", json!(caller.tenant)),
            ("tenant_id", json!(caller.tenant_id)),
            ("client_id", json!(caller.identity.client)),
            ("iat", json!(now)),
            ("exp", json!(now + JWT_SECONDS)),
            ("jti", json!(random_token())),
        ];
        let mut claims = self.chosen_claims(caller);
        claims.extend(own.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)));
        self.upstream.keeper.signer.sign(JWT_TYPE, &claims, now)
    }

    fn chosen_claims(&self, caller: &Caller) -> Claims {
        let names = self.credentials().auth.claims.iter().flatten();
        names.filter_map(|name| Some((name.clone(), caller.identity.claim(name)?.clone()))).collect()
    }
}
