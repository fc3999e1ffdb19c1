//! API keys and self-signed JWTs, for tests that are not about the identity provider.

use std::path::PathBuf;
use std::time::SystemTime;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::merged;

/// The key of the user with this name.
pub fn api_key(name: &str) -> String {
    format!("test-key-{}", sha256(name))
}

/// The entry of `auth.api_keys` for that key, with `more` of its fields.
pub fn key_entry(name: &str, more: Value) -> Value {
    merged(json!({"name": name, "sha256": sha256(&api_key(name))}), more)
}

/// An `auth` block with a key for each name.
pub fn api_keys(names: &[&str]) -> Value {
    json!({"api_keys": names.iter().map(|name| key_entry(name, json!({}))).collect::<Value>()})
}

pub fn sha256(text: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Signs ES256 tokens, and keeps its public key in a file.
pub struct Issuer {
    pub url: String,
    key: EcdsaKeyPair,
    folder: TempDir,
}

impl Default for Issuer {
    fn default() -> Self {
        Self::named("https://issuer.example")
    }
}

impl Issuer {
    pub const AUDIENCE: &str = "https://gateway.example/mcp";

    pub fn named(url: &str) -> Self {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        let (x, y) = (BASE64.encode(x), BASE64.encode(y));
        let jwk = json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": "test", "x": x, "y": y});
        let issuer = Self { url: url.into(), key, folder: TempDir::new().unwrap() };
        std::fs::write(issuer.jwks_file(), json!({"keys": [jwk]}).to_string()).unwrap();
        issuer
    }

    pub fn jwks_file(&self) -> PathBuf {
        self.folder.path().join("jwks.json")
    }

    /// Its entry of `auth.issuers`.
    pub fn entry(&self) -> Value {
        json!({"issuer": self.url, "audience": Self::AUDIENCE, "jwks_file": self.jwks_file()})
    }

    /// An `auth` block with this issuer alone.
    pub fn auth(&self) -> Value {
        json!({"issuers": [self.entry()]})
    }

    /// A token that is valid for an hour. `claims` add to `iss`, `aud` and `exp`, replace them, or with null remove them.
    pub fn token(&self, claims: Value) -> String {
        let header = json!({"alg": "ES256", "typ": "JWT", "kid": "test"});
        let claims = merged(json!({"iss": self.url, "aud": Self::AUDIENCE, "exp": unix_time() + 3600}), claims);
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = self.key.sign(&aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    }
}

/// The claims of a JWT, unverified.
pub fn claims_of(token: &str) -> Value {
    serde_json::from_slice(&BASE64.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

/// The token with another header, and its old signature.
pub fn with_header(token: &str, header: Value) -> String {
    format!("{}.{}", BASE64.encode(header.to_string()), token.split_once('.').unwrap().1)
}
