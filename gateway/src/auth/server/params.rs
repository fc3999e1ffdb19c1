//! What a request to the sign-in server carries.

use std::collections::HashMap;
use std::net::IpAddr;

use axum::extract::FromRequestParts;
use http::request::Parts;

use crate::auth::Refusal;

/// A query or form, by OAuth's rules: an empty value is an absent one, and none may repeat.
pub struct Params(HashMap<String, String>);

/// The parameters in a browser's URL.
pub struct Query(pub Params);

/// The client's address, as the edge found it.
pub struct Address(pub Option<IpAddr>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Result<Self, String> {
        let mut params = HashMap::new();
        for (name, value) in url::form_urlencoded::parse(encoded).filter(|(_, value)| !value.is_empty()) {
            // Some hosts add a parameter that their library has added already.
            if params.insert(name.to_string(), value.to_string()).is_some_and(|earlier| earlier != value) {
                return Err(format!("the parameter `{name:.40}` has two values"));
            }
        }
        Ok(Self(params))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn scopes(&self) -> Option<impl Iterator<Item = &str> + Clone> {
        self.get("scope").map(|scopes| scopes.split(' '))
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Params::parse(parts.uri.query().unwrap_or_default().as_bytes()).map(Self).map_err(Refusal::Invalid)
    }
}

impl<S: Sync> FromRequestParts<S> for Address {
    type Rejection = !;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, !> {
        Ok(Self(parts.extensions.get().copied()))
    }
}
