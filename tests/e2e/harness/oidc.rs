//! A real `oidc-provider`, from `tests/fixtures/oidc`.

use base64::Engine;
use serde_json::{Value, json};

use super::{Browser, Process, Request, fixture, free_port, merged, part_command};

pub struct Oidc {
    /// Its issuer.
    pub url: String,
    pub process: Process,
}

impl Oidc {
    /// The secret of every client that `service` and `application` describe.
    pub const SECRET: &str = "a-client-secret-for-tests";

    /// `settings` are those of `settings.ts`, and replace the defaults here.
    pub async fn start(settings: Value) -> Self {
        let port = free_port();
        let user = |name: &str, org: &str, groups: &[&str]| json!({"name": name, "email": format!("{name}@example.com"), "email_verified": true, "org": org, "groups": groups});
        let users = json!({
            "ann": user("ann", "acme", &["admins", "staff"]),
            "bob": user("bob", "acme", &["staff"]),
            "eve": user("eve", "globex", &[]),
        });
        let clients = [Self::service("robot", json!({"org": "acme"}))];
        let defaults =
            json!({"port": port, "users": users, "clients": clients, "format": "jwt", "ttl": 3600, "scopes": ["mcp"]});
        let settings = merged(defaults, settings).to_string();
        let process = Process::spawn(part_command("node").arg(fixture("oidc/provider.ts")).arg(settings));
        process.wait_for("listening").await;
        Self { url: format!("http://127.0.0.1:{port}"), process }
    }

    /// A provider that knows the gateway at `base`, and the `auth.login` that goes with it.
    pub async fn for_gateway(base: &str) -> (Self, Value) {
        let client = Self::application("portico", &[&format!("{base}/oauth/callback")]);
        let oidc = Self::start(json!({"clients": [client]})).await;
        let login = json!({"issuer": oidc.url, "client_id": "portico", "client_secret": Self::SECRET});
        (oidc, login)
    }

    /// A client that gets tokens of its own, which carry `claims`.
    pub fn service(id: &str, claims: Value) -> Value {
        let grants = json!({"grant_types": ["client_credentials"], "response_types": [], "claims": claims});
        merged(Self::application(id, &[]), grants)
    }

    /// A client that signs users in.
    pub fn application(id: &str, redirect_uris: &[&str]) -> Value {
        let grants = ["authorization_code", "refresh_token"];
        json!({"client_id": id, "client_secret": Self::SECRET, "redirect_uris": redirect_uris, "grant_types": grants})
    }

    /// Replaces settings while it runs; grants and sessions stay.
    pub async fn set(&self, settings: Value) {
        self.control("set", &settings).await;
    }

    /// Signs with a new key from now on, and goes on publishing the old ones.
    pub async fn rotate_key(&self) {
        self.control("rotate", &json!({})).await;
    }

    /// How many requests there have been for a path, such as `/jwks` or `/token`.
    pub async fn requests(&self, path: &str) -> usize {
        // The log is read from a pipe; once this marker is in it, so is everything earlier.
        let marker = format!("/marker-{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos());
        Request::get(&format!("{}{marker}", self.url)).send().await;
        self.process.wait_for(&marker).await;
        self.process.stdout().lines().filter(|line| line.strip_prefix("request ") == Some(path)).count()
    }

    /// A form that `client` posts to an endpoint, such as `/token` or `/token/revocation`.
    pub fn as_client(&self, client: &str, path: &str, fields: &[(&str, &str)]) -> Request {
        let basic = base64::prelude::BASE64_STANDARD.encode(format!("{client}:{}", Self::SECRET));
        Request::post(&format!("{}{path}", self.url)).header("authorization", &format!("Basic {basic}")).form(fields)
    }

    /// An access token for `resource`, by client credentials.
    pub async fn token(&self, client: &str, resource: &str) -> String {
        let fields = [("grant_type", "client_credentials"), ("resource", resource), ("scope", "mcp")];
        let answer = self.as_client(client, "/token", &fields).send().await.json().await;
        answer["access_token"].as_str().unwrap_or_else(|| panic!("no token: {answer}")).to_owned()
    }

    /// Goes from an authorization URL through the login form, as a browser with no cookies would, and returns the
    /// URL outside the provider that it is sent to.
    pub async fn sign_in(&self, authorization_url: &str, user: &str) -> String {
        let mut browser = Browser::default();
        let mut url = url::Url::parse(authorization_url).unwrap();
        while url.origin().ascii_serialization() == self.url {
            let request = match url.path().starts_with("/interaction/") {
                true => Request::post(url.as_str()).form(&[("login", user)]),
                false => Request::get(url.as_str()),
            };
            url = browser.send(url.as_str(), request).await.location().parse().unwrap();
        }
        url.into()
    }

    async fn control(&self, action: &str, body: &Value) {
        assert_eq!(Request::post(&format!("{}/control/{action}", self.url)).json(body).send().await.status, 200);
    }
}
