//! The catalog as one caller sees it on one endpoint.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use super::names::SEPARATOR;
use super::shelf::{Fetch, Need, Peek};
use super::{Catalog, Entry, Listing, News};
use crate::policy::{Access, Grant};
use crate::upstream::Requester;
use crate::wire::{Code, Failure, Kind};

/// How long a list waits for first starts when it would otherwise be empty.
const EMPTY_LIST_WAIT: Duration = Duration::from_secs(25);

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub catalog: &'a Catalog,
    pub access: &'a Access,
    pub from: &'a Requester,
    /// The server whose own endpoint this is.
    pub single: Option<usize>,
}

/// What one server has for the caller.
pub struct Offer<'a> {
    pub server: usize,
    pub grant: &'a Grant,
    /// `None` for a server that has never been listed.
    pub listing: Option<Arc<Listing>>,
}

type Peeked<'a> = (Offer<'a>, Option<Fetch>);

/// A tool or prompt that the caller may use.
pub struct Found {
    pub server: usize,
    listing: Arc<Listing>,
    kind: Kind,
    at: usize,
}

impl Found {
    pub fn entry(&self) -> &Entry {
        &self.listing.entries(self.kind)[self.at]
    }
}

impl Offer<'_> {
    /// The entries that the grant allows.
    pub fn entries(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        let all = self.listing.iter().flat_map(move |listing| listing.entries(kind));
        all.filter(move |entry| self.grant.allows(kind, &entry.own, entry.read_only))
    }
}

impl<'a> View<'a> {
    /// The servers on this endpoint that the caller has any grant on, in the order of the file.
    pub fn grants(self) -> impl Iterator<Item = (usize, &'a Grant)> {
        self.access.grants_within(self.single)
    }

