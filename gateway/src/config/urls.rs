//! URLs in the file, and which of them are safe to send a credential to.

use serde::{Deserialize, Deserializer, de};
use url::{Host, Url};

use super::{Config, Mistake};

/// Whether a URL stays on this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

/// Whether what is sent there is safe from eavesdroppers.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

/// Whoever can change a provider's answers can sign in as anyone.
pub(super) fn check_provider(url: &str, config: &Config) -> Result<(), Mistake> {
    match Url::parse(url) {
        Ok(url) if is_secure(&url) || url.scheme() == "http" && config.trusted_network => Ok(()),
        _ => Err(Mistake::new("expected an https URL; plain http needs loopback or `trusted_network: true`")),
    }
}

/// For `deserialize_with`: an `http` or `https` URL, into a `Url` or an `Option<Url>`.
pub(super) fn http_url<'de, D: Deserializer<'de>, T: From<Url>>(deserializer: D) -> Result<T, D::Error> {
    let expected = "expected a URL that starts with https:// or http://";
    let url = Url::parse(&String::deserialize(deserializer)?)
        .map_err(|error| de::Error::custom(format!("{expected} ({error})")))?;
    match url.scheme() {
        "http" | "https" => Ok(url.into()),
        _ => Err(de::Error::custom(expected)),
    }
}
