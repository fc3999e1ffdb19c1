//! Who is calling on which endpoint, and so what they can see.

use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderMap;

use super::Dispatcher;
use crate::catalog::View;
use crate::policy::Access;
use crate::upstream::Requester;
use crate::wire::{Code, Failure};

/// Who is calling, where.
#[derive(Clone)]
pub struct Context {
    /// Cut down to the endpoint, if that is a named one.
    pub access: Arc<Access>,
    pub path: String,
    /// The server whose own endpoint this is.
    pub single: Option<usize>,
    pub address: Option<IpAddr>,
    /// The request's `Mcp-Param-*` and trace headers.
    pub headers: HeaderMap,
    /// Only approved tools may be used.
    pinned: bool,
    /// The call came through the call tool of tool search, so the host did not know its schema.
    pub(super) unwrapped: bool,
}

impl Context {
    /// Whether names and methods that the server does not list pass too.
    pub fn is_transparent(&self) -> bool {
        !self.pinned && self.single.and_then(|server| self.access.grant(server)).is_some_and(|grant| grant.is_all())
    }
}

impl Dispatcher {
    /// A server that the caller has no grant on has no endpoint for them, as if it did not exist.
    pub fn context(&self, access: &Arc<Access>, path: &str, address: Option<IpAddr>) -> Result<Context, Failure> {
        let named = |prefix| path.strip_circumfix(prefix, "/mcp");
        let unknown = || Failure::new(Code::UnknownEndpoint, "there is no such endpoint");
        let single = named("/servers/")
            .map(|name| self.catalog.server_index(name).filter(|server| access.grant(*server).is_some()));
        let access = match named("/endpoints/") {
            Some(name) => access.narrowed(self.config.endpoints.get(name).ok_or_else(unknown)?),
            None => access.clone(),
        };
        let single = single.map(|server| server.ok_or_else(unknown)).transpose()?;
        let (path, pinned) = (path.to_owned(), self.config.approved.is_some());
        Ok(Context { access, path, single, address, headers: HeaderMap::new(), pinned, unwrapped: false })
    }

    pub fn view<'a>(&'a self, context: &'a Context, from: &'a Requester) -> View<'a> {
        View { catalog: &self.catalog, access: &context.access, from, single: context.single }
    }
}
