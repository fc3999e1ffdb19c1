//! The token endpoint and the revocation endpoint (RFC 7009).

use std::net::IpAddr;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::access::AccessToken;
use super::authorize::Request;
use super::client_auth::Calling;
use super::clients::Client;
use super::error::{OAuthError, reply};
use super::grants::{Grant, GrantId, SPACE};
use super::id_jag;
use super::params::{Address, Params};
use crate::auth::jwt::Jwt;
use crate::auth::{Auth, Refusal, proof};
use crate::identity::{Digest, unix_now};

/// Grants whose code has not been redeemed.
const CODES: &str = "codes";
const CODE_LIFETIME: Duration = Duration::from_secs(120);

pub async fn issue(
    State(auth): State<Auth>,
    Address(address): Address,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, OAuthError> {
    let form = Params::parse(&body).map_err(OAuthError::request)?;
    let kind = form.get("grant_type").ok_or_else(|| OAuthError::missing("grant_type"))?;
    let mut known = None;
    let outcome = async {
        let calling = auth.calling_client(&headers, &form).await?;
        known = Some(calling.client.id.clone());
        let grant = match kind {
            "authorization_code" => redeem(&auth, &calling, &form, address).await?,
            "refresh_token" => refresh(&auth, &calling, &form, address).await?,
            id_jag::GRANT_TYPE => id_jag::grant(&auth, &calling, &form, address).await?,
            _ => return Err(OAuthError::new("unsupported_grant_type", "see `grant_types_supported` in our metadata")),
        };
        auth.mark_in_use(&calling.client).await;
        tokens(&auth, &grant, &form)
    };
    outcome.await.inspect_err(|error| {
        let mut fields = vec![("error", error.code), ("reason", &*error.description)];
        fields.extend(known.as_deref().map(|client| ("client", client)));
        auth.0.telemetry.event("token_refused", None, address, &fields);
    })
}

/// Either kind of token ends the whole sign-in. One that is unknown, or another client's, is no error.
pub async fn revoke(
    State(auth): State<Auth>,
    Address(address): Address,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, OAuthError> {
    const WHY: &str = "revoked by the client";
    let form = Params::parse(&body).map_err(OAuthError::request)?;
    let Calling { client, .. } = auth.calling_client(&headers, &form).await?;
    let token = form.get("token").ok_or_else(|| OAuthError::missing("token"))?;
    if let Some((id, _)) = open_refresh_token(&auth, &client, token) {
        auth.end_grant(id, WHY, address).await?;
    } else if let Ok(token) = Jwt::read(token).and_then(|jwt| AccessToken::read(&jwt, &auth.0.signer, &auth.0.config))
        && token.client_id == client.id
        && let Ok(proof) = token.holder.proof(&auth.0.config, &auth.0.keys, None, "")
    {
        auth.end_grant(GrantId { person: proof::person_of(&proof.identity), id: token.sid }, WHY, address).await?;
        // A token that was traded for an assertion has no stored grant.
        auth.revoke_tokens(token.sid).await?;
    }
    Ok(reply(StatusCode::OK, json!({})))
}

impl Auth {
    /// The code opens only for its client, and only with the PKCE verifier.
    pub(super) async fn new_code(&self, grant: &Grant, request: &Request) -> Result<String, Refusal> {
        self.0.store.put_json(CODES, &grant.id.key(), grant, Some(CODE_LIFETIME)).await?;
        Ok(self.sealer().seal_token(&code_context(&request.client.id, &request.challenge), &grant.id))
    }
}

pub(super) fn challenge_of(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))
}

