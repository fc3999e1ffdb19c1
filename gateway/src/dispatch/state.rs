//! The `requestState` that we hand out: sealed, expiring, and good only for the same user and call.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Dispatcher;
use super::route::Route;
use crate::identity::{self, Digest};
use crate::runtime;
use crate::upstream::Call;
use crate::wire::{Code, Failure, Kind, Object, Raw};

/// Which round of a call a request is.
#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    First,
    /// It answers our own request for confirmation.
    Confirming,
    /// It answers the server.
    Later,
    /// Its state was used before, so it may run the tool again and is treated as a new call.
    Replayed,
}

impl Round {
    pub fn is_counted(self) -> bool {
        self == Self::Later
    }
}

#[derive(Serialize, Deserialize)]
struct State {
    nonce: Digest,
    expires: u64,
    confirming: bool,
    /// The server's own state.
    inner: Option<String>,
}

/// What a state is bound to. It is cheap to hold, and hashed only if a state is made or opened.
pub struct Binding {
    user: Digest,
    method: &'static str,
    name: Option<Raw>,
    arguments: Option<Raw>,
}

impl Binding {
    pub fn of(call: &Call) -> Self {
        let kind = Kind::used_by(&call.method);
        let name = match kind {
            Some(kind) => call.params.get(kind.id_key()).cloned(),
            None => call.params.get("name").or(call.params.get("uri")).cloned(),
        };
        Self {
            user: call.from.user(),
            method: kind.map_or("", Kind::use_method),
            name,
            arguments: call.params.get("arguments").cloned(),
        }
    }

    fn digest(&self, server: &str) -> Digest {
        let name = self.name.clone().unwrap_or(Raw::NULL);
        let arguments = self.arguments.as_ref().filter(|all| !all.is_null()).unwrap_or(&Raw::EMPTY_OBJECT).clone();
        Digest::of(&[
            self.user.as_ref(),
            self.method.as_bytes(),
            server.as_bytes(),
            name.bytes(),
            runtime::in_bulk(arguments.bytes().len(), || fingerprint(&arguments, 0)).as_ref(),
        ])
    }
}

/// The same for arguments that differ only in spacing and in the order of keys, as a retry's may.
fn fingerprint(value: &Raw, depth: usize) -> Digest {
    const DEEPEST: usize = 8;
    let Some(object) = value.object().filter(|_| depth < DEEPEST) else { return Digest::of(&[value.bytes()]) };
    let mut members: Vec<_> = object.iter().map(|(key, value)| (key, fingerprint(value, depth + 1))).collect();
    members.sort_by_key(|(key, _)| *key);
    Digest::of(&members.iter().flat_map(|(key, value)| [key.as_bytes(), value.as_ref()]).collect::<Vec<_>>())
}

impl Dispatcher {
    /// Replaces a retry's state with the server's own.
    pub(super) async fn open_round(&self, route: &Route, call: &mut Call) -> Result<Round, Failure> {
        if !call.from.host.revision.is_modern() {
            // We hold a legacy host's side of the rounds, so none of this can come from it.
            call.params.remove("inputResponses");
            call.params.remove("requestState");
            return Ok(Round::First);
        }
        let Some(token) = call.params.remove("requestState").filter(|token| !token.is_null()) else {
            return Ok(Round::First);
        };
        let context = Binding::of(call).digest(&self.config.servers[route.server].name);
        let state = token
            .as_str()
            .and_then(|token| self.store.sealer().open_token::<State>(&[b"state", context.as_ref()], &token));
        let invalid = || Failure::new(Code::InvalidParams, "`requestState` is not valid for this call, or has expired");
        let state = state.filter(|state| state.expires >= identity::unix_now()).ok_or_else(invalid)?;
        if let Some(inner) = &state.inner {
            call.params.set("requestState", inner.as_str());
        }
        let is_new = Box::pin(self.store.once(state.nonce, self.state_lifetime())).await;
        Ok(match (is_new, state.confirming) {
            (false, _) => Round::Replayed,
            (true, true) => Round::Confirming,
            (true, false) => Round::Later,
        })
    }

    /// Gives an `input_required` result a state of ours, which holds the server's if it had one.
    pub(super) fn seal_state(&self, binding: &Binding, server: usize, confirming: bool, result: &mut Object) {
        let state = State {
            nonce: Digest::random(),
            expires: identity::unix_now() + self.state_lifetime().as_secs(),
            confirming,
            inner: result.str("requestState").map(String::from),
        };
        let context = binding.digest(&self.config.servers[server].name);
        result.set("requestState", self.store.sealer().seal_token(&[b"state", context.as_ref()], &state).as_str());
    }

    fn state_lifetime(&self) -> Duration {
        self.config.limits.parked_call + Duration::from_secs(1)
    }
}
