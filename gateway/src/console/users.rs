//! For administrators: who has called, and cutting one of them off.

use askama::Template;

use super::text;
use super::visitor::{Admin, Page, Visitor, show};
use crate::auth::{Action, CutOff, Refusal, Target, User, pages};
use crate::identity::{Caller, Identity, Source};

/// The search finds the others.
const MOST_USERS: usize = 200;

#[derive(Template)]
#[template(path = "console/users.html")]
struct Users<'a> {
    visitor: &'a Visitor,
    query: &'a str,
    users: Vec<User>,
    found: usize,
    cut_offs: Vec<CutOff>,
}

pub async fn page(Admin(visitor): Admin) -> Page {
    let (auth, query) = (&visitor.console.auth, visitor.field("q"));
    let (mut users, cut_offs) = tokio::try_join!(auth.users(), auth.cut_offs())?;
    users.retain(|user| {
        text::matches(query, [&user.subject, &user.tenant].into_iter().chain(&user.email).map(String::as_str))
    });
    users.sort_by(|one, other| (other.seen, &one.tenant, &one.subject).cmp(&(one.seen, &other.tenant, &other.subject)));
    let found = users.len();
    users.truncate(MOST_USERS);
    show(&Users { visitor: &visitor, query, users, found, cut_offs })
}

pub async fn cut_off(Admin(visitor): Admin) -> Page {
    let id = visitor.field("id");
    let users = visitor.console.auth.users().await?;
    let user = users.iter().find(|user| user.user_id.to_string() == id);
    if is_self(&visitor, user.ok_or_else(|| Refusal::invalid("there is no such user"))?) {
        return Err(Refusal::invalid("you cannot cut yourself off here; `portico revoke` can"));
    }
    apply(&visitor, Target::User { user: id, tenant: None }, Action::CutOff, "cut_off").await
}

/// Also lifts what `portico revoke` did to a whole tenant.
pub async fn restore(Admin(visitor): Admin) -> Page {
    let id = visitor.field("id");
    let is_tenant = visitor.console.auth.users().await?.iter().any(|user| user.tenant_id.to_string() == id);
    let target = if is_tenant { Target::Tenant(id) } else { Target::User { user: id, tenant: None } };
    apply(&visitor, target, Action::Restore, "restore").await
}

async fn apply(admin: &Visitor, target: Target<'_>, action: Action, name: &str) -> Page {
    let label = admin.console.auth.revoke(target, action).await.map_err(Refusal::Invalid)?;
    let fields = [("action", name), ("target", &label)];
    admin.console.dispatcher.telemetry.event("console", Some(admin.caller()), admin.address, &fields);
    Ok(pages::redirect("/console/users"))
}

/// In any tenant, since a user is cut off in all of them.
fn is_self(visitor: &Visitor, user: &User) -> bool {
    let own = &visitor.caller().identity;
    own.source == user.source && own.subject == user.subject
}

impl Users<'_> {
    fn is_self(&self, user: &User) -> bool {
        is_self(self.visitor, user)
    }

    fn is_cut_off(&self, user: &User) -> bool {
        let (source, subject) = (user.source.clone(), user.subject.clone());
        let identity = Identity { source, subject, client: None, claims: Default::default() };
        self.visitor.console.auth.is_cut_off(&Caller::new(identity, user.tenant.clone(), user.tenant_id))
    }

    fn source<'a>(&self, user: &'a User) -> &'a str {
        match &user.source {
            Source::Issuer(issuer) => issuer,
            Source::ApiKey { .. } => "API key",
            Source::Anonymous => "no authentication",
        }
    }
}
