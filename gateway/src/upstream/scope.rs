//! Who shares an instance, and so who may share what it lists.

use serde::{Deserialize, Serialize};

use super::{Profile, Requester, Server};
use crate::config::{Era, Isolation};
use crate::identity::Digest;
use crate::wire::{Failure, Kind};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    /// The session, user or tenant. `None` is everyone, or for an isolated server nobody yet.
    pub owner: Option<Digest>,
    /// The values that the caller's placeholders took.
    pub variant: Option<Digest>,
    pub profile: Profile,
}

impl Scope {
    /// The wider scope whose lists hold here too, until this one's own instance says otherwise.
    pub fn common(&self) -> Option<Self> {
        (self.variant.is_none() && !self.profile.has_unknown()).then(|| Self { owner: None, ..self.clone() })
    }

    /// Without the profile, which a modern server learns from each request.
    pub fn any_profile(&self) -> Self {
        Self { profile: Profile::default(), ..*self }
    }
}

impl Server {
    /// Who may share what `from` is served.
    pub fn scope(&self, from: &Requester) -> Result<Scope, Failure> {
        self.scope_in(self.era(), from)
    }

    pub(super) fn scope_in(&self, era: Option<Era>, from: &Requester) -> Result<Scope, Failure> {
        let modern = era == Some(Era::Modern);
        let owner = from.caller.as_ref().filter(|_| self.is_isolated(era)).map(|caller| match self.config.isolation {
            Isolation::Session => from.session.unwrap_or(caller.user_id),
            Isolation::User => caller.user_id,
            Isolation::Tenant | Isolation::Shared => caller.tenant_id,
        });
        let offered = from.host.profile.clone();
        let offered = if self.config.forward_roots { offered } else { offered.without_roots() };
        let profile = match self.config.isolation {
            _ if modern => offered.without_unknown(),
            Isolation::Session | Isolation::User => offered.without_tasks_extension(),
            Isolation::Tenant => offered.without_tasks_extension().without_questions(),
            // There is never more than one instance, so there is one profile.
            Isolation::Shared => Profile::default(),
        };
        Ok(Scope { owner, variant: self.variant(from)?, profile })
    }

    /// A modern HTTP server has pooled connections and no instances to keep apart.
    pub(super) fn is_isolated(&self, era: Option<Era>) -> bool {
        self.config.isolation != Isolation::Shared && !(self.origin.is_some() && era == Some(Era::Modern))
    }

    /// Whether each of its instances serves one person at most.
    pub fn is_per_user(&self) -> bool {
        matches!(self.config.isolation, Isolation::Session | Isolation::User) && self.is_isolated(self.era())
    }

    /// Whether it can only be reached on behalf of a caller.
    pub fn needs_caller(&self) -> bool {
        self.config.uses_caller() || self.config.auth.as_ref().is_some_and(|auth| auth.is_per_user())
    }

    fn variant(&self, from: &Requester) -> Result<Option<Digest>, Failure> {
        if !self.needs_caller() {
            return Ok(None);
        }
        let templates = self.config.templates().filter(|template| template.uses_caller());
        let values = templates.map(|template| template.fill(from.caller.as_deref(), Some("/".as_ref())));
        let values: Vec<String> = values.collect::<Result<_, _>>()?;
        let credential = self.credential_variant(from);
        if credential.is_some() && values.is_empty() {
            return Ok(credential);
        }
        let parts = values.iter().map(String::as_bytes).chain(credential.as_ref().map(Digest::as_ref));
        Ok(Some(Digest::of(&parts.collect::<Vec<_>>())))
    }
}

/// Something that happened to an instance and bears on the catalog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub scope: Scope,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum What {
    /// It said that a list changed.
    List(Kind),
    /// One that has served nobody said so, which many servers do as they start.
    SpareList,
    /// It stopped.
    Gone,
    /// We may have missed a change.
    Renewed,
}
