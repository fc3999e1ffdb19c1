//! Finds the server for a call, and respells the call in that server's own names.

use super::intake::{self, Subject};
use super::{Context, Dispatcher};
use crate::catalog::{Entry, Found, View};
use crate::policy::{Permit, Use};
use crate::runtime;
use crate::upstream::{Call, Requester};
use crate::wire::{Code, Failure, Kind, Object, Raw, headers};

pub struct Route {
    pub server: usize,
    pub target: Target,
    /// The name, URI or task id as the host wrote it.
    pub asked: Option<Raw>,
}

pub enum Target {
    Listed(Kind, Found),
    Resource(String),
    Template(String),
    Task,
    /// A name or method that the server does not list.
    Unlisted,
}

/// A call that goes nowhere, and the server that it was meant for if we know.
type Miss = (Option<usize>, Failure);

impl Dispatcher {
    pub(super) async fn route(&self, context: &Context, call: &mut Call) -> Result<Route, Miss> {
        let view = self.view(context, &call.from);
        let route = match (Kind::used_by(&call.method), call.method.as_str()) {
            (Some(kind), _) => respell(view, context, kind, &mut call.params).await?,
            (None, "completion/complete") => {
                let mut reference = call.params.object("ref").unwrap_or_default();
                reference.check_keys(&["type", "name", "uri"]).map_err(|failure| (None, failure))?;
                let kind = match reference.str("type").as_deref() {
                    Some("ref/prompt") => Kind::Prompt,
                    Some("ref/resource") => Kind::Template,
                    _ => {
                        return Err((
                            None,
                            Failure::new(Code::InvalidParams, "`ref.type` must be ref/prompt or ref/resource"),
                        ));
                    }
                };
                let route = Box::pin(respell(view, context, kind, &mut reference)).await?;
                call.params.set("ref", reference);
                route
            }
            (None, "tasks/get" | "tasks/update" | "tasks/cancel" | "tasks/result") => {
                self.route_task(call).map_err(|failure| (None, failure))?
            }
            (None, method) => match context.single.filter(|_| context.is_transparent() && intake::is_extension(method))
            {
                Some(server) => Route { server, target: Target::Unlisted, asked: None },
                None => return Err((None, Failure::new(Code::UnknownMethod, format!("Method not found: {method}")))),
            },
        };
        self.open_related_task(route.server, call);
        Ok(route)
    }

    /// Whether policy now denies what a call in flight was permitted.
    pub async fn denies(&self, context: &Context, from: &Requester, subject: &Subject) -> bool {
        let Subject { kind, name, arguments } = subject;
        let mut params = Object::default().with(kind.id_key(), name.clone());
        if let Some(arguments) = arguments.as_ref().filter(|_| *kind == Kind::Tool) {
            params.set("arguments", arguments.clone());
            context.unwrap_call("tools/call", &mut params);
        }
        match respell(self.view(context, from), context, *kind, &mut params).await {
            Ok(Route { server, target: Target::Resource(uri), .. }) => {
                context.access.permit(server, Use::Resource(&uri)).is_err()
            }
            Ok(_) => false,
            Err((_, failure)) => failure.code == Code::Denied,
        }
    }
}

/// Routes the name or URI in `holder`, and replaces it with the server's own.
async fn respell(view: View<'_>, context: &Context, kind: Kind, holder: &mut Object) -> Result<Route, Miss> {
    let key = if matches!(kind, Kind::Tool | Kind::Prompt) { "name" } else { "uri" };
    let asked = holder.get(key).cloned();
    let name = asked.as_ref().and_then(Raw::as_str);
    let name = name.ok_or_else(|| (None, Failure::new(Code::InvalidParams, format!("`{key}` must be a string"))))?;
    let (server, target) = if key == "name" {
        match (view.find(kind, &name).await, context.single) {
            (Ok(found), _) => (found.server, Target::Listed(kind, found)),
            (Err((_, failure)), Some(server)) if failure.code == Code::NotFound && context.is_transparent() => {
                (server, Target::Unlisted)
            }
            (Err(miss), _) => return Err(miss),
        }
    } else {
        let resources = Box::pin(view.resources_for([&*name])).await;
        let (server, own) = resources.route(&name).map_err(|failure| (None, failure))?;
        (server, if kind == Kind::Resource { Target::Resource(own) } else { Target::Template(own) })
    };
    // Written anew even if it is the same, so that the server reads exactly what was checked.
    holder.set(key, target.own_name().unwrap_or(&name));
    drop(name);
    Ok(Route { server, target, asked })
}

