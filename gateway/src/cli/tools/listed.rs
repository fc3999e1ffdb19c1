//! Compares a file with the tools that its servers really list.

use std::sync::Arc;

use indexmap::IndexSet;

use crate::catalog::{Entry, Survey};
use crate::config::{Config, Mistake, Patterns, Server};
use crate::identity::{Identity, Source};
use crate::policy::{Access, Policy};
use crate::store::Store;
use crate::wire::Kind;

/// VS Code takes no more than this.
const MOST_TOOLS: usize = 128;

/// The tools of one server that a caller is shown.
pub fn tools_for<'a>(access: &'a Access, server: usize, survey: &'a Survey) -> impl Iterator<Item = &'a Entry> {
    let tools = survey.listings.iter().take(1).flat_map(|listing| listing.entries(Kind::Tool));
    tools.filter(move |tool| {
        access.grant(server).is_some_and(|grant| grant.allows(Kind::Tool, &tool.own, tool.read_only))
    })
}

pub fn warnings(config: &Config, surveys: &[Survey]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (server, survey) in config.servers.iter().zip(surveys) {
        let Some(listing) = survey.listings.first() else { continue };
        warnings.extend(listing.defects.iter().map(|defect| format!("{}: {defect}", server.name)));
        let listed =
            || listing.entries(Kind::Tool).iter().map(|tool| &tool.own).chain(&listing.withheld).map(String::as_str);
        let unknown = named_tools(config, server).into_iter().filter(|name| listed().all(|own| own != *name));
        warnings.extend(unknown.map(|name| {
            format!(
                "{}: the file names an {}",
                server.name,
                Mistake::unknown(&format!("tool `{name}`"), name, listed())
            )
        }));
    }
    warnings.extend(crowded(config, surveys));
    warnings
}

/// Every tool of the server that the file names in full. A misspelt denial or limit fails silently otherwise.
fn named_tools<'a>(config: &'a Config, server: &'a Server) -> IndexSet<&'a str> {
    let name = server.name.as_str();
    let mut lists: Vec<&Patterns> = server.tools.iter().collect();
    let mut searches = Vec::new();
    for tenant in config.tenants.iter().flat_map(|tenants| tenants.values()) {
        let roles = tenant.roles.iter().map(|role| (&role.servers, &role.rate_limits));
        for (grants, limits) in [(&tenant.servers, &tenant.rate_limits)].into_iter().chain(roles) {
            lists.extend(grants.get(name).into_iter().flat_map(|rules| &rules.0).map(|rule| &rule.tools));
            lists.extend(
                limits.iter().filter(|limit| limit.server.as_deref() == Some(name)).flat_map(|limit| &limit.tools),
            );
        }
        lists.extend(tenant.deny.get(name).map(|denial| &denial.tools));
        searches.extend(&tenant.tool_search);
    }
    for endpoint in config.endpoints.values() {
        lists.extend(endpoint.servers.get(name).map(|subset| &subset.tools));
        searches.extend(&endpoint.tool_search);
    }
    let in_lists = lists.into_iter().flat_map(|list| list.included().chain(list.excepted()));
    let favourites = searches.into_iter().filter_map(|search| search.favourites.get(name)).flatten();
    in_lists
        .filter(|tool| !tool.contains('*'))
        .chain(favourites.chain(server.overrides.keys()).map(String::as_str))
        .collect()
}

/// The URLs at which a caller who is granted everything gets more tools than some hosts take.
fn crowded(config: &Config, surveys: &[Survey]) -> Vec<String> {
    let mut open = config.clone();
    open.tenants = None;
    let anyone =
        Identity { source: Source::Anonymous, subject: String::new(), client: None, claims: Default::default() };
    let Ok(everything) = Policy::new(&open, &Store::in_memory(), None).admit(anyone) else { return Vec::new() };
    let all_search = config.tenants.as_ref().is_some_and(|all| all.values().all(|tenant| tenant.tool_search.is_some()));
    let merged = (!all_search).then(|| ("/mcp".to_owned(), Arc::clone(&everything)));
    let endpoints = config.endpoints.values().filter(|endpoint| endpoint.tool_search.is_none());
    let endpoints =
        endpoints.map(|endpoint| (format!("/endpoints/{}/mcp", endpoint.name), everything.narrowed(endpoint)));
    let warnings = merged.into_iter().chain(endpoints).filter_map(|(path, access)| {
        let count: usize = surveys.iter().enumerate().map(|(at, survey)| tools_for(&access, at, survey).count()).sum();
        (count > MOST_TOOLS).then(|| {
            format!(
                "{path} offers up to {count} tools, and some hosts take {MOST_TOOLS}; see `endpoints` and `tool_search`"
            )
        })
    });
    warnings.collect()
}
