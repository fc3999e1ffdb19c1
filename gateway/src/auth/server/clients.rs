//! The applications that may ask for a sign-in: those in the file, those with a document, and those that registered.

use serde_json::Value;

use crate::auth::{Auth, Refusal, jwt};
use crate::config::Login;
use crate::identity::{Claims, Digest};

const MAX_NAME: usize = 80;
const MAX_REDIRECTS: usize = 16;

#[derive(Clone)]
pub struct Client {
    /// Short and stable, for tokens and the audit log.
    pub id: String,
    pub name: String,
    pub redirect_uris: Vec<String>,
    pub origin: Origin,
    pub credential: Credential,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    File,
    Document,
    Registration,
}

#[derive(Clone)]
pub enum Credential {
    None,
    Secret(Digest),
    /// Signs assertions (RFC 7523) with the keys in a set, or at a URL.
    Keys {
        jwks: Value,
        optional: bool,
    },
}

pub fn secret_digest(secret: &str) -> Digest {
    Digest::of(&[b"client secret", secret.as_bytes()])
}

/// The name in a client's metadata, without characters that could disguise it or the text around it.
pub fn name_in(metadata: &Claims) -> String {
    let hidden =
        |c: char| matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}');
    let name = jwt::text(metadata, "client_name").unwrap_or_default();
    let name: String = name.chars().filter(|&c| !c.is_control() && !hidden(c)).take(MAX_NAME).collect();
    if name.trim().is_empty() { "An unnamed application".into() } else { name }
}

/// The redirect URIs that we accept. Hosts list one for each of their platforms, so the others are no fault.
pub fn redirects_in(metadata: &Claims, login: &Login) -> Vec<String> {
    let uris = jwt::texts(metadata, "redirect_uris").filter(|uri| login.allows_redirect(uri));
    uris.take(MAX_REDIRECTS).map(Into::into).collect()
}

impl Auth {
    pub(super) async fn client(&self, id: &str) -> Result<Client, Refusal> {
        let login = self.settings().login();
        if let Some(preset) = login.clients.iter().find(|client| client.client_id == id) {
            let secret = preset.client_secret.as_ref().map(|secret| secret_digest(secret.expose()));
            return Ok(Client {
                id: id.into(),
                name: preset.name.as_deref().unwrap_or(id).into(),
                redirect_uris: preset.redirect_uris.clone(),
                origin: Origin::File,
                credential: secret.map_or(Credential::None, Credential::Secret),
            });
        }
        if id.starts_with("https://") {
            return self.0.documents.client(id, login).await;
        }
        self.registered(id).await
    }
}
