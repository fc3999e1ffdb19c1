//! Which server a URI belongs to, and how a URI is spelled when that is not the server it came from.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::entry::APP_KEYS;
use super::shelf::Need;
use super::{Offer, View};
use crate::identity::Digest;
use crate::wire::{Failure, Kind, Object, Raw};

const QUALIFIED: &str = "portico://";
const APP: &str = "ui://";
const QUALIFIED_APP: &str = "ui://portico.";
/// The members of a result that can hold URIs.
const LINK_LISTS: [&str; 3] = ["content", "contents", "messages"];
/// Longer URIs are not matched against templates.
const MAX_URI: usize = 8192;

/// The resources of one view.
pub struct Resources<'a> {
    pub(super) view: View<'a>,
    pub(super) offers: Vec<Offer<'a>>,
}

/// The server's name and its own URI, for a URI that we qualified.
pub fn unqualify(uri: &str) -> Option<(&str, String)> {
    match uri.strip_prefix(QUALIFIED_APP) {
        Some(rest) => rest.split_once('/').map(|(server, rest)| (server, [APP, rest].concat())),
        None => uri.strip_prefix(QUALIFIED)?.split_once('/').map(|(server, uri)| (server, uri.to_owned())),
    }
}

fn qualify(server: &str, uri: &str) -> String {
    match uri.strip_prefix(APP) {
        Some(rest) => format!("{QUALIFIED_APP}{server}/{rest}"),
        None => format!("{QUALIFIED}{server}/{uri}"),
    }
}

impl<'a> View<'a> {
    /// Enough to route `uris`: the servers that come after those that they belong to are left alone.
    pub async fn resources_for(self, uris: impl IntoIterator<Item = impl AsRef<str>>) -> Resources<'a> {
        let mut open: Vec<_> = uris.into_iter().filter(|_| self.single.is_none()).collect();
        let (mut servers, mut peeks) = (self.peeks(Need::Call, |grant| grant.covers(Kind::Resource)), Vec::new());
        while !open.is_empty()
            && let Some((offer, pending)) = servers.next()
        {
            open.retain(|uri| match unqualify(uri.as_ref()) {
                Some((server, _)) => server != self.catalog.config.servers[offer.server].name,
                None => pending.is_some() || !claims(&offer, uri.as_ref()),
            });
            peeks.push((offer, pending));
        }
        Resources { view: self, offers: self.gather(peeks).await }
    }

    pub fn known_resources(self) -> Resources<'a> {
        Resources { view: self, offers: self.known_offers() }
    }
}

