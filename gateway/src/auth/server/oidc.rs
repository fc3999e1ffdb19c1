//! Our side of the organisation's OpenID Connect provider, where we are one ordinary application.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::access::Holder;
use super::params::Params;
use super::sign_in::CALLBACK_PATH;
use super::token::challenge_of;
use crate::auth::jwt::{self, Jwt};
use crate::auth::provider::{Metadata, Provider};
use crate::auth::{Refusal, fetch, proof};
use crate::config::{Config, Login, Secret};
use crate::identity::Claims;
use crate::wire::read_document;

/// Claims about a token rather than its user, and bulky ones that no rule reads.
const NOT_CARRIED: &[&str] = &[
    "aud",
    "exp",
    "iat",
    "nbf",
    "jti",
    "nonce",
    "azp",
    "at_hash",
    "c_hash",
    "s_hash",
    "sid",
    "session_state",
    "typ",
    "scope",
    "scp",
    "client_id",
    "resource",
    "token_use",
    "aio",
    "rh",
    "uti",
    "picture",
    "_claim_sources",
];

pub struct Oidc {
    pub provider: Arc<Provider>,
    pub settings: Login,
    callback: String,
}

#[derive(Deserialize)]
struct Tokens {
    access_token: String,
    id_token: Option<String>,
    refresh_token: Option<String>,
}

impl Oidc {
    pub fn new(provider: Arc<Provider>, config: &Config) -> Self {
        Self {
            provider,
            settings: config.auth.login().clone(),
            callback: format!("{}{CALLBACK_PATH}", config.base_url()),
        }
    }