async fn redeem(auth: &Auth, calling: &Calling, form: &Params, address: Option<IpAddr>) -> Result<Grant, OAuthError> {
    let code = form.get("code").ok_or_else(|| OAuthError::missing("code"))?;
    let verifier = form.get("code_verifier").ok_or_else(|| OAuthError::missing("code_verifier"))?;
    let id: Option<GrantId> =
        auth.sealer().open_token(&code_context(&calling.client.id, &challenge_of(verifier)), code);
    let id = id.ok_or_else(|| Refusal::invalid("the code is not for this client and `code_verifier`"))?;
    let pending =
        auth.0.store.take(CODES, &id.key()).await?.and_then(|grant| serde_json::from_slice::<Grant>(&grant).ok());
    let Some(grant) = pending else {
        auth.end_grant(id, "its code was used again", address).await?;
        return Err(Refusal::invalid("the code has expired or was used before").into());
    };
    let sent_to = grant.client.as_ref().map(|client| client.redirect_uri.as_str());
    if form.get("redirect_uri").is_some_and(|uri| Some(uri) != sent_to) {
        return Err(Refusal::invalid("`redirect_uri` is not the one that the code was sent to").into());
    }
    narrowed(auth, &grant, form)?;
    auth.spend_assertion(calling).await?;
    auth.keep_grant(&grant).await?;
    Ok(grant)
}

async fn refresh(auth: &Auth, calling: &Calling, form: &Params, address: Option<IpAddr>) -> Result<Grant, OAuthError> {
    let token = form.get("refresh_token").ok_or_else(|| OAuthError::missing("refresh_token"))?;
    let opened = open_refresh_token(auth, &calling.client, token);
    let (id, generation) = opened.ok_or_else(|| Refusal::invalid("the refresh token is not this client's"))?;
    // Before the rotation, so that a request for too much does not spend the token.
    if let Some(grant) = auth.0.store.get_json(SPACE, &id.key()).await? {
        narrowed(auth, &grant, form)?;
        auth.spend_assertion(calling).await?;
    }
    Ok(auth.refreshed(id, generation, address).await?)
}

/// The resource and scope of the next access token: the grant's, unless the request asks for less.
fn narrowed(auth: &Auth, grant: &Grant, form: &Params) -> Result<(String, String), OAuthError> {
    let approved = grant.client.as_ref().ok_or_else(|| Refusal::invalid("the grant is not a client's"))?;
    let resource = auth.resource_within(&approved.resource, form.get("resource"))?;
    let held = |scope: &str| grant.scope.split(' ').any(|own| auth.settings().scopes().covers(own, scope));
    let asked = |scope: &str| form.scopes().is_none_or(|mut asked| asked.any(|one| one == scope));
    Ok((resource, auth.settings().scopes().granted(|scope| held(scope) && asked(scope))))
}

fn tokens(auth: &Auth, grant: &Grant, form: &Params) -> Result<Response, OAuthError> {
    let (resource, scope) = narrowed(auth, grant, form)?;
    let user = auth.admit_grant(grant)?;
    let identity = &user.access.caller.identity;
    let client = identity.client.as_deref().unwrap_or_default();
    let (now, lifetime) = (unix_now(), auth.settings().login().access_token_lifetime.as_secs());
    let token = AccessToken {
        iss: auth.base().into(),
        aud: format!("{}{resource}", auth.base()),
        sub: identity.subject.clone(),
        client_id: client.into(),
        scope,
        iat: now,
        exp: now + lifetime,
        jti: Digest::random(),
        sid: grant.id.id,
        holder: grant.holder.clone(),
    };
    // Understated, because some hosts refresh only by the clock, and meet a 401 with a whole new sign-in.
    let expires_in = lifetime - (lifetime / 2).min(10);
    let mut body =
        json!({ "access_token": auth.sign_access_token(&token), "token_type": "Bearer", "expires_in": expires_in });
    if !token.scope.is_empty() {
        body["scope"] = token.scope.into();
    }
    if grant.is_renewable() {
        let refresh_token = auth.sealer().seal_stable_token(&refresh_context(client), &(grant.id, grant.generation));
        body["refresh_token"] = refresh_token.into();
    }
    Ok(reply(StatusCode::OK, body))
}

fn open_refresh_token(auth: &Auth, client: &Client, token: &str) -> Option<(GrantId, u64)> {
    auth.sealer().open_token(&refresh_context(&client.id), token)
}

fn refresh_context(client: &str) -> [&[u8]; 2] {
    [b"refresh token v1", client.as_bytes()]
}

fn code_context<'a>(client: &'a str, challenge: &'a str) -> [&'a [u8]; 3] {
    [b"authorization code v1", client.as_bytes(), challenge.as_bytes()]
}
