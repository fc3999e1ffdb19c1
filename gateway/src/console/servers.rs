//! The first page: the visitor's servers and tools, and what is left of their quotas.

use askama::Template;

use super::text;
use super::visitor::{Page, Visitor, show};
use crate::catalog::{Entry, Offer, View};
use crate::policy::QuotaLeft;
use crate::wire::Kind;

/// Of each server. The search finds the others.
const MOST_TOOLS: usize = 200;

#[derive(Template)]
#[template(path = "console/servers.html")]
struct Servers<'a> {
    visitor: &'a Visitor,
    query: &'a str,
    quotas: Vec<QuotaLeft>,
    servers: Vec<Server<'a>>,
}

struct Server<'a> {
    name: &'a str,
    description: &'a str,
    state: &'static str,
    /// The visitor has yet to connect an account of their own.
    needs_account: bool,
    tools: Vec<Tool<'a>>,
    /// Tools that match but are not shown.
    more: usize,
    /// How many tools, prompts and resources it offers.
    summary: String,
}

pub struct Tool<'a> {
    pub entry: &'a Entry,
    pub description: String,
}

pub async fn page(visitor: Visitor) -> Page {
    let (from, query) = (visitor.requester(), visitor.field("q"));
    let view =
        View { catalog: &visitor.console.dispatcher.catalog, access: visitor.access(), from: &from, single: None };
    let mut unconnected = Vec::new();
    for (index, _) in view.grants() {
        let server = view.catalog.server(index);
        if server.keeps_accounts() && matches!(server.is_connected(visitor.caller()).await, Ok(false)) {
            unconnected.push(index);
        }
    }
    let (offers, quotas) = tokio::join!(view.offers(), visitor.access().quotas());
    let servers = offers.iter().map(|offer| Server::new(&visitor, offer, query, unconnected.contains(&offer.server)));
    let servers = servers.filter(|server| !server.tools.is_empty() || text::matches(query, [server.name])).collect();
    show(&Servers { visitor: &visitor, query, quotas, servers })
}

impl<'a> Server<'a> {
    fn new(visitor: &'a Visitor, offer: &'a Offer, query: &str, needs_account: bool) -> Self {
        let dispatcher = &visitor.console.dispatcher;
        let settings = &dispatcher.config.servers[offer.server];
        let tools = offer.entries(Kind::Tool).map(|entry| Tool::new(visitor, offer.server, entry));
        let mut tools =
            tools.filter(|tool| text::matches(query, [&*settings.name, &tool.entry.merged, &tool.description]));
        let kinds = [(Kind::Tool, "tool"), (Kind::Prompt, "prompt"), (Kind::Resource, "resource")];
        let counts = kinds.map(|(kind, noun)| (offer.entries(kind).count(), noun)).into_iter();
        let counts =
            counts.filter(|&(count, noun)| count > 0 || noun == "tool").map(|(count, noun)| text::count(count, noun));
        Self {
            name: &settings.name,
            description: settings.description.as_deref().unwrap_or_default(),
            state: dispatcher.catalog.server(offer.server).status().state,
            needs_account,
            tools: tools.by_ref().take(MOST_TOOLS).collect(),
            more: tools.count(),
            summary: counts.collect::<Vec<_>>().join(" · "),
        }
    }
}

impl<'a> Tool<'a> {
    /// With the description that hosts get, which the file may have replaced.
    pub fn new(visitor: &Visitor, server: usize, entry: &'a Entry) -> Self {
        let change = visitor.console.dispatcher.config.servers[server].overrides.get(&entry.own);
        let own = || Some(entry.definition.object()?.str("description")?.into_owned());
        Self {
            entry,
            description: change.and_then(|change| change.description.clone()).or_else(own).unwrap_or_default(),
        }
    }
}
