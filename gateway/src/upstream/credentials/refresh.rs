//! Keeps a user's grant alive, with one refresh for all who wait, on every replica.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use tokio::time::sleep;

use super::client::ClientKind;
use super::endpoint::TokenError;
use super::known::{Known, Slot};
use super::reach;
use super::record::{Owner, Record};
use super::setback::PATIENCE_MS;
use crate::identity::{Caller, unix_ms};
use crate::upstream::Server;
use crate::wire::{Code, Failure};

/// Longer than a refresh can take, since using a rotated token twice makes a provider end the grant.
const LEASE_MS: u64 = 2 * reach::TIMEOUT.as_millis() as u64;
const POLL: Duration = Duration::from_millis(100);
/// How often, a second apart, a refreshed token is offered to a store that is away.
const WRITE_ATTEMPTS: usize = 3600;
/// The second is GitHub's word for the first.
const DEAD_GRANT: &[&str] = &["invalid_grant", "bad_refresh_token"];
const DEAD_CLIENT: &[&str] = &["invalid_client", "unauthorized_client"];

impl Server {
    /// The header's value, which is `rejected` again only if a refresh would not help.
    pub(super) async fn stored(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        rejected: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Failure> {
        let known = self.known(caller).await?;
        let (Some(record), Some(header)) = (&known.record, &known.header) else { return Err(self.invitation(caller)) };
        let is_rejected = rejected == Some(header);
        if !is_rejected && unix_ms() < record.life.renew_at {
            return Ok(header.clone());
        }
        let is_usable = || !is_rejected && unix_ms() < record.life.ends_at;
        if is_usable() && self.slot(Owner::of(caller)).turn.try_lock().is_err() {
            return Ok(header.clone());
        }
        // In a task, because a caller who leaves halfway would lose a rotated token.
        let renewal = tokio::spawn(self.clone().renew(caller.clone(), record.clone(), is_rejected));
        match renewal.await.unwrap_or_else(|_| Err(self.failure(Code::Internal, "lost the renewal of its token"))) {
            Ok(known) => {
                let ended = || self.invite(caller, "no longer accepts your account: its access expired or was revoked");
                known.header.clone().ok_or_else(ended)
            }
            Err(_) if is_usable() => Ok(header.clone()),
            Err(failure) => Err(failure),
        }
    }

    async fn renew(
        self: Arc<Self>,
        caller: Arc<Caller>,
        stale: Record,
        is_rejected: bool,
    ) -> Result<Arc<Known>, Failure> {
        let slot = self.slot(Owner::of(&caller));
        let mut turn = slot.turn.lock().await;
        let is_settled = |known: &Arc<Known>| known.record.as_ref().is_none_or(|record| !record.is_same_token(&stale));
        if let Some(known) = slot.known.load_full().filter(is_settled) {
            return Ok(known);
        }
        let known = turn.attempt(self.renew_in_turn(Owner::of(&caller), &slot, &stale, is_rejected)).await?;
        if known.record.is_none() {
            self.publish_change(&caller).await;
        }
        Ok(known)
    }

    async fn renew_in_turn(
        self: &Arc<Self>,
        owner: Owner,
        slot: &Slot,
        stale: &Record,
        is_rejected: bool,
    ) -> Result<Arc<Known>, Failure> {
        loop {
            let mut step = Step::Done;
            let edit = |record: &mut Option<Record>| {
                step = Step::take(record, stale, is_rejected);
                matches!(step, Step::Refresh | Step::Ended)
            };
            let record = self.edit_record(owner, edit).await?;
            match (step, record) {
                (Step::Wait, _) => sleep(POLL).await,
                (Step::Refresh, Some(leased)) => {
                    let record = self.refresh_leased(owner, leased, is_rejected).await?;
                    return Ok(self.learn(owner, slot, record));
                }
                (_, record) => return Ok(self.learn(owner, slot, record)),
            }
        }
    }

    async fn refresh_leased(
        self: &Arc<Self>,
        owner: Owner,
        mut record: Record,
        is_rejected: bool,
    ) -> Result<Option<Record>, Failure> {
        let Some(grant) = &record.grant else { return Ok(Some(record)) };
        let token = grant.refresh_token.as_deref().unwrap_or_default();
        let error = match self.credentials().refresh(&grant.endpoint, token).await {
            Ok(issued) => {
                record.take_tokens(issued, if is_rejected { unix_ms() + PATIENCE_MS } else { 0 });
                return Ok(self.write_refreshed(owner, record).await);
            }
            Err(error) => error,
        };
        // A mistake in the file's secret must not cost every user their grant.
        let lost_client = error.is(DEAD_CLIENT) && !matches!(grant.endpoint.client.kind, ClientKind::Preset);
        if lost_client {
            self.forget_client(&grant.endpoint.client).await;
        }
        let has_ended = lost_client || error.is(DEAD_GRANT);
        let settle = |stored: &mut Option<Record>| {
            let Some(ours) = stored.as_mut().filter(|stored| stored.is_same_token(&record)) else { return false };
            ours.grant.iter_mut().for_each(|grant| grant.leased_until = 0);
            stored.take_if(|_| has_ended);
            true
        };
        let stored = self.edit_record(owner, settle).await?;
        if has_ended { Ok(stored) } else { Err(self.refresh_failure(&error)) }
    }

    /// The old refresh token may be spent, so the new one is used at once, and written when the store is back.
    async fn write_refreshed(self: &Arc<Self>, owner: Owner, record: Record) -> Option<Record> {
        let new = record.clone();
        let replace = move |stored: &mut Option<Record>| {
            let older = stored.as_mut().filter(|stored| stored.id == new.id && stored.serial < new.serial);
            older.map(|older| *older = new.clone()).is_some()
        };
        if let Ok(stored) = self.edit_record(owner, &replace).await {
            return stored;
        }
        let server = self.clone();
        tokio::spawn(async move {
            for _ in 0..WRITE_ATTEMPTS {
                sleep(Duration::from_secs(1)).await;
                if server.edit_record(owner, &replace).await.is_ok() {
                    return;
                }
            }
        });
        Some(record)
    }

    fn refresh_failure(&self, error: &TokenError) -> Failure {
        self.failure(Code::ServerDown, format!("needs a new token for your account, but {error}"))
    }
}

#[derive(Clone, Copy)]
enum Step {
    /// The record is as good as it will get.
    Done,
    /// Another replica holds the lease.
    Wait,
    /// We have taken the lease.
    Refresh,
    /// It has expired, and there is no refresh token.
    Ended,
}

impl Step {
    fn take(stored: &mut Option<Record>, stale: &Record, is_rejected: bool) -> Self {
        let Some(record) = stored else { return Self::Done };
        if record.id == stale.id && record.serial < stale.serial {
            // Our last refresh is yet to be written, and the stored token is spent.
            *record = stale.clone();
        }
        let now = unix_ms();
        let is_rejected = is_rejected && record.is_same_token(stale);
        let Some(grant) = &mut record.grant else { return Self::Done };
        if now < record.life.renew_at && !(is_rejected && grant.trusted_until <= now) {
            Self::Done
        } else if grant.refresh_token.is_none() {
            stored.take_if(|record| record.life.ends_at <= now).map_or(Self::Done, |_| Self::Ended)
        } else if now < grant.leased_until {
            Self::Wait
        } else {
            grant.leased_until = now + LEASE_MS;
            Self::Refresh
        }
    }
}
