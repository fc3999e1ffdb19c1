//! Tool search: a short list in place of the whole catalog, and the search that stands in for the rest.

mod index;
mod words;

use serde_json::json;

pub(super) use self::index::Index;
use super::{Entry, Offer, Resources, View};
use crate::config::ToolSearch;
use crate::wire::{Kind, Raw};

pub const SEARCH_TOOL: &str = "search_tools";
pub const CALL_TOOL: &str = "call_tool";
pub const USUAL_RESULTS: usize = 5;
pub const MOST_RESULTS: usize = 25;
/// The search tool's description names the servers, for as long as it stays short.
const MOST_OVERVIEW_BYTES: usize = 1500;

impl<'a> View<'a> {
    /// A server's own endpoint always lists its tools.
    pub fn tool_search(self) -> Option<&'a ToolSearch> {
        self.access.tool_search().filter(|_| self.single.is_none())
    }

    /// The definitions of the best matches among the tools that the caller may use.
    pub async fn search(self, query: &str, most: usize) -> Vec<Raw> {
        let resources = Resources { view: self, offers: self.offers().await };
        let listed: Vec<_> =
            resources.offers.iter().filter_map(|offer| Some((offer, offer.listing.as_ref()?))).collect();
        // A tool that runs only as a task cannot be called through one that does not.
        let is_visible =
            |offer: &Offer, tool: &Entry| !tool.needs_task && offer.grant.allows(Kind::Tool, &tool.own, tool.read_only);
        let searched = listed.iter().map(|(offer, listing)| {
            (listing.index(), listing.entries(Kind::Tool).iter().map(|tool| is_visible(offer, tool)).collect())
        });
        let hits = index::rank(&searched.collect::<Vec<_>>(), query, most).into_iter();
        let present = |(at, tool): index::Hit| {
            let (offer, listing) = listed[at];
            let mut definition =
                resources.present(Kind::Tool, offer, &listing.entries(Kind::Tool)[tool]).object().unwrap_or_default();
            // These are for hosts, and would only cost a model its context.
            for key in ["icons", "_meta", "execution"] {
                definition.remove(key);
            }
            definition.into()
        };
        hits.map(present).collect()
    }
}

impl Resources<'_> {
    /// The two tools of search, then the favourites.
    pub(super) fn short_list(&self, search: &ToolSearch) -> Vec<Raw> {
        let servers = &self.view.catalog.config.servers;
        let favourites = self.presented(Kind::Tool).filter(|(server, tool, _)| {
            search.is_favourite(&servers[*server].name, &tool.own) && ![SEARCH_TOOL, CALL_TOOL].contains(&&*tool.merged)
        });
        let search_tool = json!({
            "name": SEARCH_TOOL,
            "description": format!(
                "Finds tools that are not listed here, and returns their names and input schemas for {CALL_TOOL}. \
                 Search before concluding that something cannot be done. Servers: {}.",
                self.overview(),
            ),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "query": { "type": "string", "description": "One action and its object, in a few English words." },
                    "limit": { "type": "integer", "minimum": 1, "maximum": MOST_RESULTS, "default": USUAL_RESULTS },
                },
                "required": ["query"],
            },
            "annotations": { "readOnlyHint": true, "openWorldHint": false },
        });
        let call_tool = json!({
            "name": CALL_TOOL,
            "description": format!("Calls a tool that {SEARCH_TOOL} found."),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "name": { "type": "string", "description": "The tool's name, exactly as it was returned." },
                    "arguments": {
                        "type": "object",
                        "description": "Arguments that fit the tool's inputSchema.",
                        "additionalProperties": true,
                    },
                },
                "required": ["name"],
            },
        });
        [Raw::of(&search_tool), Raw::of(&call_tool)].into_iter().chain(favourites.map(|(.., tool)| tool)).collect()
    }

    /// It comes from the file alone, so the list does not change when a server comes or goes.
    fn overview(&self) -> String {
        let offers = self.offers.iter().filter(|offer| offer.grant.covers(Kind::Tool));
        let mut names = offers.map(|offer| &self.view.catalog.config.servers[offer.server]).map(|server| {
            server
                .description
                .as_ref()
                .map_or_else(|| server.name.clone(), |about| format!("{} ({about})", server.name))
        });
        let mut overview = names.next().unwrap_or_else(|| "none".into());
        while let Some(name) = names.next() {
            if overview.len() + name.len() > MOST_OVERVIEW_BYTES {
                return format!("{overview} and {} more", names.count() + 1);
            }
            overview.extend([", ", &name]);
        }
        overview
    }
}
