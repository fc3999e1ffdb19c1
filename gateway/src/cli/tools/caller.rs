//! The caller that a command acts for, from a token, a key's name or claims.

use std::sync::Arc;

use indexmap::IndexSet;

use crate::auth;
use crate::cli::output::section;
use crate::config::{Config, Mistake};
use crate::identity::{Claims, Identity, Source};
use crate::policy::{Access, Policy};
use crate::store::Store;

#[derive(clap::Args)]
pub struct CallerArgs {
    /// An access token or API key to verify; `-` reads it from stdin
    #[arg(long, group = "caller", allow_hyphen_values = true)]
    token: Option<String>,
    /// The name of an API key
    #[arg(long, value_name = "NAME", group = "caller")]
    key: Option<String>,
    /// A token's claims, as a JSON object
    #[arg(long, value_name = "JSON", group = "caller")]
    claims: Option<String>,
    /// The issuer of those claims, if there are several and they have no `iss`
    #[arg(long, value_name = "URL", requires = "claims")]
    issuer: Option<String>,
}

impl CallerArgs {
    /// `None` if no caller was named.
    pub async fn admit(&self, config: &Config) -> Result<Option<Arc<Access>>, String> {
        let token = self.token.as_deref().map(read_token).transpose()?;
        let identity = match (&token, &self.key, &self.claims) {
            (Some(token), ..) => {
                auth::identify(config, token).await.map_err(|why| format!("the token is not accepted: {why}"))?
            }
            (_, Some(name), _) => auth::key_identity(config, name).ok_or_else(|| {
                Mistake::unknown("key name", name, config.auth.api_keys().iter().map(|key| &*key.name)).to_string()
            })?,
            (.., Some(claims)) => self.claimed(claims, config)?,
            _ => return Ok(None),
        };
        let access = Policy::new(config, &Store::in_memory(), None).admit(identity.clone()).map_err(|failure| {
            let report =
                format!("this caller gets 403: {failure}\n{}{}", claims_read(config, &identity), note(&identity));
            report.trim_end().to_owned()
        })?;
        // A server may exchange the caller's token, but is never sent an API key.
        if let (Some(token), Source::Issuer(_)) = (token, &identity.source) {
            access.caller.token.get_or_init(|| token.into());
        }
        Ok(Some(access))
    }

    fn claimed(&self, claims: &str, config: &Config) -> Result<Identity, String> {
        let claims: Claims =
            serde_json::from_str(claims).map_err(|error| format!("--claims must be a JSON object: {error}"))?;
        auth::identity_from_claims(config, self.issuer.as_deref(), claims)
    }
}

/// Why the caller may have less than they expect, if that is known.
pub fn note(identity: &Identity) -> String {
    section("Note:", auth::groups_overage(identity).map(|note| [note.to_owned()]))
}

fn read_token(argument: &str) -> Result<String, String> {
    let token = match argument {
        "-" => std::io::read_to_string(std::io::stdin()).map_err(|error| format!("cannot read stdin: {error}"))?,
        token => token.to_owned(),
    };
    Ok(token.trim_start_matches('\u{feff}').trim().trim_start_matches("Bearer ").to_owned())
}

/// What the caller has of the claims that choose a tenant.
fn claims_read(config: &Config, identity: &Identity) -> String {
    let tenants = config.tenants.iter().flat_map(|tenants| tenants.values());
    let names = tenants.flat_map(|tenant| tenant.matching.iter().flat_map(|all| all.0.keys()).chain(&tenant.split_by));
    let rows = names
        .collect::<IndexSet<_>>()
        .into_iter()
        .map(|name| [name.clone(), identity.claim(name).map_or("is missing".into(), |value| format!("is {value}"))]);
    section("The claims that tenants look at:", rows)
}
