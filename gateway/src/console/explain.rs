//! For administrators: what policy makes of an API key or a set of claims, and the rule behind each part.

use askama::Template;

use super::text;
use super::visitor::{Admin, Page, Visitor, show};
use crate::auth;
use crate::catalog::View;
use crate::identity::Identity;
use crate::policy::{Access, Explanation};
use crate::upstream::{Profile, Requester};
use crate::wire::Kind;

#[derive(Template)]
#[template(path = "console/explain.html")]
struct Explain<'a> {
    visitor: &'a Visitor,
    result: Result<Explained, String>,
}

struct Explained {
    explanation: Explanation,
    /// For each server in the file, the tools that the caller gets, if it is granted and has been listed.
    tools: Vec<Option<Vec<String>>>,
}

/// Until the form is sent, it explains the visitor.
pub async fn page(Admin(visitor): Admin) -> Page {
    show(&Explain { result: Ok(explain(&visitor, visitor.access())), visitor: &visitor })
}

pub async fn run(Admin(visitor): Admin) -> Page {
    let result = identify(&visitor).and_then(|identity| {
        let access =
            visitor.console.policy.admit(identity).map_err(|failure| format!("this caller gets 403: {failure}"))?;
        Ok(explain(&visitor, &access))
    });
    show(&Explain { visitor: &visitor, result })
}

fn identify(visitor: &Visitor) -> Result<Identity, String> {
    let (config, who) = (&visitor.console.dispatcher.config, visitor.field("who"));
    if !who.starts_with('{') {
        let known = config.auth.api_keys().iter().map(|key| key.name.as_str());
        // What was typed may be a key itself, so the error does not repeat it.
        let unknown = || format!("no API key has that name; the file has {}", text::count(known.count(), "key"));
        return auth::key_identity(config, who).ok_or_else(unknown);
    }
    let claims = serde_json::from_str(who).map_err(|error| format!("the claims are not valid JSON: {error}"))?;
    auth::identity_from_claims(config, None, claims)
}

/// Reads the lists that everyone shares, so nothing starts on the caller's behalf.
fn explain(visitor: &Visitor, access: &Access) -> Explained {
    let (catalog, from) = (&visitor.console.dispatcher.catalog, Requester::nobody(Profile::default()));
    let explanation = access.explain();
    let mut tools = vec![None; explanation.servers.len()];
    for offer in (View { catalog, access, from: &from, single: None }).known_offers() {
        let names = || offer.entries(Kind::Tool).map(|tool| tool.merged.clone()).collect();
        tools[offer.server] = offer.listing.is_some().then(names);
    }
    Explained { explanation, tools }
}
