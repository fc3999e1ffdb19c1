//! One caller's standing under the policy, and the permits that it gives.

use std::sync::Arc;

use parking_lot::RwLock;

use super::compile::{Compiled, Grants, Standing, Tenant};
use super::meter::{Meter, Meters};
use super::pattern::is_among;
use super::slots::{Activity, Open};
use super::{Charge, Grant, Policy, QuotaLeft, Slot, arguments};
use crate::config::{Endpoint, ToolSearch};
use crate::identity::{Caller, Source};
use crate::wire::{Code, Failure, Kind};

pub struct Access {
    pub caller: Arc<Caller>,
    pub(super) compiled: Arc<Compiled>,
    pub(super) standing: Standing,
    grants: Grants,
    meters: Meters,
    open: Arc<Open>,
    narrowed: RwLock<foldhash::HashMap<String, Arc<Self>>>,
}

/// What a caller wants of a server, by the server's own names.
#[derive(Clone, Copy)]
pub enum Use<'a> {
    Tool {
        name: &'a str,
        read_only_hint: bool,
        /// Raw JSON, as it will be sent.
        arguments: Option<&'a [u8]>,
    },
    Prompt(&'a str),
    Resource(&'a str),
    Template(&'a str),
    /// Something that any grant on the server allows.
    Server,
    /// Something that the server does not list, which only a grant of everything allows.
    Unlisted,
}

/// Proof that policy allowed one use of one server.
#[derive(Clone)]
pub struct Permit {
    confirm: bool,
    meters: Meters,
}

impl Permit {
    /// Whether the user must agree to the exact arguments before the call is sent.
    pub fn needs_confirmation(&self) -> bool {
        self.confirm
    }
}

impl Access {
    pub(super) fn new(policy: &Policy, tenant: usize, caller: Caller) -> Self {
        let compiled = policy.compiled.clone();
        let layers = compiled.tenants[tenant].layers.iter().enumerate();
        let layers = layers.filter(|(_, layer)| layer.role.as_ref().is_none_or(|role| role.holds(&caller.identity)));
        let (indices, layers): (Vec<_>, Vec<_>) = layers.unzip();
        let limits = layers.into_iter().flat_map(|layer| &layer.limits);
        let standing = Standing { tenant, layers: indices, endpoint: None };
        Self {
            meters: limits.map(|limit| Arc::new(Meter::new(limit, &caller, &policy.quotas))).collect(),
            grants: compiled.grants(&standing),
            open: policy.users.open(caller.user_id),
            caller: Arc::new(caller),
            narrowed: RwLock::default(),
            standing,
            compiled,
        }
    }

    pub fn grant(&self, server: usize) -> Option<&Grant> {
        self.grants.get(server)?.as_ref()
    }

    /// Each server that the caller may use, by its index, in the order of the file.
    pub fn grants(&self) -> impl Iterator<Item = (usize, &Grant)> {
        self.grants_within(None)
    }

    /// [`Self::grants`], or only that on the one server if one is given.
    pub fn grants_within(&self, single: Option<usize>) -> impl Iterator<Item = (usize, &Grant)> {
        let servers = single.map_or(0..self.grants.len(), |server| server..server + 1);
        servers.filter_map(|server| Some((server, self.grant(server)?)))
    }

    pub fn is_admin(&self) -> bool {
        let identity = &self.caller.identity;
        let is_from = |wanted: &String| matches!(&identity.source, Source::Issuer(issuer) if issuer == wanted);
        let admins = self.compiled.admins.as_ref();
        admins.is_some_and(|admins| admins.issuer.as_ref().is_none_or(is_from) && admins.matching.holds(identity))
    }

    pub fn tool_search(&self) -> Option<&ToolSearch> {
        match &self.standing.endpoint {
            Some(name) => self.compiled.endpoints.get(name)?.tool_search.as_ref(),
            None => self.tenant().tool_search.as_ref(),
        }
    }

    /// The same caller, with the same limits, at a named endpoint.
    pub fn narrowed(&self, endpoint: &Endpoint) -> Arc<Self> {
        if let Some(access) = self.narrowed.read().get(&endpoint.name) {
            return access.clone();
        }
        let standing = Standing { endpoint: Some(endpoint.name.clone()), ..self.standing.clone() };
        let access = Arc::new(Self {
            caller: self.caller.clone(),
            compiled: self.compiled.clone(),
            grants: self.compiled.grants(&standing),
            standing,
            meters: self.meters.clone(),
            open: self.open.clone(),
            narrowed: RwLock::default(),
        });
        self.narrowed.write().insert(endpoint.name.clone(), access.clone());
        access
    }

    pub fn enter_call(&self) -> Result<Slot, Failure> {
        self.open.enter(Activity::Call, self.compiled.limits.calls_per_user)
    }

    pub fn enter_stream(&self) -> Result<Slot, Failure> {
        self.open.enter(Activity::Stream, self.compiled.limits.streams_per_user)
    }

    /// The message of a `Denied` failure is for the audit log; the host must get that of `NotFound`.
    pub fn permit(&self, server: usize, wanted: Use<'_>) -> Result<Permit, Failure> {
        let grant = self.grant(server).ok_or_else(denied)?;
        let plainly = |allowed: bool| if allowed { Ok(false) } else { Err(denied()) };
        let confirm = match wanted {
            _ if grant.is_all() => false,
            Use::Tool { name, read_only_hint, arguments } => self.check_call(grant, name, read_only_hint, arguments)?,
            Use::Prompt(name) => plainly(grant.allows(Kind::Prompt, name, false))?,
            Use::Resource(uri) => plainly(grant.allows(Kind::Resource, uri, false))?,
            Use::Template(template) => plainly(grant.completes(template))?,
            Use::Server => false,
            Use::Unlisted => return Err(denied()),
        };
        let tool = if let Use::Tool { name, .. } = wanted { Some(name) } else { None };
        let scopes = self.compiled.servers[server].scopes.iter();
        let needed = scopes.filter(|(_, tools)| is_among(tool, tools.as_ref())).map(|(name, _)| name.as_str());
        self.compiled.scopes.require(&self.caller.identity, needed)?;
        let meters = self.meters.iter().filter(|meter| meter.counts(server, tool)).cloned().collect();
        Ok(Permit { confirm, meters })
    }

    /// Counts the use against every rate limit that applies, or against none.
    pub async fn charge(&self, permit: &Permit) -> Result<Charge, Failure> {
        Charge::take(&permit.meters).await
    }

    pub async fn quotas(&self) -> Vec<QuotaLeft> {
        futures_util::future::join_all(self.meters.iter().map(|meter| meter.left())).await
    }

    pub(super) fn tenant(&self) -> &Tenant {
        &self.compiled.tenants[self.standing.tenant]
    }

    /// Whether the call needs confirmation, which is so only if no rule allows it without.
    fn check_call(&self, grant: &Grant, tool: &str, read_only: bool, json: Option<&[u8]>) -> Result<bool, Failure> {
        let (mut with_confirmation, mut refusal) = (false, None);
        for rule in grant.rules_for(Kind::Tool, tool, read_only) {
            match rule.when.as_ref().map_or(Ok(()), |when| arguments::check(when, &self.caller, tool, json)) {
                Ok(()) if rule.confirm => with_confirmation = true,
                Ok(()) => return Ok(false),
                Err(failure) => refusal = refusal.or(Some(failure)),
            }
        }
        if with_confirmation { Ok(true) } else { Err(refusal.unwrap_or_else(denied)) }
    }
}

fn denied() -> Failure {
    Failure::new(Code::Denied, "not granted")
}
