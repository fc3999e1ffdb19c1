//! Whether a redirect URI is the registered one, and whom it leads to.

use url::Url;

/// Exactly, except that a native application gets whatever loopback port is free (RFC 8252 7.3).
pub fn matches(registered: &str, asked: &str) -> bool {
    registered == asked
        || without_loopback_port(registered).is_some_and(|own| Some(own) == without_loopback_port(asked))
}

fn without_loopback_port(uri: &str) -> Option<(&'static str, &str)> {
    ["http://127.0.0.1", "http://[::1]", "http://localhost"].into_iter().find_map(|origin| {
        let rest = uri.strip_prefix(origin)?;
        let (port, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let digits = |port: &str| port.bytes().all(|byte| byte.is_ascii_digit()) && port.parse::<u16>().is_ok();
        (port.is_empty() || port.strip_prefix(':').is_some_and(digits)).then_some((origin, path.trim_prefix('/')))
    })
}

/// The site that gets the code, or nothing if a program on the user's own machine does.
pub fn site(url: &Url) -> Option<&str> {
    url.host_str().filter(|host| url.scheme() == "https" && !["localhost", "127.0.0.1", "[::1]"].contains(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_port_may_differ() {
        assert!(matches("http://127.0.0.1/cb", "http://127.0.0.1:5000/cb"));
        assert!(matches("http://localhost:1", "http://localhost:2/"));
        assert!(matches("http://[::1]:1/cb?a", "http://[::1]:2/cb?a"));
        for (registered, asked) in [
            ("https://app.example/cb", "https://app.example:444/cb"),
            ("https://app.example/cb", "https://app.example/cb/"),
            ("http://localhost/cb", "http://localhost.example.net/cb"),
            ("http://localhost/cb", "http://localhost:1@example.net/cb"),
            ("http://localhost/cb", "http://localhost:1/cb/../other"),
            ("http://localhost/cb", "http://localhost:99999/cb"),
            ("http://localhost/cb", "http://127.0.0.1/cb"),
        ] {
            assert!(!matches(registered, asked), "{asked}");
        }
    }
}
