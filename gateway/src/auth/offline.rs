//! Checks that need only the file, and no running gateway: who a credential would prove, and whether providers answer.

use std::sync::Arc;

use super::api_keys::Keys;
use super::issuer::Issuers;
use super::provider::Provider;
use super::{bearer, jwt};
use crate::config::{Config, Mistake};
use crate::identity::{Claims, Identity, Signer, Source};
use crate::store::Store;

/// Verifies an API key or an issuer's token. Revocations are not consulted.
pub async fn identify(config: &Config, token: &str) -> Result<Identity, String> {
    let (keys, issuers) = (Keys::read(config)?, Issuers::new(config, &[])?);
    let signer = async { Ok(Arc::new(Signer::new(Store::attach(config).await?.sealer()))) };
    let proof = bearer::prove(token, config, &keys, &issuers, signer);
    proof.await.map(|proof| proof.identity).map_err(|refusal| refusal.to_string())
}

/// Who a token with these claims would prove. `issuer` takes the place of their `iss`.
pub fn identity_from_claims(config: &Config, issuer: Option<&str>, claims: Claims) -> Result<Identity, String> {
    let known = config.auth.providers();
    let issuer = match (issuer.or(jwt::text(&claims, "iss")), &known[..]) {
        (_, []) => return Err("the file has no identity provider; name an API key".into()),
        (Some(issuer), _) if known.contains(&issuer) => issuer,
        (Some(issuer), _) => return Err(Mistake::unknown("issuer", issuer, known).to_string()),
        (None, [only]) => only,
        (None, _) => return Err("the file has several issuers; name one in the claim `iss`".into()),
    };
    let entry = config.auth.issuers().iter().find(|entry| entry.issuer == issuer);
    let user_claim = entry.map_or(&config.auth.login().user_claim, |entry| &entry.user_claim);
    let identity = Identity { source: Source::Issuer(issuer.into()), subject: String::new(), client: None, claims };
    let subject = identity.claim(user_claim).and_then(|name| name.as_str()).unwrap_or("(not given)").to_owned();
    Ok(Identity { subject, ..identity })
}

/// Contacts every identity provider, and says for each what it found.
pub async fn probe(config: &Config) -> Vec<(String, Result<String, String>)> {
    let issuers = config.auth.issuers().iter();
    let issuers = issuers.map(|issuer| (issuer.issuer.clone(), Provider::of_issuer(issuer, &[])));
    let login = config.auth.login().issuer.clone().zip(Provider::of_login(config, &[]));
    let probes = issuers.chain(login).map(async |(issuer, provider)| {
        let keys = async { provider?.probe().await }.await;
        (issuer, keys.map(|count| format!("signing keys: {count}")))
    });
    futures_util::future::join_all(probes).await
}
