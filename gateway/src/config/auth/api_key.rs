//! `auth.api_keys`: keys, kept as hashes, and the users that they stand for.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use crate::config::{Config, Mistake, OneOrMany, Sha256};
use crate::identity::Claims;

/// An API key.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApiKey {
    /// The user that the key stands for.
    pub name: String,
    /// The key's hash; a list while keys are rotated.
    pub sha256: OneOrMany<Sha256>,
    /// The key's tenant. Without it, `claims` are matched like a token's.
    pub tenant: Option<String>,
    /// Claims for tenants, roles and placeholders to read.
    #[serde(default)]
    pub claims: Claims,
    /// When the key stops working: a date, which begins at midnight UTC, or a time such as `2030-01-31T18:00:00Z`.
    #[serde(default, deserialize_with = "unix_time")]
    #[schemars(with = "Option<String>")]
    pub expires: Option<u64>,
}

impl ApiKey {
    pub(super) fn validate(&self, earlier: &[Self], config: &Config) -> Result<(), Mistake> {
        // A key that names no tenant may be placed in the other's, and the two would be one user.
        let may_meet = |other: &Self| other.tenant.is_none() || self.tenant.is_none() || other.tenant == self.tenant;
        if self.name.is_empty() || earlier.iter().any(|other| other.name == self.name && may_meet(other)) {
            return Err(Mistake::at("name", "each key needs a name of its own; to rotate one, make `sha256` a list"));
        }
        if self.sha256.is_empty() || self.sha256.contains(&Sha256::of(b"")) {
            return Err(Mistake::at("sha256", "this names no key, or the empty one; `portico key new` makes one"));
        }
        if let Some(other) = earlier.iter().find(|other| other.sha256.iter().any(|hash| self.sha256.contains(hash))) {
            return Err(Mistake::at("sha256", format!("the key `{}` has the same hash", other.name)));
        }
        match (&self.tenant, &config.tenants) {
            (Some(name), Some(tenants)) if !tenants.contains_key(name) => {
                Err(Mistake::unknown("tenant", name, tenants.keys().map(String::as_str)).under("tenant"))
            }
            _ => Ok(()),
        }
    }
}

fn unix_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let midnight = if text.len() == "2030-01-31".len() { "T00:00:00Z" } else { "" };
    let time = format!("{text}{midnight}").parse::<jiff::Timestamp>();
    let time = time
        .map_err(|_| de::Error::custom("expected a date such as 2030-01-31, or a time such as 2030-01-31T18:00:00Z"))?;
    Ok(Some(time.as_second().try_into().unwrap_or(0)))
}