    /// Every server's offer, waiting only briefly for those that are being listed.
    pub async fn offers(self) -> Vec<Offer<'a>> {
        self.gather(self.peeks(Need::List, |_| true).collect()).await
    }

    /// The offers as they are now; nothing is started.
    pub fn known_offers(self) -> Vec<Offer<'a>> {
        self.peeks(Need::Glance, |_| true).map(|(offer, _)| offer).collect()
    }

    /// The offers under the grants that are `wanted`, each with the fetch that is to renew it. A server is looked at,
    /// and perhaps started, only when the iterator comes to it.
    pub(super) fn peeks(self, need: Need, wanted: fn(&Grant) -> bool) -> impl Iterator<Item = Peeked<'a>> {
        self.grants().filter(move |(_, grant)| wanted(grant)).map(move |(server, grant)| {
            let Peek { listing, pending, .. } = self.peek(server, need);
            (Offer { server, grant, listing }, pending)
        })
    }

    /// The offers, once their fetches have had their time.
    pub(super) async fn gather(self, peeks: Vec<Peeked<'a>>) -> Vec<Offer<'a>> {
        let latest = |offer: &Offer| self.peek(offer.server, Need::Glance).listing;
        let fetches = peeks.iter().filter_map(|(_, pending)| pending.as_ref()).filter(|fetch| !fetch.is_retry);
        let fetches: Vec<_> = fetches.collect();
        if !fetches.is_empty() {
            let is_empty = || peeks.iter().all(|(offer, _)| latest(offer).is_none());
            Box::pin(self.await_fetches(&fetches, is_empty)).await;
        }
        let renewed = |(offer, pending): Peeked<'a>| match pending {
            Some(_) => Offer { listing: latest(&offer), ..offer },
            None => offer,
        };
        peeks.into_iter().map(renewed).collect()
    }

    /// Routes a tool's or prompt's name. `Denied` and `NotFound` differ only for the audit log.
    pub async fn find(self, kind: Kind, name: &str) -> Result<Found, (Option<usize>, Failure)> {
        let catalog = self.catalog;
        let prefixed = name.split_once(SEPARATOR).and_then(|(prefix, _)| catalog.by_prefix.get(prefix));
        let candidates = match (&self.single, prefixed) {
            (Some(server), _) | (None, Some(server)) => std::slice::from_ref(server),
            (None, None) => &catalog.unprefixed,
        };
        let (mut denied, mut unknown) = (None, None);
        for &server in candidates {
            let Some(grant) = self.access.grant(server).filter(|grant| grant.covers(kind)) else {
                denied = denied.or(Some(server));
                continue;
            };
            let listing = match self.listing(server).await {
                Ok(listing) => listing,
                Err(failure) => {
                    unknown = unknown.or(Some((Some(server), failure)));
                    continue;
                }
            };
            let Some(at) = listing.position(kind, name, self.single.is_none()) else { continue };
            let entry = &listing.entries(kind)[at];
            // A plain name may belong to an earlier server that is down.
            let is_certain = unknown.is_none() || entry.yielded.as_deref() == Some(name);
            if !grant.allows(kind, &entry.own, entry.read_only) {
                denied = Some(server);
            } else if is_certain {
                return Ok(Found { server, listing, kind, at });
            }
        }
        if let Some(found) = self.find_for_app(kind, name) {
            return Ok(found);
        }
        Err(unknown.unwrap_or_else(|| (denied, Self::unknown(kind, name, denied.is_some()))))
    }

    /// The one answer for what does not exist and for what is not granted.
    pub fn unknown(kind: Kind, name: &str, denied: bool) -> Failure {
        let name: String = name.chars().take(256).collect();
        let code = if denied { Code::Denied } else { Code::NotFound };
        match kind {
            Kind::Tool => Failure::new(code, format!("Unknown tool: {name}")),
            Kind::Prompt => Failure::new(code, format!("Unknown prompt: {name}")),
            Kind::Resource | Kind::Template => {
                Failure::new(code, "Resource not found").with_data(serde_json::json!({ "uri": name }))
            }
        }
    }

    /// Whether the caller may hear of this change.
    pub fn concerns(self, news: &News) -> bool {
        let Some(server) = self.catalog.server_index(&news.server) else { return false };
        let granted = self.single.is_none_or(|single| single == server)
            && self.access.grant(server).is_some_and(|grant| grant.covers(news.kind));
        granted
            && self.catalog.server(server).scope(self.from).is_ok_and(|own| {
                own.variant == news.scope.variant && (news.scope.owner.is_none() || news.scope.owner == own.owner)
            })
    }

    /// An app knows its server's tools only by their own names. Where several servers fit, only one may be open.
    fn find_for_app(self, kind: Kind, name: &str) -> Option<Found> {
        if kind != Kind::Tool || self.single.is_some() {
            return None;
        }
        let fitting = |Offer { server, grant, listing }| {
            let listing = listing.filter(|listing| listing.has_apps())?;
            let at = listing.position(kind, name, false)?;
            let entry = &listing.entries(kind)[at];
            (entry.app_callable && grant.allows(kind, &entry.own, entry.read_only)).then(|| Found {
                server,
                listing: listing.clone(),
                kind,
                at,
            })
        };
        let mut found: Vec<Found> = self.known_offers().into_iter().filter_map(fitting).collect();
        if found.len() > 1 {
            let opened = &self.catalog.lasting.opened_apps;
            found.retain(|found| opened.contains_key(&(self.from.user(), found.listing.naming.server.clone())));
        }
        found.pop().filter(|_| found.is_empty())
    }

    /// A call waits for a first listing as long as it would for the server to start.
    pub(super) async fn listing(self, server: usize) -> Result<Arc<Listing>, Failure> {
        let mut peek = self.peek(server, Need::Call);
        if let Some(fetch) = peek.pending {
            let limit = if peek.listing.is_some() {
                self.catalog.config.limits.list_wait
            } else {
                self.catalog.config.servers[server].start_timeout * 2
            };
            timeout_at(Instant::now() + limit, fetch.done.cancelled()).await.ok();
            peek = self.peek(server, Need::Glance);
        }
        let late = || self.catalog.server(server).failure(Code::ServerTimeout, "has not listed what it offers");
        peek.listing.ok_or_else(|| peek.failure.unwrap_or_else(late))
    }

    /// Gives each fetch `list_wait`, and longer while there would be nothing at all to show.
    async fn await_fetches(self, fetches: &[&Fetch], is_empty: impl Fn() -> bool) {
        let ends = |patience| {
            let ends = fetches.iter().map(move |fetch| timeout_at(fetch.since + patience, fetch.done.cancelled()));
            ends.collect::<FuturesUnordered<_>>()
        };
        ends(self.catalog.config.limits.list_wait).count().await;
        let mut late = ends(EMPTY_LIST_WAIT);
        while is_empty() && late.next().await.is_some() {}
    }

    fn peek(self, server: usize, need: Need) -> Peek {
        self.catalog.shelves[server].peek(self.from, need)
    }
}
