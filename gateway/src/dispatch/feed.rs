//! A host's subscriptions to resources and tasks, held open on the servers that they belong to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

use super::{Context, Dispatcher, tasks};
use crate::catalog::View;
use crate::policy::Use;
use crate::upstream::{Call, Outlet, Requester, Server};
use crate::wire::{Code, Failure, Kind, Message, Object, Raw};

const TASKS: &str = "taskIds";
const REOPEN_AFTER: Duration = Duration::from_secs(1);
const MAX_INTERESTS: usize = 256;
const MAX_URI: usize = 2048;

/// URIs and task ids, in the host's spelling or in a server's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interests {
    pub uris: Vec<String>,
    pub tasks: Vec<String>,
}

impl Interests {
    pub fn read(filter: &Object) -> Result<Self, Failure> {
        let list = |key| match filter.get(key).filter(|list| !list.is_null()) {
            Some(list) => {
                list.to().ok_or_else(|| Failure::new(Code::InvalidParams, format!("`{key}` must be a list of strings")))
            }
            None => Ok(Vec::new()),
        };
        Ok(Self { uris: list(Call::SUBSCRIBED_URIS)?, tasks: list(TASKS)? })
    }

    pub fn write(&self, filter: &mut Object) {
        for (key, list) in
            [(Call::SUBSCRIBED_URIS, &self.uris), (TASKS, &self.tasks)].into_iter().filter(|(_, list)| !list.is_empty())
        {
            filter.set(key, Raw::of(list));
        }
    }
}

pub struct Feed {
    outlet: Outlet,
    running: Vec<Running>,
}

/// One server's share: each interest as the host spells it and, at the same position, as the server does.
#[derive(Clone, Default, PartialEq)]
struct Share {
    shown: Interests,
    own: Interests,
}

struct Running {
    server: Arc<Server>,
    share: Share,
    acknowledged: Arc<SetOnce<Result<Interests, Failure>>>,
    _task: AbortOnDropHandle<()>,
}

/// What came of following a set of interests.
#[derive(Default)]
pub struct Followed {
    pub accepted: Interests,
    /// Each URI that was not accepted, and why.
    pub refused: Vec<(String, Failure)>,
}

impl Feed {
    pub fn new(outlet: Outlet) -> Self {
        Self { outlet, running: Vec::new() }
    }

    /// Makes `wanted` the whole of the feed. New subscriptions open before old ones close, so no update is missed.
    pub async fn follow(
        &mut self,
        dispatcher: &Dispatcher,
        context: &Context,
        from: &Requester,
        wanted: &Interests,
    ) -> Result<Followed, Failure> {
        let mut followed = Followed::default();
        let mut running = Vec::new();
        for (index, share) in dispatcher.shares(context, from, wanted, &mut followed.refused).await? {
            let server = dispatcher.catalog.server(index);
            let is_same = |old: &Running| {
                Arc::ptr_eq(&old.server, server)
                    && old.share == share
                    && !matches!(old.acknowledged.get(), Some(Err(_)))
            };
            running.push(match self.running.iter().position(is_same) {
                Some(at) => self.running.swap_remove(at),
                None => self.start(dispatcher, context, from, index, share),
            });
        }
        let outcomes = join_all(
            running.iter().map(|one| tokio::time::timeout(one.server.config.start_timeout, one.acknowledged.wait())),
        )
        .await;
        for (Running { share, server, .. }, outcome) in running.iter().zip(outcomes) {
            let late = |_| server.failure(Code::ServerTimeout, "did not acknowledge the subscription");
            followed.note(share, outcome.map_err(late).and_then(Clone::clone));
        }
        self.running = running;
        Ok(followed)
    }

