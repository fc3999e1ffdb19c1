//! Offers a user who has yet to connect a server its one tool, and sends them the link.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::json;

use super::trail::Trail;
use super::{Context, Dispatcher};
use crate::catalog::SEPARATOR;
use crate::policy::Use;
use crate::upstream::{Call, Outlet, Requester, Server};
use crate::wire::{Code, Failure, Kind, Message, Object, Raw, Reply};
use crate::{config, identity};

const TOOL: &str = "connect";
const METHOD: &str = "elicitation/create";
/// Followed by the server's name, it is the key of our request to a modern host. Its answer grants nothing, so it
/// needs no state.
const KEY: &str = "portico-connect-";
/// How long a call waits for a user who has agreed to open the link.
const PATIENCE: Duration = Duration::from_mins(2);

impl Dispatcher {
    /// Brings the scopes of the caller's lists up to date.
    pub(super) async fn load_accounts(&self, context: &Context) {
        if self.upstream.keeps_accounts() {
            join_all(self.personal_servers(context).map(|(_, server)| server.is_connected(&context.access.caller)))
                .await;
        }
    }

    /// Adds a tool for each server that lists nothing for want of an account.
    pub(super) async fn with_connect_tools(
        &self,
        context: &Context,
        from: &Requester,
        kind: Kind,
        mut list: Raw,
    ) -> Raw {
        if kind != Kind::Tool || !self.upstream.keeps_accounts() {
            return list;
        }
        for (index, server) in self.personal_servers(context) {
            let is_unlisted = || {
                let offers = self.view(context, from).known_offers();
                offers.iter().any(|offer| offer.server == index && offer.listing.is_none())
            };
            let account = server.account(&context.access.caller).await;
            if account.is_ok_and(|account| account.is_none_or(|account| account.outgrown && is_unlisted())) {
                list = list.appended(&connect_tool(context, &self.config.servers[index])).unwrap_or(list);
            }
        }
        list
    }