impl Target {
    pub fn own_name(&self) -> Option<&str> {
        match self {
            Self::Listed(_, found) => Some(&found.entry().own),
            Self::Resource(uri) | Self::Template(uri) => Some(uri),
            Self::Task | Self::Unlisted => None,
        }
    }
}

impl Route {
    pub fn tool(&self) -> Option<&Entry> {
        match &self.target {
            Target::Listed(Kind::Tool, found) => Some(found.entry()),
            _ => None,
        }
    }

    pub fn permit(&self, context: &Context, call: &Call) -> Result<Permit, Failure> {
        let arguments = call.params.get("arguments").map(|arguments| &arguments.bytes()[..]);
        let asked = self.asked.as_ref().and_then(Raw::as_str).unwrap_or_default();
        let (kind, used) = match &self.target {
            Target::Listed(Kind::Tool, found) => {
                (Kind::Tool, Use::Tool { name: &found.entry().own, read_only_hint: found.entry().read_only, arguments })
            }
            Target::Listed(kind, found) => (*kind, Use::Prompt(&found.entry().own)),
            Target::Resource(uri) => (Kind::Resource, Use::Resource(uri)),
            Target::Template(template) => (Kind::Template, Use::Template(template)),
            Target::Task => {
                return context
                    .access
                    .permit(self.server, Use::Server)
                    .map_err(|_| super::tasks::unknown(Code::Denied));
            }
            // Only a grant of everything gets here; the name is given so that limits on it count.
            Target::Unlisted if call.method == "tools/call" => {
                (Kind::Tool, Use::Tool { name: &asked, read_only_hint: false, arguments })
            }
            Target::Unlisted => (Kind::Tool, Use::Unlisted),
        };
        context.access.permit(self.server, used).map_err(|failure| match failure.code {
            Code::Denied => View::unknown(kind, &asked, true),
            _ => failure,
        })
    }

    /// Checks a modern host's `Mcp-Param-*` headers against the arguments, and builds them anew for the server.
    pub fn mirror_headers(&self, context: &Context, call: &mut Call) -> Result<(), Failure> {
        let (arguments, modern) =
            (call.params.get("arguments"), call.from.host.revision.is_modern() && !context.unwrapped);
        let mirrored = self.tool().map(|tool| &tool.mirrored);
        if let Some(mirrored) = mirrored.filter(|mirrored| !mirrored.is_empty()) {
            call.headers = runtime::in_bulk(call.params.size(), || {
                if modern {
                    mirrored.check(arguments, &context.headers)?;
                }
                mirrored.build(arguments)
            })?;
        }
        // A header that we cannot check could say what the arguments do not, so it passes only where nothing is restricted.
        if modern
            && !context.headers.is_empty()
            && context.access.grant(self.server).is_some_and(|grant| grant.is_all())
        {
            let is_unknown = |name: &http::HeaderName| {
                name.as_str().starts_with(headers::PARAM_PREFIX)
                    && !mirrored.is_some_and(|mirrored| mirrored.covers(name))
            };
            let unknown = context.headers.iter().filter(|(name, _)| is_unknown(name));
            call.headers.extend(unknown.map(|(name, value)| (name.clone(), value.clone())));
        }
        Ok(())
    }
}
