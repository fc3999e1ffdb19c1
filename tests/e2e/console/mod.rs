//! The console and the registry.

mod admin;
mod browser;
mod registry;
mod user;

use crate::harness::*;

/// Ann administers, and with Bob belongs to acme, which may use `a` but for one tool. Eve's tenant may use `b`.
fn organisation(a: &Fault, b: &Fault) -> Value {
    let keys = [
        key_entry("ann", json!({"tenant": "acme", "claims": {"groups": ["admins"]}})),
        key_entry("bob", json!({"tenant": "acme"})),
        key_entry("eve", json!({"tenant": "globex"})),
    ];
    let limits = json!([{"per": "user", "rate": "100/month"}]);
    json!({
        "auth": {"api_keys": keys},
        "admins": {"match": {"groups": "admins"}},
        "servers": {"a": a.entry(), "b": b.entry()},
        "tenants": {
            "acme": {"servers": {"a": {"tools": ["*", "!hidden"]}}, "rate_limits": limits},
            "globex": {"servers": {"b": "all"}},
        },
    })
}

fn servers() -> [Fault; 2] {
    [json!({"tools": ["echo", "hidden"]}), json!({"tools": ["private"]})].map(Fault::stdio)
}

/// Someone who is signed in to the console, without a real browser.
struct Person {
    browser: Browser,
    base: String,
    csrf: String,
}

impl Person {
    async fn with_key(gateway: &Gateway, name: &str) -> Self {
        Self::sign_in(gateway, Login::Key(&api_key(name))).await
    }

    async fn sign_in(gateway: &Gateway, login: Login<'_>) -> Self {
        let mut person = Self { browser: Browser::default(), base: gateway.url(""), csrf: String::new() };
        let sign_in = person.get("/console").await.location();
        assert_eq!(person.browser.sign_in(&sign_in, login).await.location(), gateway.url("/console"));
        person.csrf = person.get("/console").await.field("csrf").into();
        person
    }

    async fn get(&mut self, path: &str) -> Page {
        self.browser.get(&format!("{}{path}", self.base)).await
    }

    async fn read(&mut self, path: &str) -> String {
        let page = self.get(path).await;
        assert_eq!(page.reply.status, 200, "{}", page.html);
        page.html
    }

    async fn post(&mut self, path: &str, fields: &[(&str, &str)]) -> Page {
        let url = format!("{}{path}", self.base);
        self.browser.send(&url, Request::post(&url).form(&[&[("csrf", &*self.csrf)], fields].concat())).await
    }

    /// Sends the form of the button with this label.
    async fn press(&mut self, path: &str, label: &str) -> Page {
        let html = self.read(path).await;
        let form = html.split("<form").find(|form| form.contains(&format!(r#"<button aria-label="{label}"#)));
        let form = form.unwrap_or_else(|| panic!("no button {label} in {html}"));
        self.post(between(form, r#"action=""#, "\""), &[("id", between(form, r#"name="id" value=""#, "\""))]).await
    }

    async fn run(&mut self, server: &str, tool: &str, arguments: &str) -> Page {
        self.post("/console/tool", &[("server", server), ("name", tool), ("arguments", arguments)]).await
    }
}
