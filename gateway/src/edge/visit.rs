//! One request to an MCP endpoint, before and after it is authenticated.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::header::{ACCEPT, AUTHORIZATION};
use http::request::Parts;
use http::{HeaderValue, Response};
use tokio::sync::watch;

use super::answer::{Accept, Answer};
use super::{Edge, Snapshot};
use crate::auth::{Authenticated, Rejection};
use crate::dispatch::{Context, Dispatcher};
use crate::identity::{self, Caller, Digest};
use crate::telemetry::Record;
use crate::upstream::{Host, Requester};
use crate::wire::{Code, Failure, Raw, Reply, Revision, headers};

pub struct Arrival {
    pub edge: Arc<Edge>,
    pub snapshot: Arc<Snapshot>,
    pub address: IpAddr,
}

#[derive(Clone)]
pub struct Visit {
    pub edge: Arc<Edge>,
    pub snapshot: Arc<Snapshot>,
    pub context: Context,
    pub accept: Accept,
    credential: Option<HeaderValue>,
    authenticated: Arc<Authenticated>,
}

impl Arrival {
    pub async fn admit(self, path: &str, head: &Parts) -> Result<Visit, Response<Body>> {
        let headers = &head.headers;
        let credential = headers.get(AUTHORIZATION);
        // Hosts compare the challenge with the URL as they typed it, final slash included.
        let authenticated = match self.snapshot.auth.authenticate(credential, head.uri.path()).await {
            Ok(authenticated) => authenticated,
            Err(Rejection { failure, challenge, reason }) => {
                self.record(Record { reason: Some(&reason), ..refusal(path, &failure) });
                return Err(Answer::refusal(Raw::NULL, &failure).with_challenge(challenge).into_response(Accept::JSON));
            }
        };
        let mut context =
            self.snapshot.dispatcher.context(&authenticated.access, path, Some(self.address)).map_err(|failure| {
                self.record(Record { caller: Some(&authenticated.access.caller), ..refusal(path, &failure) });
                Answer::refusal(Raw::NULL, &failure).into_response(Accept::JSON)
            })?;
        for (name, value) in headers {
            if headers::may_pass(name.as_str()) {
                context.headers.append(name, value.clone());
            }
        }
        let Self { edge, snapshot, .. } = self;
        let accept = Accept::read(headers.get_all(ACCEPT));
        Ok(Visit { edge, snapshot, context, accept, credential: credential.cloned(), authenticated })
    }

    pub fn turn_away(&self, path: &str, failure: &Failure) -> Response<Body> {
        self.record(refusal(path, failure));
        Answer::refusal(Raw::NULL, failure).into_response(Accept::JSON)
    }

    fn record(&self, record: Record) {
        self.snapshot.dispatcher.telemetry.record(&Record { address: Some(self.address), ..record });
    }
}

fn refusal<'a>(endpoint: &'a str, failure: &'a Failure) -> Record<'a> {
    let (outcome, rpc_code) = (failure.code.name(), Some(failure.code.rpc_code()));
    Record { endpoint, outcome, rpc_code, reason: Some(&failure.message), audit: true, ..Record::default() }
}

impl Visit {
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.snapshot.dispatcher
    }

    pub fn caller(&self) -> &Arc<Caller> {
        &self.context.access.caller
    }

    pub fn requester(&self, host: Arc<Host>, session: Option<Digest>) -> Requester {
        Requester { caller: Some(self.caller().clone()), host, session }
    }

    /// Records a request that the edge refuses itself, and words the answer.
    pub fn refuse(&self, id: Raw, method: &str, revision: Revision, failure: &Failure) -> Answer {
        self.record(Record { method, revision: revision.name(), ..refusal(&self.context.path, failure) });
        self.answer(id, method, revision, Err(failure.clone()))
    }

    pub fn answer(&self, id: Raw, method: &str, revision: Revision, outcome: Result<Reply, Failure>) -> Answer {
        let lacks_scope = outcome.as_ref().err().filter(|failure| failure.code == Code::InsufficientScope);
        let challenge = lacks_scope.and_then(|failure| self.snapshot.auth.challenge(failure, &self.context.path));
        Answer::of(id, method, revision, outcome, &self.snapshot.config.limits).with_challenge(challenge)
    }

    /// [`Self::refuse`] for a request whose message is unknown.
    pub fn turn_away(&self, failure: &Failure) -> Response<Body> {
        self.record(refusal(&self.context.path, failure));
        Answer::refusal(Raw::NULL, failure).into_response(Accept::JSON)
    }

    /// Counts a request that the edge answers itself.
    pub fn served(&self, method: &str, host: &Host) {
        let (endpoint, revision) = (&self.context.path, host.revision.name());
        self.record(Record { endpoint, method, revision, outcome: "ok", ..Record::default() });
    }

    /// Counts and audits a subscription to a resource.
    pub fn subscription(&self, method: &str, host: &Host, uri: &str, refused: Option<&Failure>) {
        let endpoint = &self.context.path;
        let accepted = || Record { endpoint, outcome: "ok", audit: true, ..Record::default() };
        let record = refused.map_or_else(accepted, |failure| refusal(endpoint, failure));
        let revision = host.revision.name();
        self.record(Record { method, revision, host: host.name.as_deref(), name: Some(uri), ..record });
    }

    fn record(&self, record: Record) {
        self.dispatcher().telemetry.record(&Record {
            caller: Some(self.caller()),
            address: self.context.address,
            ..record
        });
    }

    /// How long its token is still good for.
    pub fn lifetime(&self) -> Option<Duration> {
        self.authenticated.expires.map(|expires| Duration::from_secs(expires.saturating_sub(identity::unix_now())))
    }

    /// The same visit under the current snapshot.
    pub async fn renewed(&self) -> Result<Self, Failure> {
        let snapshot = self.edge.snapshot();
        let Context { path, address, .. } = &self.context;
        let authenticated =
            snapshot.auth.authenticate(self.credential.as_ref(), path).await.map_err(|rejection| rejection.failure)?;
        let context = snapshot.dispatcher.context(&authenticated.access, path, *address)?;
        if context.access.caller.user_id != self.caller().user_id {
            return Err(Failure::new(Code::Forbidden, "the caller now belongs to another tenant"));
        }
        Ok(Self { snapshot, context, authenticated, ..self.clone() })
    }

    pub fn doubts(&self) -> Doubts {
        let mut reloads = self.edge.generation.subscribe();
        if !Arc::ptr_eq(&self.snapshot, &self.edge.snapshot()) {
            reloads.mark_changed();
        }
        // One may have come since the visit was authenticated.
        let mut revocations = self.snapshot.auth.revocations();
        if self.snapshot.auth.is_revoked(&self.authenticated) {
            revocations.mark_changed();
        }
        Doubts { reloads, revocations }
    }
}

/// The events after which a visit must be [`Visit::renewed`].
pub struct Doubts {
    reloads: watch::Receiver<u64>,
    revocations: watch::Receiver<u64>,
}

impl Doubts {
    pub async fn arise(&mut self) {
        tokio::select! {
            Ok(()) = self.reloads.changed() => {}
            Ok(()) = self.revocations.changed() => {}
            else => std::future::pending().await,
        }
    }
}
