//! A host's OAuth client, as plain HTTP. It knows only the gateway's URL.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};
use url::Url;

use super::{Browser, Login, Reply, Request, merged};

pub const REDIRECT: &str = "http://127.0.0.1/callback";
pub const VERIFIER: &str = "a-verifier-of-at-least-forty-three-characters";

/// An OAuth client. Where a method takes `changes`, they replace the usual parameters, and an empty one removes.
pub struct App {
    pub base: String,
    pub id: String,
}

#[derive(Debug)]
pub struct Tokens {
    pub access: String,
    /// Empty if there is none.
    pub refresh: String,
    pub scope: String,
}

impl App {
    pub fn new(base: &str, id: &str) -> Self {
        Self { base: base.into(), id: id.into() }
    }

    pub async fn register(base: &str) -> Self {
        Self::register_with(base, json!({})).await
    }

    pub async fn register_with(base: &str, changes: Value) -> Self {
        let registered = registration(base, changes).await.json().await;
        Self::new(base, registered["client_id"].as_str().unwrap_or_else(|| panic!("{registered}")))
    }

    pub fn authorize_url(&self, changes: &[(&str, &str)]) -> String {
        let challenge = BASE64.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, VERIFIER.as_bytes()));
        let usual = [
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", REDIRECT),
            ("state", "a state"),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        Url::parse_with_params(&format!("{}/oauth/authorize", self.base), changed(&usual, changes)).unwrap().into()
    }

    pub async fn code(&self, login: Login<'_>, changes: &[(&str, &str)]) -> String {
        let page = Browser::default().sign_in(&self.authorize_url(changes), login).await;
        assert_eq!([page.answer("state"), page.answer("iss")], [Some("a state".into()), Some(self.base.clone())]);
        page.answer("code").unwrap_or_else(|| panic!("no code in {}", page.location()))
    }

    pub async fn sign_in(&self, login: Login<'_>, changes: &[(&str, &str)]) -> Tokens {
        self.redeem(&self.code(login, changes).await, &[]).await.unwrap()
    }

    pub async fn redeem(&self, code: &str, changes: &[(&str, &str)]) -> Result<Tokens, String> {
        self.token(&[("grant_type", "authorization_code"), ("code", code), ("code_verifier", VERIFIER)], changes).await
    }

    pub async fn refresh(&self, token: &str, changes: &[(&str, &str)]) -> Result<Tokens, String> {
        self.token(&[("grant_type", "refresh_token"), ("refresh_token", token)], changes).await
    }

    /// The tokens, or OAuth's error code.
    pub async fn token(&self, fields: &[(&str, &str)], changes: &[(&str, &str)]) -> Result<Tokens, String> {
        let mut reply = self.post("/oauth/token", &changed(fields, changes)).send().await;
        assert_eq!(reply.header("cache-control"), Some("no-store"));
        let body = reply.json().await;
        let text = |name: &str| body[name].as_str().unwrap_or_default().to_owned();
        match reply.status {
            200 => Ok(Tokens { access: text("access_token"), refresh: text("refresh_token"), scope: text("scope") }),
            _ => Err(text("error")),
        }
    }

    pub async fn revoke(&self, token: &str) {
        assert_eq!(self.post("/oauth/revoke", &[("token", token)]).send().await.status, 200);
    }

    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> Request {
        Request::post(&format!("{}{path}", self.base)).form(&changed(&[("client_id", &self.id)], fields))
    }
}

/// The answer to registering a public client, with `changes` to its metadata.
pub async fn registration(base: &str, changes: Value) -> Reply {
    let usual = json!({"client_name": "Test app", "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "none"});
    Request::post(&format!("{base}/oauth/register")).json(&merged(usual, changes)).send().await
}

fn changed<'a>(usual: &[(&'a str, &'a str)], changes: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let kept = usual.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    kept.chain(changes).filter(|(_, value)| !value.is_empty()).copied().collect()
}
