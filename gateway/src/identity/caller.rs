//! Who is calling, before and after a tenant is chosen.

use std::sync::OnceLock;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::Digest;

pub type Claims = serde_json::Map<String, serde_json::Value>;

/// What vouches for an identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// An identity provider, by its issuer URL.
    Issuer(String),
    /// An API key, which may name its tenant outright.
    ApiKey { tenant: Option<String> },
    /// Nothing: the gateway runs with `auth: none`.
    Anonymous,
}

/// What a credential proved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub source: Source,
    /// The value of the issuer's user claim, or the API key's name.
    pub subject: String,
    /// The OAuth client that holds the token.
    pub client: Option<String>,
    pub claims: Claims,
}

impl Identity {
    /// The claim with exactly this name, or else the one at this dotted path.
    pub fn claim(&self, name: &str) -> Option<&serde_json::Value> {
        find_claim(&self.claims, name)
    }

    /// The email address where there is one, since a subject is often a number.
    pub fn display_name(&self) -> &str {
        self.claim("email").and_then(|email| email.as_str()).unwrap_or(&self.subject)
    }
}

/// An identity within a tenant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub identity: Identity,
    /// The tenant as people read it: its name in the file, or the value of the `split_by` claim.
    pub tenant: String,
    /// Tells tenants apart even where their readable names are equal.
    pub tenant_id: Digest,
    /// Tells users apart: the tenant, the source and the subject.
    pub user_id: Digest,
    /// Their own OAuth token, kept only while some server is set to exchange it.
    #[serde(skip)]
    pub token: OnceLock<SecretString>,
}

impl Caller {
    pub fn new(identity: Identity, tenant: String, tenant_id: Digest) -> Self {
        let (kind, issuer) = match &identity.source {
            Source::Issuer(issuer) => ("issuer", issuer.as_str()),
            Source::ApiKey { .. } => ("key", ""),
            Source::Anonymous => ("anonymous", ""),
        };
        let user_id =
            Digest::of(&[tenant_id.as_ref(), kind.as_bytes(), issuer.as_bytes(), identity.subject.as_bytes()]);
        Self { identity, tenant, tenant_id, user_id, token: OnceLock::new() }
    }
}

/// Names may hold dots themselves (Auth0 uses URLs), so the longest name wins at each level.
fn find_claim<'a>(claims: &'a Claims, path: &str) -> Option<&'a serde_json::Value> {
    claims.get(path).or_else(|| {
        path.rmatch_indices('.')
            .find_map(|(dot, _)| find_claim(claims.get(&path[..dot])?.as_object()?, &path[dot + 1..]))
    })
}
