//! A server that takes only OAuth tokens, and tells what it knows of each.

use super::keyed;
use super::page::{open, submit};
use crate::harness::*;

/// The official SDK's server, and the real provider whose tokens it takes.
pub struct Protected {
    pub oidc: Oidc,
    pub url: String,
    _process: Process,
}

impl Protected {
    /// `clients` are those that the provider knows besides the server itself.
    pub fn settings(clients: &[Value]) -> Value {
        let clients = [clients, &[Oidc::service("server", json!({}))]].concat();
        json!({"format": "opaque", "scopes": ["mcp", "write"], "clients": clients})
    }

    pub async fn start(clients: &[Value]) -> Self {
        Self::behind(Oidc::start(Self::settings(clients)).await).await
    }

    /// A server whose provider knows `gateway` as the client `preset`, and the `auth` that uses that client.
    pub async fn with_preset_client(gateway: &Gateway) -> (Self, Value) {
        let server = Self::start(&[Oidc::application("preset", &[&gateway.url("/connect/s/callback")])]).await;
        let auth =
            json!({"type": "oauth", "issuer": server.oidc.url, "client_id": "preset", "client_secret": Oidc::SECRET});
        (server, auth)
    }

    pub async fn behind(oidc: Oidc) -> Self {
        let settings = json!({"issuer": oidc.url, "client_id": "server", "client_secret": Oidc::SECRET});
        let process =
            Process::spawn(part_command("node").arg(fixture("credentials/server.ts")).arg(settings.to_string()));
        Self { url: process.wait_for("listening on ").await, oidc, _process: process }
    }

    pub fn entry(&self, auth: Value) -> Value {
        json!({"url": self.url, "auth": auth})
    }

    /// A gateway for the keys of Ann and Bob, each of whom connects an account to this server, as `s`.
    pub async fn gateway(&self) -> Gateway {
        Gateway::start(keyed(self.entry(json!({"type": "oauth"})))).await
    }

    /// Goes from the connect page to the URL with which the provider sends the browser back.
    pub async fn authorize(&self, browser: &mut Browser, page: &Page, account: &str) -> String {
        self.oidc.sign_in(&submit(browser, page, "", &[]).await.location(), account).await
    }

    /// Connects the provider's account of the same name as the user's key.
    pub async fn connect(&self, link: &str, user: &str) -> Browser {
        let (mut browser, page) = open(link, Login::Key(&api_key(user))).await;
        let callback = self.authorize(&mut browser, &page, user).await;
        browser.get(&callback).await.assert_stops(200, "is connected");
        browser
    }
}

/// What the protected server knows of the token that a tool was called with.
pub async fn token_at(host: &Host, tool: &str) -> Value {
    serde_json::from_str(&text_of(&host.call(tool, json!({})).await)).unwrap()
}

pub async fn user_of(host: &Host) -> Value {
    token_at(host, "s__whoami").await["extra"]["user"].take()
}
