//! Checks that need only the file, and no running gateway: who a credential would prove, and whether providers answer.

use std::sync::Arc;

use super::api_keys::Keys;
use super::issuer::Issuers;
use super::proof::{drop_unverified_email, subject_of};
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
pub fn identity_from_claims(config: &Config, issuer: Option<&str>, mut claims: Claims) -> Result<Identity, String> {
    drop_unverified_email(&mut claims);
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
    let subject = subject_of(&identity, user_claim).unwrap_or_else(|| "(not given)".into());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_that_are_typed_in_are_read_as_a_tokens_would_be() {
        let file = "{servers: {}, auth: {issuers: [{issuer: 'https://id.example'}]}, tenants: {t: {match: {org: a}}}}";
        let config = Config::from_yaml(file).unwrap();
        let claims = serde_json::from_str(r#"{"sub": 7, "email": "ann@example.com", "email_verified": false}"#);
        let identity = identity_from_claims(&config, None, claims.unwrap()).unwrap();
        assert_eq!((&*identity.subject, identity.claim("email")), ("7", None));
    }
}
