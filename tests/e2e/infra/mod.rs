//! TLS, stores and telemetry.

mod audit;
mod listener;
mod otlp;
mod outbound;
mod prometheus;
mod stores;
mod usage;

use crate::harness::*;

/// A file with the key `ann` and the server `s`, and `more` on top.
fn file(server: &Fault, more: Value) -> Value {
    merged(json!({"auth": api_keys(&["ann"]), "servers": {"s": server.entry()}}), more)
}

/// Settings that put `ann` in the tenant `acme` and `bob` in `beta`, each with these rate limits.
fn two_tenants(rate_limits: Value) -> Value {
    let keys = [key_entry("ann", json!({"tenant": "acme"})), key_entry("bob", json!({"tenant": "beta"}))];
    let tenant = json!({"servers": {"s": "all"}, "rate_limits": rate_limits});
    json!({"auth": {"api_keys": keys}, "tenants": {"acme": tenant, "beta": tenant}})
}

fn cluster(redis: &Redis, secret: char) -> Value {
    json!({"cluster": redis.cluster(json!({"secret": secret.to_string().repeat(32)}))})
}

/// Whether a call was served, rather than refused or failed.
async fn is_served(host: &Host) -> bool {
    host.call_request("s__echo", json!({"text": "hi"})).send().await.result().await["isError"] != true
}
