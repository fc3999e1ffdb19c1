//! Cuts off, erases or restores a user or a tenant that an administrator names.

use std::time::Duration;

use super::revocations::{self, Marks, Record};
use super::server::grants;
use super::users::{self, User};
use super::{Auth, Refusal};
use crate::identity::{Caller, Digest, Source, unix_now};
use crate::process::Folders;
use crate::store::{self, Store};
use crate::upstream::Account;

/// Whom to cut off or restore: a name as people read it, or an id.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// By subject, key name, email address or id. The user is cut off in every tenant; `tenant` only helps to find them.
    User {
        user: &'a str,
        tenant: Option<&'a str>,
    },
    Tenant(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Refuses every credential, old or new, until `Restore`.
    CutOff,
    /// Cuts off, and removes stored credentials and folders.
    Erase,
    /// Accepts new sign-ins and API keys again.
    Restore,
}

/// A user or tenant that is cut off now.
pub struct CutOff {
    /// Names it in a [`Target`].
    pub id: Digest,
    pub label: String,
    pub since: u64,
}

impl Auth {
    pub async fn cut_offs(&self) -> Result<Vec<CutOff>, store::Error> {
        let records = revocations::list(&self.0.store).await?.into_iter().filter(|(_, record)| record.blocked);
        Ok(records.filter_map(|(id, record)| Some(CutOff { id, label: record.label?, since: record.at })).collect())
    }

    /// Like [`revoke`], and in effect on this replica when it returns.
    pub async fn revoke(&self, target: Target<'_>, action: Action) -> Result<String, String> {
        let label = revoke(&self.0.store, &Folders::new(&self.0.config.state_dir), target, action).await?;
        self.0.revocations.load().await.map_err(|error| error.to_string())?;
        Ok(label)
    }

    /// Whether the user or their tenant is cut off, so that their instances should stop.
    pub fn is_cut_off(&self, caller: &Caller) -> bool {
        matches!(self.0.revocations.check(&Marks::new(caller, None, None)), Err(Refusal::Forbidden(_)))
    }
}

/// Applies `action` for every gateway on this store, and says to whom.
pub async fn revoke(store: &Store, folders: &Folders, target: Target<'_>, action: Action) -> Result<String, String> {
    let failed = |error: store::Error| error.to_string();
    let (id, label, users) = resolve(users::all(store).await.map_err(failed)?, target)?;
    let mut record = Record { at: unix_now(), blocked: true, label: Some(label.clone()), erase: Vec::new() };
    let before = revocations::list(store).await.map_err(failed)?.remove(&id).filter(|record| record.blocked);
    match (action, target, before) {
        (Action::Restore, _, None) => return Err(format!("{label} is not cut off")),
        (Action::Restore, _, Some(before)) => record = Record { at: before.at, blocked: false, ..record },
        (Action::CutOff, _, before) => record.erase = before.unwrap_or_default().erase,
        (Action::Erase, Target::Tenant(_), _) => record.erase = vec![(id, None)],
        (Action::Erase, ..) => record.erase = users.iter().map(|user| (user.tenant_id, Some(user.user_id))).collect(),
    }
    revocations::publish(store, id, &record, None).await.map_err(failed)?;
    if action == Action::Restore && unix_now() <= record.at {
        // Tokens are dated in whole seconds, so one issued now would count as from before the cut.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    if action != Action::Restore {
        let tenant = matches!(target, Target::Tenant(_)).then_some(id);
        for user in &users {
            grants::forget_all(store, user.person(), tenant).await.map_err(failed)?;
        }
    }
    if action == Action::Erase {
        erase(store, &record, users).await.map_err(failed)?;
        revocations::erase_folders(folders, &record).await.map_err(|error| format!("cannot erase folders: {error}"))?;
    }
    Ok(label)
}

async fn erase(store: &Store, record: &Record, users: Vec<User>) -> Result<(), store::Error> {
    for &(tenant, user) in &record.erase {
        Account::erase_all(store, tenant, user).await?;
    }
    // The subject stays, or the block could be neither named nor lifted.
    for user in users {
        User { email: None, ..user }.save(store).await?;
    }
    Ok(())
}

/// The id to revoke, its label, and the users that it covers.
fn resolve(mut users: Vec<User>, target: Target<'_>) -> Result<(Digest, String, Vec<User>), String> {
    let id_of = |user: &User| if matches!(target, Target::Tenant(_)) { user.tenant_id } else { user.person() };
    let label_of = |user: &User| match (target, &user.source) {
        (Target::Tenant(_), _) => format!("tenant {:?}", user.tenant),
        (_, Source::Issuer(issuer)) => format!("user {:?} of {issuer}", user.subject),
        _ => format!("API key {:?}", user.subject),
    };
    let (Target::User { user: name, .. } | Target::Tenant(name)) = target;
    let mut found: Vec<_> = named(&users, target).into_iter().map(|user| (id_of(user), label_of(user))).collect();
    found.sort();
    found.dedup_by_key(|(id, _)| *id);
    match <[_; 1]>::try_from(found) {
        Ok([(id, label)]) => {
            users.retain(|user| id_of(user) == id);
            Ok((id, label, users))
        }
        Err(found) if found.is_empty() => Err(format!("no user or tenant {name:?} has used this gateway")),
        Err(found) => {
            let lines: Vec<_> = found.iter().map(|(id, label)| format!("  {id}  {label}")).collect();
            Err(format!("{name:?} could be any of these; name one by its id:\n{}", lines.join("\n")))
        }
    }
}

/// An id comes before a name, or whoever took another's id as their own name would shield them.
fn named<'a>(users: &'a [User], target: Target<'_>) -> Vec<&'a User> {
    let (name, tenant) = match target {
        Target::User { user, tenant } => (Some(user), tenant),
        Target::Tenant(tenant) => (None, Some(tenant)),
    };
    let mut found: Vec<_> = users.iter().collect();
    if let Some(tenant) = tenant {
        narrow(&mut found, |user| user.tenant_id.to_string() == tenant, |user| user.tenant == tenant);
    }
    if let Some(name) = name {
        let has_id = |user: &User| [user.user_id, user.person()].iter().any(|id| id.to_string() == name);
        let has_email = |user: &User| user.email.as_ref().is_some_and(|email| email.eq_ignore_ascii_case(name));
        narrow(&mut found, has_id, |user| user.subject == name || has_email(user));
    }
    found
}

fn narrow(users: &mut Vec<&User>, has_id: impl Fn(&User) -> bool, has_name: impl Fn(&User) -> bool) {
    let is_id = users.iter().any(|user| has_id(user));
    users.retain(|user| if is_id { has_id(user) } else { has_name(user) });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(tenant: &str, subject: &str) -> User {
        User {
            tenant: tenant.into(),
            tenant_id: Digest::random(),
            user_id: Digest::random(),
            source: Source::Issuer("https://id.example".into()),
            subject: subject.into(),
            email: None,
            seen: 0,
        }
    }

    #[test]
    fn an_id_names_its_owner_even_if_another_has_it_as_a_name() {
        let ann = user("acme", "ann");
        let (tenant_id, user_id) = (ann.tenant_id.to_string(), ann.user_id.to_string());
        let users = [ann.clone(), user(&tenant_id, &user_id)];
        assert_eq!(named(&users, Target::Tenant(&tenant_id)), [&ann]);
        assert_eq!(named(&users, Target::User { user: &user_id, tenant: None }), [&ann]);
    }
}
