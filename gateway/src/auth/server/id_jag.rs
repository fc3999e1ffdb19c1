//! Enterprise-managed authorization: the provider's assertion (ID-JAG) takes the place of a visit to our pages.

use std::net::IpAddr;

use super::client_auth::Calling;
use super::error::OAuthError;
use super::grants::{Approved, Grant};
use super::oidc::Oidc;
use super::params::Params;
use crate::auth::jwt::{self, Jwt};
use crate::auth::{Auth, Refusal, resource};

pub const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
pub const PROFILE: &str = "urn:ietf:params:oauth:grant-profile:id-jag";

impl Auth {
    pub(super) fn id_jag_provider(&self) -> Option<&Oidc> {
        self.0.login.as_ref().filter(|login| login.settings.id_jag)
    }
}

/// The grant is neither stored nor renewable: the client goes back to the provider for each token.
pub async fn grant(
    auth: &Auth,
    calling: &Calling,
    form: &Params,
    address: Option<IpAddr>,
) -> Result<Grant, OAuthError> {
    let client = &calling.client;
    let login = auth
        .id_jag_provider()
        .ok_or_else(|| OAuthError::new("unsupported_grant_type", "`auth.login.id_jag` is off"))?;
    let assertion = Jwt::read(form.get("assertion").ok_or_else(|| OAuthError::missing("assertion"))?)?;
    if !assertion.is_kind(&["oauth-id-jag+jwt"]) {
        return Err(Refusal::invalid("the assertion's `typ` is not oauth-id-jag+jwt").into());
    }
    let claims = login.provider.verify(&assertion).await?;
    if !jwt::texts(&claims, "aud").map(|audience| audience.trim_end_matches('/')).eq([auth.base()]) {
        return Err(Refusal::invalid(format!("the assertion's audience must be {} alone", auth.base())).into());
    }
    if jwt::text(&claims, "client_id") != Some(&client.id) || claims.contains_key("cnf") {
        return Err(Refusal::invalid("the assertion is bound to another client or to a key").into());
    }
    let resource = match claims.contains_key("resource") {
        false => resource::MERGED.into(),
        true => {
            let mut named = jwt::texts(&claims, "resource").filter_map(|url| resource::endpoint_of(auth.base(), url));
            let asked = form.get("resource");
            let fitting = named.find(|path| auth.resource_within(path, asked).is_ok());
            fitting.ok_or_else(|| OAuthError::new("invalid_target", "the assertion is for another resource"))?
        }
    };
    let allowed = |scope: &str| {
        jwt::texts(&claims, "scope")
            .flat_map(|scopes| scopes.split(' '))
            .any(|own| auth.settings().scopes().covers(own, scope))
    };
    if let Some(missing) = auth.settings().scopes().basic().find(|scope| !allowed(scope)) {
        return Err(OAuthError::new("invalid_scope", format!("the assertion lacks the scope `{missing}`")));
    }
    let scope = auth.settings().scopes().granted(allowed);
    // A client that proves itself may present its assertion again; from any other, a copy would do as well.
    if !calling.proven {
        auth.use_once(&assertion.claimed_issuer, &claims).await?;
    }
    let issued = jwt::time(&claims, "iat").ok_or_else(|| Refusal::invalid("the assertion has no `iat`"))?;
    let approved = Approved { id: client.id.clone(), name: client.name.clone(), redirect_uri: String::new(), resource };
    let (mut grant, _) = auth.new_grant(login.holder(claims)?, None, Some(approved), scope).await?;
    auth.spend_assertion(calling).await?;
    grant.created = issued;
    auth.audit_sign_in(&grant, &auth.admit_grant(&grant)?, address);
    Ok(grant)
}