    pub(super) async fn authorization_url(&self, state: &str, verifier: &str) -> Result<Url, Refusal> {
        let metadata = self.provider.metadata().await?;
        let endpoint = metadata.authorization_endpoint.as_deref().and_then(|url| Url::parse(url).ok());
        let mut url = endpoint.ok_or_else(|| self.provider.unavailable("it names no authorization endpoint"))?;
        // Google and Cognito refuse `offline_access`, and do not list it.
        let offline = metadata.scopes_supported.iter().any(|scope| scope == "offline_access");
        let scope = match &self.settings.scopes {
            Some(scopes) => scopes.join(" "),
            None => format!("openid profile email{}", if offline { " offline_access" } else { "" }),
        };
        url.query_pairs_mut().extend_pairs(&self.settings.parameters).extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &self.callback),
            ("scope", &scope),
            ("state", state),
            ("nonce", state),
            ("code_challenge", &challenge_of(verifier)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// The user whom the provider sent back, and its refresh token.
    pub(super) async fn redeem(
        &self,
        answer: &Params,
        state: &str,
        verifier: &str,
    ) -> Result<(Holder, Option<String>), Refusal> {
        let metadata = self.provider.metadata().await?;
        let expected = answer.get("iss").is_some() || metadata.authorization_response_iss_parameter_supported;
        if expected && answer.get("iss") != Some(self.issuer()) {
            return Err(Refusal::invalid("the answer is not from the gateway's identity provider"));
        }
        let Some(code) = answer.get("code") else {
            let [error, detail] = ["error", "error_description"].map(|name| answer.get(name).unwrap_or_default());
            return Err(Refusal::Forbidden(format!("the identity provider refused: {error:.60} {detail:.300}")));
        };
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.callback),
            ("code_verifier", verifier),
        ];
        let tokens = self.request(&metadata, &form).await?;
        let id_token = tokens.id_token.as_deref().ok_or_else(|| self.provider.unavailable("it sent no ID token"))?;
        let claims = self.id_claims(id_token).await?;
        if jwt::text(&claims, "nonce") != Some(state) {
            return Err(Refusal::invalid("the ID token belongs to another sign-in"));
        }
        let claims = match self.userinfo(&metadata, &tokens).await? {
            Some(more) => merged(more, claims)?,
            None => claims,
        };
        if tokens.refresh_token.is_none() {
            tracing::warn!(
                "the identity provider gave no refresh token, so this user must sign in again when the access token \
                 expires; allow the refresh grant there, or set `auth.login.scopes` or `auth.login.parameters`"
            );
        }
        Ok((self.holder(claims)?, tokens.refresh_token))
    }

    /// Replaces the claims with what the provider says now. `token` may change even if this fails.
    pub(super) async fn refresh(&self, token: &mut String, claims: &mut Claims) -> Result<(), Refusal> {
        let metadata = self.provider.metadata().await?;
        let mut tokens = self.request(&metadata, &[("grant_type", "refresh_token"), ("refresh_token", token)]).await?;
        if let Some(rotated) = tokens.refresh_token.take() {
            *token = rotated;
        }
        let signed = match &tokens.id_token {
            Some(id_token) => Some(self.id_claims(id_token).await?),
            None => None,
        };
        let current = match (self.userinfo(&metadata, &tokens).await?, signed) {
            (Some(more), Some(signed)) => merged(more, signed)?,
            (Some(only), None) | (None, Some(only)) => only,
            // Its consent to the refresh is all that such a provider tells us.
            (None, None) => return Ok(()),
        };
        same_user(claims, &current)?;
        *claims = self.carried(current);
        Ok(())
    }

    pub(super) fn holder(&self, claims: Claims) -> Result<Holder, Refusal> {
        let identity = proof::identity_of(self.issuer(), &self.settings.user_claim, claims)?;
        Ok(Holder::User {
            issuer: self.issuer().into(),
            subject: identity.subject,
            claims: self.carried(identity.claims),
        })
    }

    fn issuer(&self) -> &str {
        &self.provider.issuer
    }

    fn carried(&self, mut claims: Claims) -> Claims {
        proof::drop_unverified_email(&mut claims);
        claims.retain(|name, _| match &self.settings.claims {
            Some(chosen) => chosen.contains(name) || ["sub", "_claim_names"].contains(&name.as_str()),
            None => !NOT_CARRIED.contains(&name.as_str()),
        });
        claims.insert("iss".into(), self.issuer().into());
        claims
    }

    async fn id_claims(&self, id_token: &str) -> Result<Claims, Refusal> {
        let claims = self.provider.verify(&Jwt::read(id_token)?).await?;
        let us = self.settings.client_id.as_str();
        if !jwt::texts(&claims, "aud").any(|audience| audience == us)
            || jwt::text(&claims, "azp").is_some_and(|party| party != us)
        {
            return Err(Refusal::invalid("the ID token is for another application"));
        }
        Ok(claims)
    }

    async fn userinfo(&self, metadata: &Metadata, tokens: &Tokens) -> Result<Option<Claims>, Refusal> {
        let Some(url) = metadata.userinfo_endpoint.as_ref().filter(|_| self.settings.userinfo) else { return Ok(None) };
        let claims = self.provider.fetcher.get(url, Some(&tokens.access_token)).await;
        claims.map(Some).map_err(|error| self.provider.unavailable(&format!("{error} (see `auth.login.userinfo`)")))
    }

    async fn request(&self, metadata: &Metadata, form: &[(&str, &str)]) -> Result<Tokens, Refusal> {
        let unavailable = |cause: String| self.provider.unavailable(&cause);
        let url = metadata.token_endpoint.as_ref().ok_or_else(|| unavailable("it names no token endpoint".into()))?;
        let (id, secret) = (&*self.settings.client_id, self.settings.client_secret.as_ref().map(Secret::expose));
        let methods = &metadata.token_endpoint_auth_methods_supported;
        let takes_basic = methods.is_empty() || methods.iter().any(|method| method == "client_secret_basic");
        let basic = secret.filter(|_| takes_basic).map(|secret| (id, secret));
        let mut form = form.to_vec();
        if basic.is_none() {
            form.push(("client_id", id));
            form.extend(secret.map(|secret| ("client_secret", secret)));
        }
        let response = self.provider.fetcher.post(url, basic, &form).await.map_err(unavailable)?;
        let body: Value = read_document(response.body()).unwrap_or_default();
        match body["error"].as_str() {
            None => fetch::json(url, &response).map_err(unavailable),
            Some(
                "invalid_grant" | "interaction_required" | "login_required" | "consent_required" | "access_denied",
            ) => Err(Refusal::invalid("the identity provider does not accept this sign-in any more")),
            // Our own mistake, such as an expired secret, must not sign everyone out.
            Some(error) => Err(unavailable(format!("its token endpoint answered {error:.60}"))),
        }
    }
}

/// What is signed wins.
fn merged(mut userinfo: Claims, signed: Claims) -> Result<Claims, Refusal> {
    same_user(&userinfo, &signed)?;
    userinfo.extend(signed);
    Ok(userinfo)
}

fn same_user(one: &Claims, other: &Claims) -> Result<(), Refusal> {
    let same = one.get("sub").is_some_and(|subject| other.get("sub") == Some(subject));
    same.ok_or_else(|| Refusal::invalid("the identity provider described two different users"))
}
