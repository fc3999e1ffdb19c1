//! How a client proves who it is at the token and revocation endpoints: by a secret, by an assertion, or not at all.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use percent_encoding::percent_decode_str;

use super::TOKEN_PATH;
use super::clients::{Client, Credential, secret_digest};
use super::error::OAuthError;
use super::params::Params;
use crate::auth::jwt::{self, Jwt, KeySet};
use crate::auth::{Auth, Refusal, bearer};
use crate::identity::{Claims, Digest, unix_now};

const USED_ASSERTIONS: &str = "assertions";
/// An assertion is remembered until it expires, so it may not live longer than this.
const MAX_ASSERTION_LIFETIME: u64 = 3600;

/// The client that sent a request.
pub struct Calling {
    pub client: Client,
    /// It showed a secret or an assertion.
    pub proven: bool,
    assertion: Option<Claims>,
}

impl Auth {
    pub(super) async fn calling_client(&self, headers: &HeaderMap, form: &Params) -> Result<Calling, OAuthError> {
        self.prove_client(headers, form).await.map_err(|refusal| OAuthError::refused("invalid_client", refusal))
    }

    /// Uses up the client's assertion. Call it once the grant is known to be live, so that strangers store nothing.
    pub(super) async fn spend_assertion(&self, calling: &Calling) -> Result<(), OAuthError> {
        let Some(claims) = &calling.assertion else { return Ok(()) };
        self.use_once(&calling.client.id, claims)
            .await
            .map_err(|refusal| OAuthError::refused("invalid_client", refusal))
    }

    async fn prove_client(&self, headers: &HeaderMap, form: &Params) -> Result<Calling, Refusal> {
        let basic = basic_credentials(headers);
        let assertion = form.get("client_assertion").map(Jwt::read).transpose()?;
        let ids = [
            basic.as_ref().map(|(id, _)| id.as_str()),
            form.get("client_id"),
            assertion.as_ref().map(|jwt| jwt.claimed_issuer.as_str()),
        ];
        let mut ids = ids.into_iter().flatten();
        let id = ids.next().ok_or_else(|| Refusal::invalid("the request names no client"))?;
        if ids.any(|other| other != id) {
            return Err(Refusal::invalid("the request names two clients"));
        }
        let client = self.client(id).await?;
        let (proven, assertion) = match (&client.credential, &assertion) {
            (Credential::Secret(expected), _) => {
                let sent = basic.as_ref().map(|(_, secret)| secret.as_str()).or(form.get("client_secret"));
                // Clients disagree on whether to encode it, as RFC 6749 2.3.1 asks.
                if !sent.is_some_and(|sent| [secret_digest(sent), secret_digest(&decoded(sent))].contains(expected)) {
                    return Err(Refusal::invalid("the client secret is missing or wrong"));
                }
                (true, None)
            }
            (Credential::Keys { jwks, .. }, Some(assertion)) => {
                (true, Some(self.check_assertion(id, assertion, &self.0.documents.keys(jwks).await?)?))
            }
            (Credential::Keys { optional: false, .. }, None) => {
                return Err(Refusal::invalid("this client must send a `client_assertion`"));
            }
            _ => (false, None),
        };
        Ok(Calling { client, proven, assertion })
    }

    fn check_assertion(&self, id: &str, assertion: &Jwt<'_>, keys: &KeySet) -> Result<Claims, Refusal> {
        let claims = assertion.verify(keys, id)?;
        let for_us =
            |audience: &str| audience.strip_prefix(self.base()).is_some_and(|path| ["", TOKEN_PATH].contains(&path));
        if jwt::text(&claims, "sub") != Some(id) || !jwt::texts(&claims, "aud").any(for_us) {
            return Err(Refusal::invalid("the client assertion is for another subject or audience"));
        }
        Ok(claims)
    }

    /// Refuses an assertion that was presented before.
    pub(super) async fn use_once(&self, issuer: &str, claims: &Claims) -> Result<(), Refusal> {
        let id = jwt::text(claims, "jti").ok_or_else(|| Refusal::invalid("the assertion has no `jti`"))?;
        let left = jwt::time(claims, "exp").unwrap_or(u64::MAX).saturating_sub(unix_now());
        if left > MAX_ASSERTION_LIFETIME {
            return Err(Refusal::invalid("the assertion lives longer than an hour"));
        }
        let key = Digest::of(&[issuer.as_bytes(), id.as_bytes()]).to_string();
        let first = self.0.store.put_new(USED_ASSERTIONS, &key, b"1", Some(Duration::from_secs(left + 1))).await?;
        first.ok_or_else(|| Refusal::invalid("the assertion was used before"))
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let encoded = bearer::credentials(headers.get(http::header::AUTHORIZATION)?.as_bytes(), "basic")?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (id, secret) = pair.split_once(':')?;
    Some((decoded(id), secret.into()))
}

fn decoded(part: &str) -> String {
    percent_decode_str(&part.replace('+', " ")).decode_utf8_lossy().into()
}
