//! What a verified credential says, before policy has seen it.

use serde_json::Value;

use super::Refusal;
use super::resource::Audience;
use crate::identity::{Claims, Digest, Identity, Source};

pub struct Proof {
    pub identity: Identity,
    pub audience: Audience,
    pub issued: Option<u64>,
    pub expires: Option<u64>,
    /// When to verify it again, if that is sooner than usual.
    pub recheck: Option<u64>,
    /// The sign-in that one of our own tokens came from.
    pub grant: Option<Digest>,
}

impl Proof {
    pub fn new(identity: Identity) -> Self {
        Self { identity, audience: Audience::Everywhere, issued: None, expires: None, recheck: None, grant: None }
    }

    pub fn anonymous() -> Self {
        Self::new(Identity {
            source: Source::Anonymous,
            subject: "anonymous".into(),
            client: None,
            claims: Claims::new(),
        })
    }
}

/// The user whom a provider's claims describe.
pub fn identity_of(issuer: &str, user_claim: &str, claims: Claims) -> Result<Identity, Refusal> {
    let source = Source::Issuer(issuer.into());
    let mut identity = Identity { source, subject: String::new(), client: None, claims };
    let unverified = drop_unverified_email(&mut identity.claims);
    identity.subject = subject_of(&identity, user_claim).ok_or_else(|| match unverified && user_claim == "email" {
        true => Refusal::invalid("the identity provider has not verified this email address"),
        false => Refusal::invalid(format!("the token has no `{user_claim}` claim to name its user")),
    })?;
    Ok(identity)
}

pub fn subject_of(identity: &Identity, user_claim: &str) -> Option<String> {
    match identity.claim(user_claim)? {
        Value::String(name) if !name.is_empty() => Some(name.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Anyone can type someone else's address into a profile, so policy must not see one that is marked unverified.
pub fn drop_unverified_email(claims: &mut Claims) -> bool {
    let unverified = claims.get("email_verified").is_some_and(|verified| verified != true && verified != "true");
    unverified && claims.remove("email").is_some()
}

/// Explains why rules on `groups` match nothing, when that is so.
pub fn groups_overage(identity: &Identity) -> Option<&'static str> {
    (identity.claim("_claim_names.groups").is_some() || identity.claims.contains_key("hasgroups")).then_some(
        "the identity provider left `groups` out of the token because the user is in too many; \
         have it send only the groups assigned to the application, or match on `roles`",
    )
}

pub fn person_of(identity: &Identity) -> Digest {
    person(&identity.source, &identity.subject)
}

/// Names a user whatever tenant their claims put them in today.
pub fn person(source: &Source, subject: &str) -> Digest {
    let (kind, scope) = match source {
        Source::Issuer(issuer) => ("issuer", issuer.as_str()),
        Source::ApiKey { tenant } => ("key", tenant.as_deref().unwrap_or_default()),
        Source::Anonymous => ("anonymous", ""),
    };
    Digest::of(&[b"person", kind.as_bytes(), scope.as_bytes(), subject.as_bytes()])
}