impl Resources<'_> {
    /// The server to ask for a URI or template, and its own spelling of it. Policy is yet to permit it.
    pub fn route(&self, uri: &str) -> Result<(usize, String), Failure> {
        let View { catalog, from, single, .. } = self.view;
        let routed = match (single, unqualify(uri)) {
            (Some(server), _) => Some((server, uri.to_owned())),
            (None, Some((server, own))) => catalog.server_index(server).map(|server| (server, own)),
            (None, None) => self.owner(uri).or_else(|| self.linked(uri)).map(|server| (server, uri.to_owned())),
        };
        let (server, own) = routed.ok_or_else(|| View::unknown(Kind::Resource, uri, false))?;
        if own.starts_with(APP) {
            catalog.lasting.opened_apps.insert((from.user(), self.name(server).to_owned()), ());
        }
        Ok((server, own))
    }

    /// Rewrites the links, embedded resources and apps in a result from `server`, so that each leads back to it.
    pub fn expose_result(&self, server: usize, result: &mut Object) {
        let in_block = |block: &Raw| {
            self.expose_member(server, block, "uri")
                .or_else(|| edit_member(block, "resource", |inner| self.expose_member(server, inner, "uri")))
        };
        let in_message = |message: &Raw| edit_member(message, "content", in_block);
        for key in LINK_LISTS {
            let edit = |item: &Raw| if key == "messages" { in_message(item) } else { in_block(item) };
            if let Some(edited) = result.get(key).and_then(|items| items.edit_each(edit)) {
                result.set(key, edited);
            }
        }
        self.expose_apps(server, result);
    }

    /// Whether a result may hold anything for [`Self::expose_result`].
    pub fn may_link(result: &Object) -> bool {
        static URI: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"uri\""));
        let mut lists = LINK_LISTS.into_iter().filter_map(|key| result.get(key));
        lists.any(|list| URI.find(list.bytes()).is_some())
            || result.get("_meta").is_some_and(|meta| meta.mentions("ui:"))
    }

    pub(super) fn expose_apps(&self, server: usize, holder: &mut Object) {
        let Some(mut meta) = holder.get("_meta").cloned() else { return };
        for key in APP_KEYS {
            meta = self.expose_member(server, &meta, key).unwrap_or(meta);
        }
        let nested = edit_member(&meta, "ui", |ui| self.expose_member(server, ui, "resourceUri"));
        holder.set("_meta", nested.unwrap_or(meta));
    }

    /// The qualified spelling of `server`'s URI, if the plain one would not lead back to it.
    pub(super) fn expose(&self, server: usize, uri: &str) -> Option<String> {
        let can_read = self.offers.iter().any(|offer| offer.server == server && is_readable(offer));
        if self.view.single.is_some() || !can_read {
            return None;
        }
        let stays =
            unqualify(uri).is_none() && self.owner(uri).map_or_else(|| self.link(server, uri), |owner| owner == server);
        (!stays).then(|| qualify(self.name(server), uri))
    }

    /// The qualified spelling of a template, if an earlier server could claim one of its expansions.
    pub(super) fn expose_template(&self, server: usize, entry: &super::Entry) -> Option<String> {
        let stem = |template: &str| template.find('{').unwrap_or(template.len());
        let own_stem = &entry.own[..stem(&entry.own)];
        let overlaps = |other: &super::Entry| {
            own_stem.starts_with(&other.own[..stem(&other.own)]) || other.own.starts_with(own_stem)
        };
        let expands =
            |resource: &super::Entry| entry.template.as_ref().is_some_and(|template| template.matches(&resource.own));
        let mut earlier = self.offers.iter().take_while(|offer| offer.server != server);
        let contested = earlier
            .any(|offer| offer.entries(Kind::Template).any(overlaps) || offer.entries(Kind::Resource).any(expands));
        (self.view.single.is_none() && (contested || unqualify(&entry.own).is_some()))
            .then(|| qualify(self.name(server), &entry.own))
    }

    fn expose_member(&self, server: usize, holder: &Raw, key: &'static str) -> Option<Raw> {
        edit_member(holder, key, |uri| Some(self.expose(server, &uri.as_str()?)?.as_str().into()))
    }

    /// The first server that claims the URI for this caller, or else the only one that they may read from.
    fn owner(&self, uri: &str) -> Option<usize> {
        let mut readable = self.offers.iter().filter(|offer| is_readable(offer));
        let only = || readable.next().filter(|_| readable.next().is_none());
        self.offers.iter().find(|offer| claims(offer, uri)).or_else(only).map(|offer| offer.server)
    }

    /// Records where a link came from; false if it cannot be trusted to lead there.
    fn link(&self, server: usize, uri: &str) -> bool {
        let lasting = &self.view.catalog.lasting;
        // Another replica would not have the record.
        if lasting.store.is_shared() && !uri.starts_with("https://") {
            return false;
        }
        let name = self.name(server);
        let first = lasting.links.get_or_insert_with(&self.link_key(uri), || Ok::<_, ()>(name.into()));
        first.is_ok_and(|first| *first == *name)
    }

    fn linked(&self, uri: &str) -> Option<usize> {
        let catalog = self.view.catalog;
        catalog.server_index(&catalog.lasting.links.get(&self.link_key(uri))?)
    }

    fn link_key(&self, uri: &str) -> Digest {
        Digest::of(&[self.view.from.user().as_ref(), uri.as_bytes()])
    }

    fn name(&self, server: usize) -> &str {
        &self.view.catalog.config.servers[server].name
    }
}

fn claims(offer: &Offer, uri: &str) -> bool {
    uri.len() <= MAX_URI
        && offer.listing.as_ref().is_some_and(|listing| listing.claims(uri))
        && is_readable(offer)
        && (offer.grant.allows(Kind::Resource, uri, false) || offer.grant.allows(Kind::Template, uri, false))
}

/// A server that has never been listed may have resources too.
fn is_readable(offer: &Offer) -> bool {
    offer.grant.covers(Kind::Resource)
        && offer.listing.as_ref().is_none_or(|listing| listing.lists.greeting.capabilities.get("resources").is_some())
}

fn edit_member(holder: &Raw, key: &'static str, edit: impl FnOnce(&Raw) -> Option<Raw>) -> Option<Raw> {
    let object = holder.object()?;
    let edited = edit(object.get(key)?)?;
    Some(object.with(key, edited).into())
}