    /// [`Self::forward`], where some server may first need the caller's account.
    pub(super) async fn forward_or_invite<'a>(
        &'a self,
        context: &Context,
        mut call: Call,
        outlet: &Outlet,
        trail: &mut Trail<'a>,
    ) -> Result<Reply, Failure> {
        if let Some((server, answer)) = self.take_answer(context, &mut call) {
            trail.server = Some(server.name());
            self.await_connection(context, server, &answer).await?;
            return self.forward_connected(context, call, outlet, trail, true).await;
        }
        let from = call.from.clone();
        let url_mode = || Object::default().with("mode", "url");
        // A call that is some rounds in cannot be begun again.
        let can_ask = call.is_use()
            && call.params.get("requestState").is_none()
            && from.host.profile.answers(METHOD, &url_mode());
        let is_modern = from.host.revision.is_modern();
        let again = (can_ask && !is_modern && outlet.is_open()).then(|| call.clone());
        let failure = match self.forward_connected(context, call, outlet, trail, false).await {
            Err(failure) if failure.code == Code::NotConnected && can_ask && !failure.may_have_run => failure,
            outcome => return outcome,
        };
        let detail = |key| failure.data.as_ref().and_then(|data| data[key].as_str());
        let server = self.personal_servers(context).find(|(_, server)| detail("server") == Some(server.name()));
        let (Some((_, server)), Some(url)) = (server, detail("url")) else { return Err(failure) };
        let message = format!("Connect your own account to {:?}.", server.name());
        let question = url_mode().with("message", message.as_str()).with("url", url);
        if is_modern {
            return Ok(Reply::input_required([(format!("{KEY}{}", server.name()), METHOD, question)]));
        }

        let Some(call) = again else { return Err(failure) };
        let id = identity::random_token();
        let answered = async {
            let asked = self.upstream.questions.put(outlet, from.user(), METHOD, question.with("elicitationId", &*id));
            asked.await.ok()?.answer(self.config.limits.parked_call).await.ok()?.body.ok()
        };
        let Some(answer) = answered.await else { return Err(failure) };
        self.await_connection(context, server, &answer).await?;
        let completed = Object::default().with("elicitationId", &*id);
        outlet.send(Message::notification("notifications/elicitation/complete", completed)).await;
        self.forward_connected(context, call, outlet, trail, true).await
    }

    async fn forward_connected<'a>(
        &'a self,
        context: &Context,
        call: Call,
        outlet: &Outlet,
        trail: &mut Trail<'a>,
        just_connected: bool,
    ) -> Result<Reply, Failure> {
        let caller = &context.access.caller;
        let name = call.params.str("name").filter(|_| matches!(call.method.as_str(), "tools/call" | "prompts/get"));
        let mut target = None;
        for (index, server) in self.personal_servers(context) {
            let entry = &self.config.servers[index];
            let own = name.as_deref().and_then(|name| own_name(context, entry, name));
            let is_target = own.is_some() || context.single.is_some();
            if is_target {
                trail.server = Some(server.name());
                if !server.is_connected(caller).await? {
                    context.access.permit(index, Use::Server)?;
                    return Err(server.invitation(caller));
                }
                target = Some((server, own == Some(TOOL) && call.method == "tools/call"));
            } else if name.is_none() || entry.prefix.is_empty() {
                // Routing may look at its lists.
                server.load_account(caller).await.ok();
            }
        }
        drop(name);
        let Some((server, is_connect_tool)) = target else {
            return self.forward(context, call, outlet, trail).boxed().await;
        };
        let outcome = match is_connect_tool {
            true => self.call_connect_tool(context, call, server, outlet, trail, just_connected).boxed().await,
            false => self.forward(context, call, outlet, trail).boxed().await,
        };
        // The account can turn out to be dead while the server is first listed, which routing sees as a missing list.
        let missed = outcome.as_ref().err().filter(|failure| !failure.may_have_run).map(|failure| failure.code);
        if let Some(code @ (Code::NotFound | Code::ServerTimeout)) = missed
            && let Ok(account) = server.account(caller).await
            && account.is_none_or(|account| account.outgrown && code == Code::ServerTimeout)
        {
            return Err(server.invitation(caller));
        }
        outcome
    }

    /// For a user who is connected already.
    async fn call_connect_tool<'a>(
        &'a self,
        context: &Context,
        call: Call,
        server: &Server,
        outlet: &Outlet,
        trail: &mut Trail<'a>,
        just_connected: bool,
    ) -> Result<Reply, Failure> {
        // The server may have a tool of this name itself.
        if !just_connected {
            let name = call.params.str("name").unwrap_or_default().into_owned();
            match self.view(context, &call.from).find(Kind::Tool, &name).await {
                Ok(_) => return self.forward(context, call, outlet, trail).boxed().await,
                Err((_, failure)) if !matches!(failure.code, Code::NotFound | Code::Denied) => return Err(failure),
                Err(_) => {}
            }
        }
        let text = format!("Your account is connected to {:?}. List the tools again to see its own.", server.name());
        Ok(Reply::tool_text(&text, false))
    }

    /// Removes a modern host's answer to our request, and says which server it was about.
    fn take_answer(&self, context: &Context, call: &mut Call) -> Option<(&Arc<Server>, Object)> {
        let answers = call.params.object("inputResponses")?;
        let (name, answer) =
            answers.iter().find_map(|(key, answer)| Some((key.strip_prefix(KEY)?, answer.object()?)))?;
        let (_, server) = self.personal_servers(context).find(|(_, server)| server.name() == name)?;
        call.params.remove("inputResponses");
        Some((server, answer))
    }

    /// A host answers once the user has agreed to open the link, which is before they have connected.
    async fn await_connection(&self, context: &Context, server: &Arc<Server>, answer: &Object) -> Result<(), Failure> {
        let (caller, patience) = (&context.access.caller, PATIENCE.min(self.config.limits.parked_call));
        let is_accepted = answer.is("action", "accept");
        match is_accepted && tokio::time::timeout(patience, server.connection_made(caller)).await.is_ok() {
            true => Ok(()),
            false => Err(server.invitation(caller)),
        }
    }

    /// The servers on this endpoint to which the caller connects an account of their own.
    fn personal_servers<'a>(&'a self, context: &Context) -> impl Iterator<Item = (usize, &'a Arc<Server>)> {
        let granted = context.access.grants_within(context.single);
        granted.map(|(index, _)| (index, self.catalog.server(index))).filter(|(_, server)| server.keeps_accounts())
    }
}

/// A server with no prefix lends its name to its connect tool, which would otherwise clash with another's.
fn prefix_of(server: &config::Server) -> &str {
    let name = &server.name;
    Some(server.prefix.as_str()).filter(|prefix| !prefix.is_empty()).unwrap_or(&name[..name.len().min(32)])
}

/// `name` without the server's prefix, if it has that.
fn own_name<'a>(context: &Context, server: &config::Server, name: &'a str) -> Option<&'a str> {
    if context.single.is_some() { Some(name) } else { name.strip_prefix(prefix_of(server))?.strip_prefix(SEPARATOR) }
}

fn connect_tool(context: &Context, server: &config::Server) -> Raw {
    let name = if context.single.is_some() { TOOL.into() } else { format!("{}{SEPARATOR}{TOOL}", prefix_of(server)) };
    let about = server.description.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
    let description = format!(
        "Gives the user a link to connect their own account to {:?}{about}. Its tools appear once they have.",
        server.name
    );
    let schema = json!({ "type": "object", "properties": {} });
    Raw::of(&json!({ "name": name, "description": description, "inputSchema": schema }))
}
