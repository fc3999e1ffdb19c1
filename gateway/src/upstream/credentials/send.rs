//! Sends a request with its credential, and answers a server's 401 or 403.

use std::sync::Arc;

use http::{HeaderValue, Request, Response, StatusCode};

use super::challenge::{self, Challenge};
use super::record::{Owner, Record};
use crate::identity::{Caller, unix_now};
use crate::net;
use crate::upstream::Server;
use crate::upstream::transport::Origin;
use crate::wire::{Code, Failure, Payload};

/// How often in a row a user is sent back for more scopes, and for how many seconds a connection counts as in a row.
const MAX_STEP_UPS: u8 = 3;
const STEP_UP_MEMORY: u64 = 3600;
/// The same refusal is written to the store at most once in this many seconds.
const OUTGROWN_RESOLUTION: u64 = 60;

impl Server {
    /// A 401 turns a request away at the door, so it is safe to send once more with a new token.
    pub(in crate::upstream) async fn send_signed(
        self: &Arc<Self>,
        origin: &Origin,
        caller: Option<&Arc<Caller>>,
        request: Request<Payload>,
    ) -> Result<Response<net::Body>, Failure> {
        let signed = |mut request: Request<Payload>, credential: &HeaderValue| {
            request.headers_mut().insert(&self.credentials().header, credential.clone());
            origin.send(self, request)
        };
        let mut credential = self.credential(caller, None).await?;
        let mut response = signed(request.clone(), &credential).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let renewed = Box::pin(self.credential(caller, Some(&credential))).await?;
            if renewed != credential {
                credential = renewed;
                response = Box::pin(signed(request, &credential)).await?;
            }
        }
        let demanded = match response.status() {
            StatusCode::UNAUTHORIZED => None,
            StatusCode::FORBIDDEN => match Challenge::of(response.headers()) {
                Challenge { lacks_scope: true, scopes, .. } => Some(scopes),
                _ => return Ok(response),
            },
            _ => return Ok(response),
        };
        // The body is dropped unread, since it may quote the credential.
        drop(response);
        let (code, cause) = match (caller.filter(|caller| self.is_kept_for(caller)), demanded) {
            (Some(caller), demanded) => return Err(Box::pin(self.turned_down(caller, &credential, demanded)).await?),
            (None, Some(scopes)) => (Code::Refused, format!("needs scopes that its `auth` does not get: {scopes:?}")),
            // One caller's credential says nothing of the server's health.
            (None, None) if self.credentials().auth.is_per_user() => {
                (Code::Refused, "rejects the credential that its `auth` gives you (HTTP 401)".into())
            }
            (None, None) => (Code::ServerDown, "rejects the gateway's token (HTTP 401)".into()),
        };
        Err(self.failure(code, cause))
    }

    pub(super) fn header_for(&self, credential: &str) -> Result<HeaderValue, Failure> {
        let unfit = || self.failure(Code::Internal, "has a credential that cannot go in a header");
        self.credentials().auth.header_value(credential).ok_or_else(unfit)
    }

    async fn credential(
        self: &Arc<Self>,
        caller: Option<&Arc<Caller>>,
        rejected: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Failure> {
        let auth = &self.credentials().auth;
        match (caller, caller.and_then(|caller| auth.given_to(&caller.identity))) {
            (_, Some(given)) => self.header_for(given.expose()),
            (Some(caller), None) if auth.is_stored() => self.stored(caller, rejected).await,
            (None, None) if auth.is_per_user() => Err(self.failure(Code::Refused, "needs a user's credential")),
            _ => self.minted(caller.map(|caller| &**caller), rejected).await,
        }
    }

    /// Notes what the user's next connection must mend. The credential stays, since the fault may be the server's.
    async fn turned_down(
        self: &Arc<Self>,
        caller: &Caller,
        sent: &HeaderValue,
        demanded: Option<Vec<String>>,
    ) -> Result<Failure, Failure> {
        let mut can_mend = true;
        let note = |record: &mut Option<Record>| {
            let is_sent = |record: &&mut Record| self.header_for(&record.secret).is_ok_and(|header| header == sent);
            let Some(record) = record.as_mut().filter(is_sent) else { return false };
            let mut is_news = record.outgrown.is_none_or(|at| at + OUTGROWN_RESOLUTION < unix_now());
            if let (Some(demanded), Some(grant)) = (&demanded, &mut record.grant) {
                let step_ups = if record.since + STEP_UP_MEMORY < unix_now() { 0 } else { grant.step_ups };
                can_mend = step_ups < MAX_STEP_UPS && demanded.iter().any(|scope| !grant.requested.contains(scope));
                if !can_mend {
                    return false;
                }
                let wanted = challenge::scopes(grant.wanted.iter().chain(demanded));
                is_news |= wanted != grant.wanted;
                (grant.wanted, grant.step_ups) = (wanted, step_ups);
            }
            record.outgrown = Some(unix_now());
            is_news
        };
        self.change(Owner::of(caller), note).await?;
        Ok(match demanded {
            None => self.invite(caller, "no longer accepts your account"),
            Some(scopes) if can_mend => self.invite(caller, &format!("needs more access to your account: {scopes:?}")),
            Some(scopes) => {
                let cause = format!("needs scopes that connecting again would not get you: {scopes:?}");
                self.failure(Code::Refused, cause)
            }
        })
    }
}