    fn start(
        &self,
        dispatcher: &Dispatcher,
        context: &Context,
        from: &Requester,
        index: usize,
        share: Share,
    ) -> Running {
        let server = dispatcher.catalog.server(index).clone();
        let acknowledged = Arc::<SetOnce<Result<Interests, Failure>>>::default();
        let (ack, spelling, access, seal) =
            (acknowledged.clone(), share.clone(), context.access.clone(), dispatcher.task_seal(index, from));
        let outlet = self.outlet.rewriting(move |message| {
            let Message::Notification(notification) = message else { return false };
            let params = &mut notification.params;
            match notification.method.as_str() {
                Call::ACKNOWLEDGED => {
                    ack.set(Interests::read(&params.object("notifications").unwrap_or_default())).ok();
                    false
                }
                "notifications/resources/updated" => {
                    let uri = params.str("uri").filter(|uri| access.permit(index, Use::Resource(uri)).is_ok());
                    uri.and_then(|uri| spelling.shown_uri(&uri))
                        .map(|shown| params.set("uri", shown.as_str()))
                        .is_some()
                }
                "notifications/tasks"
                    if params.str("taskId").is_some_and(|id| spelling.own.tasks.iter().any(|own| *own == id)) =>
                {
                    seal.seal_id(params);
                    true
                }
                _ => false,
            }
        });
        let mut filter = Object::default();
        share.own.write(&mut filter);
        let call = Call::new(from.clone(), Call::LISTEN, Object::default().with("notifications", filter));
        let (ack, access, target) = (acknowledged.clone(), context.access.clone(), server.clone());
        let keep_open = async move {
            while let Ok(permit) = access.permit(index, Use::Server) {
                let ended = target.call(&permit, call.clone(), &outlet).await;
                ack.set(ended.map(|_| Interests::default())).ok();
                if target.retirement().run_until_cancelled(tokio::time::sleep(REOPEN_AFTER)).await.is_none() {
                    return;
                }
            }
        };
        Running { server, share, acknowledged, _task: AbortOnDropHandle::new(tokio::spawn(keep_open)) }
    }
}

impl Followed {
    /// Takes a server's verdict on its share.
    fn note(&mut self, Share { shown, own }: &Share, acknowledged: Result<Interests, Failure>) {
        let unwilling =
            || Failure::new(Code::InvalidParams, "the server does not take a subscription to this resource");
        for (shown, own) in shown.uris.iter().cloned().zip(&own.uris) {
            match &acknowledged {
                Ok(acknowledged) if acknowledged.uris.contains(own) => self.accepted.uris.push(shown),
                other => self.refused.push((shown, other.as_ref().err().cloned().unwrap_or_else(unwilling))),
            }
        }
        let acknowledged = acknowledged.unwrap_or_default().tasks;
        let tasks = shown.tasks.iter().zip(&own.tasks).filter(|(_, own)| acknowledged.contains(own));
        self.accepted.tasks.extend(tasks.map(|(shown, _)| shown.clone()));
    }
}

impl Share {
    /// An update may name a part of the resource that was subscribed to.
    fn shown_uri(&self, uri: &str) -> Option<String> {
        let mut pairs = self.shown.uris.iter().zip(&self.own.uris);
        pairs.find_map(|(shown, own)| {
            let part = uri
                .strip_prefix(own.as_str())
                .filter(|part| part.is_empty() || own.ends_with('/') || part.starts_with(['/', '#', '?']))?;
            Some([shown, part].concat())
        })
    }
}

impl Dispatcher {
    /// Sorts interests by server, leaving out those that the caller may not follow.
    async fn shares(
        &self,
        context: &Context,
        from: &Requester,
        wanted: &Interests,
        refused: &mut Vec<(String, Failure)>,
    ) -> Result<BTreeMap<usize, Share>, Failure> {
        let mut shares = BTreeMap::<usize, Share>::new();
        if *wanted == Interests::default() {
            return Ok(shares);
        }
        if wanted.uris.len() + wanted.tasks.len() > MAX_INTERESTS || wanted.uris.iter().any(|uri| uri.len() > MAX_URI) {
            let message =
                format!("a stream can follow at most {MAX_INTERESTS} subscriptions, with URIs of {MAX_URI} bytes");
            return Err(Failure::new(Code::InvalidParams, message));
        }
        if !wanted.tasks.is_empty() && !from.host.profile.has_tasks_extension() {
            return Err(tasks::lacks_extension());
        }
        let resources = self.view(context, from).resources_for(&wanted.uris).await;
        for shown in &wanted.uris {
            let permitted = resources.route(shown).and_then(|(server, own)| {
                match context.access.permit(server, Use::Resource(&own)).map(drop) {
                    Ok(()) => Ok((server, own)),
                    Err(_) => Err(View::unknown(Kind::Resource, shown, true)),
                }
            });
            let Ok((server, own)) = permitted.map_err(|failure| refused.push((shown.clone(), failure))) else {
                continue;
            };
            let share = shares.entry(server).or_default();
            share.shown.uris.push(shown.clone());
            share.own.uris.push(own);
        }
        for shown in &wanted.tasks {
            let Some((server, ticket)) =
                self.open_task(from, shown).filter(|(server, _)| context.access.grant(*server).is_some())
            else {
                continue;
            };
            let share = shares.entry(server).or_default();
            share.shown.tasks.push(shown.clone());
            share.own.tasks.push(ticket.id);
        }
        Ok(shares)
    }
}
