//! The `limits` section.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::size;
use super::{Mistake, Size};

/// Each refusal names the limit that caused it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    /// The largest message, in either direction.
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Size")]
    pub message_size: usize,
    /// The deepest nesting of JSON in a message.
    pub nesting: usize,
    /// The size of a request's headers.
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Size")]
    pub header_size: usize,
    /// Calls in flight for one user.
    pub calls_per_user: usize,
    /// Open streams for one user.
    pub streams_per_user: usize,
    /// Server processes on one replica.
    pub processes: usize,
    /// Sessions on one HTTP server.
    pub sessions_per_server: usize,
    /// All buffered bytes together.
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Size")]
    pub buffer_budget: usize,
    /// Open connections from hosts.
    pub connections: usize,
    /// Messages in one batch.
    pub batch_size: usize,
    /// Entries of one kind that one server may list.
    pub list_entries: usize,
    /// The longest name of a tool or prompt, prefix included, from 48 to 128. Longer ones are shortened.
    pub name_length: usize,
    /// No process is started with less memory than this left.
    #[serde(deserialize_with = "size")]
    #[schemars(with = "Size")]
    pub min_free_memory: usize,
    /// How long a call waits for the host to answer a server's question.
    pub parked_call: Duration,
    /// How long a list waits for a server that has not yet been listed.
    pub list_wait: Duration,
    /// The time between comments on a silent stream.
    pub keep_alive: Duration,
    /// How long a host may take to send its headers, and so how long an idle connection is kept.
    pub header_timeout: Duration,
    /// How long a host may take to send a body.
    pub body_timeout: Duration,
    /// How long calls may go on after SIGTERM.
    pub drain: Duration,
    /// How long new requests are still taken after SIGTERM, while a load balancer notices that we are unready.
    pub drain_delay: Duration,
    /// How long a process gets to exit after its stdin closes, and again after SIGTERM.
    pub stop_grace: Duration,
    /// Answers a call over a rate limit with HTTP 429, on which some hosts drop the connection.
    pub http_429: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_size: 32 << 20,
            nesting: 128,
            header_size: 64 << 10,
            calls_per_user: 256,
            streams_per_user: 1000,
            processes: 200,
            sessions_per_server: 10_000,
            buffer_budget: 1 << 30,
            connections: 20_000,
            batch_size: 100,
            list_entries: 20_000,
            name_length: 64,
            min_free_memory: 256 << 20,
            parked_call: Duration::from_mins(10),
            list_wait: Duration::from_millis(2500),
            keep_alive: Duration::from_secs(15),
            // Above the 60 s for which common load balancers reuse a connection.
            header_timeout: Duration::from_secs(75),
            body_timeout: Duration::from_secs(60),
            drain: Duration::from_secs(25),
            drain_delay: Duration::ZERO,
            stop_grace: Duration::from_secs(2),
            http_429: false,
        }
    }
}

impl Limits {
    pub(super) fn validate(&self) -> Result<(), Mistake> {
        Mistake::refuse_zeroes([
            ("message_size", self.message_size == 0),
            ("nesting", self.nesting == 0),
            ("header_size", self.header_size == 0),
            ("calls_per_user", self.calls_per_user == 0),
            ("streams_per_user", self.streams_per_user == 0),
            ("processes", self.processes == 0),
            ("sessions_per_server", self.sessions_per_server == 0),
            ("buffer_budget", self.buffer_budget == 0),
            ("connections", self.connections == 0),
            ("batch_size", self.batch_size == 0),
            ("list_entries", self.list_entries == 0),
            ("parked_call", self.parked_call.is_zero()),
            ("keep_alive", self.keep_alive.is_zero()),
            ("header_timeout", self.header_timeout.is_zero()),
            ("body_timeout", self.body_timeout.is_zero()),
        ])?;
        if !(48..=128).contains(&self.name_length) {
            return Err(Mistake::at("name_length", "must be from 48 to 128"));
        }
        Ok(())
    }
}
