//! Bounded requests to authorization servers, and where a server's metadata may send them.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderValue, Request, Response};
use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::config::{ClientTls, ServerAuth, is_secure};
use crate::net;
use crate::wire::{Payload, read_document};

pub const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 256 * 1024;
/// No outsider can register a name under these.
const INTERNAL_DOMAINS: &[&str] = &[".localhost", ".local", ".internal", ".svc", ".home.arpa"];

pub struct Reach {
    anywhere: net::Client,
    public: net::Client,
    server_is_internal: bool,
    /// The file names the authorization server, so the server has no say in it.
    is_pinned: bool,
    /// The file names it with plain http, which validation allows on loopback or a trusted network.
    allows_http: bool,
}

impl Reach {
    pub fn new(auth: &ServerAuth, server: Option<&Url>) -> Result<Self, String> {
        let tls = ClientTls { ca: auth.ca.clone(), ..Default::default() };
        let client = |public_only| {
            net::Client::new(net::Options { tls: tls.clone(), public_only, ..Default::default() })
                .map_err(|error| format!("auth: {error}"))
        };
        let named = || [&auth.issuer, &auth.token_url, &auth.authorization_url].into_iter().flatten();
        Ok(Self {
            anywhere: client(false)?,
            public: client(true)?,
            server_is_internal: server.is_some_and(is_internal),
            is_pinned: named().next().is_some(),
            allows_http: named().any(|url| url.starts_with("http:")),
        })
    }

    /// For a URL that the server itself names.
    pub fn for_server(&self) -> &net::Client {
        if self.server_is_internal { &self.anywhere } else { &self.public }
    }

    /// For its authorization server.
    pub fn for_provider(&self) -> &net::Client {
        if self.is_pinned { &self.anywhere } else { self.for_server() }
    }

    /// Parses a URL from metadata that is fit to be sent secrets, or a browser.
    pub fn checked(&self, what: &str, url: &str) -> Result<Url, String> {
        let is_plain_allowed = |url: &Url| self.allows_http || (self.server_is_internal && is_secure(url));
        let is_fit = |url: &Url| {
            (url.scheme() == "https" || (url.scheme() == "http" && is_plain_allowed(url)))
                && url.username().is_empty()
                && url.password().is_none()
                && url.fragment().is_none()
        };
        Url::parse(url).ok().filter(is_fit).ok_or_else(|| format!("its {what} is not a plain https URL"))
    }
}

/// Judged by spelling, since an outside server's DNS could point its name at a private address for one lookup.
fn is_internal(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => !name.contains('.') || INTERNAL_DOMAINS.iter().any(|end| name.ends_with(end)),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_private(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unique_local(),
        None => false,
    }
}

/// Errors name the host alone, since the rest of a URL may hold a secret.
pub async fn fetch(client: &net::Client, mut request: Request<Payload>) -> Result<Response<Bytes>, String> {
    let host = request.uri().host().unwrap_or_default().to_owned();
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
    request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("portico"));
    client.fetch(request, MAX_BYTES, TIMEOUT).await.map_err(|error| match error.is_forbidden() {
        true => format!("{host} has a private address, which is contacted only if the server's `auth.issuer` names it"),
        false => format!("{host}: {error}"),
    })
}

/// `None` if there is no such document.
pub async fn get<T: DeserializeOwned>(client: &net::Client, url: &str) -> Result<Option<T>, String> {
    let request = Request::get(url).body(Payload::default()).map_err(|_| "a metadata URL is not valid")?;
    let host = request.uri().host().unwrap_or_default().to_owned();
    let response = fetch(client, request).await?;
    if response.status().is_server_error() {
        return Err(format!("{host} answered HTTP {}", response.status()));
    }
    Ok(json(&response).filter(|_| response.status().is_success()))
}

pub fn json<T: DeserializeOwned>(response: &Response<Bytes>) -> Option<T> {
    read_document(response.body())
}

/// An OAuth error's code, if it looks like one. Its description is never shown, since it may quote what we sent.
pub fn error_code(code: &str) -> &str {
    let is_code = (1..=40).contains(&code.len()) && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    if is_code { code } else { "an error" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_internal_only_if_no_outsider_could_own_its_name() {
        let judge = |host| is_internal(&format!("https://{host}/mcp").parse().unwrap());
        for host in ["localhost", "127.0.0.1", "[::1]", "10.1.2.3", "notes", "notes.tools.svc.cluster.local"] {
            assert!(judge(host), "{host}");
        }
        for host in ["mcp.example.com", "11.0.0.1", "[2600::1]", "internal.example", "a.local.example", "example."] {
            assert!(!judge(host), "{host}");
        }
    }
}
