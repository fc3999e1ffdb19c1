//! Who may call: bearer tokens, and the gateway's own sign-in.

mod bearer;
mod clients;
mod consent;
pub mod flow;
mod hosts;
mod id_jag;
mod providers;
mod refresh;
mod replicas;
mod revoke;
mod scopes;
mod session;
mod signing;
mod site;

use crate::harness::*;

/// A gateway whose sign-in is backed by a real provider. Staff of acme may use `a`, and its admins `b` too.
struct Organisation {
    gateway: Gateway,
    oidc: Oidc,
    config: Value,
    _servers: [Fault; 2],
}

impl Organisation {
    /// `login` adds to `auth.login`, and `auth` to `auth`.
    async fn start(login: Value, auth: Value) -> Self {
        let gateway = Gateway::default();
        let (oidc, provider) = Oidc::for_gateway(&gateway.url("")).await;
        let servers = [json!({"tools": ["echo", "write"]}), json!({})].map(Fault::stdio);
        let admins = json!({"match": {"groups": "admins"}, "servers": {"b": "all"}});
        let config = json!({
            "auth": merged(json!({"login": merged(provider, login)}), auth),
            "servers": {"a": servers[0].entry(), "b": servers[1].entry()},
            "tenants": {"acme": {"match": {"org": "acme"}, "servers": {"a": "all"}, "roles": [admins]}},
        });
        Self { gateway: gateway.serve(&config).await, oidc, config, _servers: servers }
    }

    async fn app(&self) -> App {
        App::register(&self.gateway.url("")).await
    }

    fn user<'a>(&'a self, name: &'a str) -> Login<'a> {
        Login::User(&self.oidc, name)
    }
}

/// A gateway with the server `a`, on which every caller may use everything.
async fn gateway_with(gateway: Gateway, auth: Value) -> (Gateway, Fault) {
    let server = Fault::stdio(json!({}));
    let tenants = json!({"all": {"match": {}, "servers": {"a": "all"}}});
    (gateway.serve(json!({"auth": auth, "servers": {"a": server.entry()}, "tenants": tenants})).await, server)
}

/// A gateway at which Ann and Bob sign in by key, with `login` as its `auth.login`.
async fn keyed_gateway(login: Value) -> (Gateway, Fault) {
    gateway_with(Gateway::default(), merged(api_keys(&["ann", "bob"]), json!({"login": login}))).await
}

async fn list_at(gateway: &Gateway, path: &str, token: &str) -> Reply {
    gateway.host_of(path, Era::Modern).token(token).request("tools/list", json!({})).send().await
}

/// Waits for an audit line that holds all these texts.
async fn audited(gateway: &Gateway, texts: &[&str]) -> Value {
    gateway.wait_for_audit(|line| texts.iter().all(|text| line.to_string().contains(text))).await
}

fn assert_never_printed(gateway: &Gateway, secrets: &[&str]) {
    let printed = gateway.log() + &gateway.process().stdout();
    for secret in secrets {
        assert!(!printed.contains(secret), "{secret} is in the log");
    }
}
