//! Which rate limits apply to a use, and the words of a refusal. The store does the counting.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use smallvec::SmallVec;

use super::pattern::{Matcher, is_among};
use crate::config::{Match, Per, Period, RateLimit};
use crate::identity::{Caller, Digest};
use crate::store::{Quota, Quotas, Rate};
use crate::wire::{Code, Failure};

/// One entry of `rate_limits`.
pub struct Limit {
    pub source: RateLimit,
    server: Option<usize>,
    tools: Option<Matcher>,
    /// Names its count. It leaves out the number allowed, so changing that does not forget what is spent.
    key: Digest,
}

/// A limit, bound to one caller's count.
pub struct Meter {
    limit: Arc<Limit>,
    quota: Quota,
    quotas: Quotas,
}

pub type Meters = SmallVec<Arc<Meter>, 4>;

/// A call that has been counted.
#[derive(Default)]
pub struct Charge(Meters);

/// What is left of one limit.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QuotaLeft {
    /// The limit in words, such as `100/day per user on docs`.
    pub limit: String,
    pub remaining: u64,
    /// What remains when nothing is spent.
    pub capacity: u64,
}

impl Limit {
    pub fn new(source: &RateLimit, server: Option<usize>, role: Option<&Match>) -> Self {
        let tools = source.tools.as_ref().map(|tools| &tools.0);
        let scope = serde_json::json!([source.per, source.rate.period.name(), source.server, tools]).to_string();
        let role = role.map(Match::to_string).unwrap_or_default();
        let key = Digest::of(&[scope.as_bytes(), role.as_bytes()]);
        Self { source: source.clone(), server, tools: source.tools.as_ref().map(Matcher::new), key }
    }

    /// Gives limits that differ only in their numbers a count each. They must not be shared yet.
    pub fn separate<'a>(limits: impl Iterator<Item = &'a mut Arc<Self>>) {
        let mut seen = HashMap::<Digest, u64>::new();
        for limit in limits.filter_map(Arc::get_mut) {
            let occurrence = seen.entry(limit.key).or_default();
            *occurrence += 1;
            limit.key = Digest::of(&[limit.key.as_ref(), &occurrence.to_be_bytes()]);
        }
    }

    fn capacity(&self) -> u64 {
        self.source.burst.unwrap_or(self.source.rate.count)
    }

    fn rate(&self) -> Rate {
        let count = self.source.rate.count;
        let even = |seconds| Rate::Even { count, period: Duration::from_secs(seconds), burst: self.capacity() };
        match self.source.rate.period {
            Period::Second => even(1),
            Period::Minute => even(60),
            Period::Hour => even(3600),
            Period::Day => Rate::Daily(count),
            Period::Month => Rate::Monthly(count),
        }
    }
}

impl Meter {
    pub fn new(limit: &Arc<Limit>, caller: &Caller, quotas: &Quotas) -> Self {
        let owner = if limit.source.per == Per::User { caller.user_id } else { caller.tenant_id };
        let key = Digest::of(&[owner.as_ref(), limit.key.as_ref()]);
        Self { limit: limit.clone(), quota: quotas.quota(caller.tenant_id, key, limit.rate()), quotas: quotas.clone() }
    }

    pub fn counts(&self, server: usize, tool: Option<&str>) -> bool {
        self.limit.server.is_none_or(|only| only == server) && is_among(tool, self.limit.tools.as_ref())
    }

    pub async fn left(&self) -> QuotaLeft {
        let remaining = self.quotas.remaining(&self.quota).await;
        QuotaLeft { limit: self.limit.source.to_string(), remaining, capacity: self.limit.capacity() }
    }
}

impl Charge {
    /// Counts one call on all the meters, or on none.
    pub(super) async fn take(meters: &Meters) -> Result<Self, Failure> {
        let Some(first) = meters.first() else { return Ok(Self::default()) };
        let Err(spent) = first.quotas.take(&quotas_of(meters)).await else { return Ok(Self(meters.clone())) };
        let limit = &meters.get(spent.index).unwrap_or(first).limit.source;
        let message = format!("The rate limit of {limit} is reached. Try again in {}.", in_words(spent.wait));
        Err(Failure::new(Code::RateLimited, message).retry_after(spent.wait))
    }

    /// Gives the call back, because it was never sent.
    pub fn refund(self) {
        if let Some(first) = self.0.first() {
            first.quotas.refund(&quotas_of(&self.0));
        }
    }
}

fn quotas_of(meters: &Meters) -> SmallVec<&Quota, 4> {
    meters.iter().map(|meter| &meter.quota).collect()
}

/// Rounded up, so that a caller who waits this long is served.
fn in_words(wait: Duration) -> String {
    let seconds = wait.as_nanos().div_ceil(1_000_000_000).max(1);
    let (length, unit) = match seconds {
        ..=120 => (1, "second"),
        121..=7200 => (60, "minute"),
        7201..=172_800 => (3600, "hour"),
        _ => (86_400, "day"),
    };
    let count = seconds.div_ceil(length);
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_rounded_up() {
        let words = [0, 1001, 120_000, 120_001, 7_200_001, 259_200_001].map(|ms| in_words(Duration::from_millis(ms)));
        assert_eq!(words, ["1 second", "2 seconds", "120 seconds", "3 minutes", "3 hours", "4 days"]);
    }
}
