//! What one of our processes asks of another: the first line on a channel. A JSON-RPC message may follow it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use quick_cache::sync::Cache;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::cluster::Member;
use crate::identity::{Caller, Digest};
use crate::link::{Broken, Link, Reader};
use crate::runtime;
use crate::upstream::{Call, Change, Host, Profile, Requester, Scope, Upstream};
use crate::wire::{Allowance, LogLevel, Message, Object, Payload, Raw, Request, Revision, headers};

/// How long the other end gets for anything but a call or a question.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// Room for what a link wraps around a message of the largest size.
const WRAPPING: usize = 64 << 10;

/// Ends a call that failed, with the [`crate::wire::Failure`] as its `failure`.
pub const FAILED: &str = "portico/failed";
/// Ends a call that was not taken, because its instance is not here.
pub const MOVED: &str = "portico/moved";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// The request follows; notifications, questions and the reply come back.
    Call(Box<Envelope>),
    /// The host's response to a question follows.
    Answer {
        user: Digest,
    },
    /// A message for one of the user's GET streams follows; whether one took it comes back, then any answer.
    Tell(Addressee),
    Change {
        server: String,
        change: Change,
    },
    /// Whether the instance of this owner, or with none the server's tunnel, is here.
    Holds {
        server: String,
        owner: Option<Digest>,
    },
    /// Which replica has this address now.
    Identify,
    Hello(Member),
    Goodbye {
        replica: Digest,
    },
    /// Something that a legacy host said, for the edge.
    Signal(serde_json::Value),
    Overview,
    /// Which run of a connector is behind this server's tunnel, if it still answers.
    Probe {
        server: String,
    },
    /// Asks a connector to dial again, before we close.
    Redial,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Addressee {
    pub server: String,
    pub scope: Scope,
    pub user: Digest,
    pub session: Option<Digest>,
}

/// All of a [`Call`] that is not in its JSON-RPC request.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub server: String,
    /// It belongs to a call that is parked here, whoever holds the lease now.
    pub resumes: bool,
    /// As text, because a user sends the same one with every call and it is read only once.
    caller: Option<Box<RawValue>>,
    pub tenant: Digest,
    /// The caller's own, for a server that exchanges it. A caller that is sent down a tunnel has none.
    token: Option<String>,
    session: Option<Digest>,
    revision: Revision,
    profile: Profile,
    capabilities: String,
    client: Option<String>,
    log_level: Option<LogLevel>,
    headers: Vec<(String, String)>,
}

impl Envelope {
    pub fn wrap(server: &str, resumes: bool, call: &Call) -> (Op, Message) {
        let Requester { caller, host, session, .. } = &call.from;
        let envelope = Self {
            server: server.to_owned(),
            resumes,
            caller: caller.as_ref().and_then(|caller| serde_json::value::to_raw_value(caller).ok()),
            tenant: call.from.tenant(),
            token: caller.as_ref().and_then(|caller| Some(caller.token.get()?.expose_secret().to_owned())),
            session: *session,
            revision: host.revision,
            profile: host.profile.clone(),
            capabilities: host.capabilities.to_string(),
            client: host.client.as_ref().map(Raw::to_string),
            log_level: call.log_level,
            headers: call
                .headers
                .iter()
                .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())))
                .collect(),
        };
        let params = if call.meta.is_empty() {
            call.params.clone()
        } else {
            call.params.clone().with("_meta", call.meta.clone())
        };
        let request = Request { id: Raw::literal("0"), method: call.method.clone(), params, extra: call.extra.clone() };
        (Op::Call(Box::new(envelope)), Message::Request(request))
    }

    pub fn unwrap(self, Request { method, mut params, extra, .. }: Request) -> Option<Call> {
        let json = |text: String| Raw::parse(text.into(), usize::MAX).ok();
        let (capabilities, client) = (json(self.capabilities)?, self.client.and_then(json));
        let host = Host { revision: self.revision, capabilities, client, name: None, profile: self.profile };
        let header =
            |(name, value): (String, String)| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        // A connector sends its local server no other header of the gateway's choosing.
        let headers = self.headers.into_iter().filter(|(name, _)| headers::may_pass(name)).filter_map(header).collect();
        let meta = params.remove("_meta").and_then(|meta| meta.object()).unwrap_or_else(Object::default);
        let caller = match &self.caller {
            Some(text) => Some(read_caller(text.get(), self.token)?),
            None => None,
        };
        let from = Requester { caller, host: Arc::new(host), session: self.session };
        Some(Call { from, method, params, meta, extra, log_level: self.log_level, headers })
    }
}

/// One that has a token is never shared, so a token stays with the call that brought it.
fn read_caller(text: &str, token: Option<String>) -> Option<Arc<Caller>> {
    const KEPT: usize = 4096;
    const LONGEST_KEPT: usize = 4096;
    static CALLERS: LazyLock<Cache<String, Arc<Caller>>> = LazyLock::new(|| Cache::new(KEPT));
    let read = || serde_json::from_str::<Arc<Caller>>(text);
    match token {
        Some(token) => read().ok().inspect(|caller| caller.token.set(token.into()).unwrap_or_default()),
        None if text.len() > LONGEST_KEPT => read().ok(),
        None => CALLERS.get_or_insert_with(text, read).ok(),
    }
}

impl Upstream {
    pub(super) fn link_allowance(&self, account: Digest) -> Allowance {
        let allowance = self.allowance(account);
        Allowance { message_size: allowance.message_size.saturating_add(WRAPPING), ..allowance }
    }

    pub(super) async fn open(
        &self,
        link: &Link,
        op: &Op,
        message: Option<&Message>,
        account: Digest,
    ) -> Result<Reader, Broken> {
        let mut lines = Payload::with_capacity(2048);
        lines.copy_json(op);
        lines.copy(b"\n");
        if let Some(message) = message {
            message.write(&mut lines);
            lines.copy(b"\n");
        }
        link.open(lines, self.link_allowance(account)).await
    }

    /// An operation with one short answer; `None` if none came in time.
    pub(super) async fn ask<T: DeserializeOwned>(&self, link: &Link, op: &Op, message: Option<&Message>) -> Option<T> {
        let answer = async { self.open(link, op, message, Digest::default()).await?.line().await };
        serde_json::from_slice(&tokio::time::timeout(PATIENCE, answer).await.ok()?.ok()?).ok()
    }

    pub(super) async fn read_message(&self, reader: &mut Reader) -> Result<Message, Broken> {
        // Lists lie a few levels deeper here than in the server's own reply.
        let nesting = self.limit(|limits| limits.nesting).saturating_add(4);
        let line = reader.line().await?;
        runtime::in_bulk(line.len(), || Message::parse(line, nesting)).map_err(Broken::Refused)
    }
}
