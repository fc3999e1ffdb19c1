//! Our endpoints as OAuth resources: their names, and which of them a token is for.

use url::Url;

/// The endpoint that holds all the others.
pub const MERGED: &str = "/mcp";

/// Where a token may be used.
pub enum Audience {
    Everywhere,
    Paths(Vec<String>),
}

impl Audience {
    /// The endpoints among `urls`; a token for `/mcp` is good on all of them.
    pub fn of<'a>(base: &str, urls: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let paths: Vec<_> =
            urls.into_iter().filter_map(|url| path_of(base, url)).filter(|path| is_endpoint(path)).collect();
        if paths.iter().any(|path| path == MERGED) {
            return Some(Self::Everywhere);
        }
        (!paths.is_empty()).then_some(Self::Paths(paths))
    }

    pub fn covers(&self, path: &str) -> bool {
        match self {
            Self::Everywhere => true,
            Self::Paths(paths) => paths.iter().any(|own| own == path.trim_end_matches('/')),
        }
    }
}

/// The endpoint that a resource indicator (RFC 8707) names. The bare origin means `/mcp`.
pub fn endpoint_of(base: &str, resource: &str) -> Option<String> {
    let path = path_of(base, resource)?;
    if path.is_empty() { Some(MERGED.into()) } else { is_endpoint(&path).then_some(path) }
}

/// The path without a final slash, if it has the form of an endpoint.
pub fn endpoint_path(path: &str) -> Option<&str> {
    Some(path.trim_suffix('/')).filter(|path| is_endpoint(path))
}

fn path_of(base: &str, url: &str) -> Option<String> {
    Some(Url::parse(url).ok()?.as_str().strip_prefix(base)?.trim_end_matches('/').into())
}

/// By form alone: which servers exist is not for those without a token to learn.
fn is_endpoint(path: &str) -> bool {
    let named = || path.strip_prefix("/servers/").or(path.strip_prefix("/endpoints/"))?.strip_suffix(MERGED);
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    path == MERGED || named().is_some_and(|name| (1..=128).contains(&name.len()) && name.bytes().all(plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_endpoints_are_resources() {
        let endpoint = |url| endpoint_of("https://mcp.example.com", url);
        for url in ["HTTPS://MCP.example.com:443/mcp/", "https://mcp.example.com", "https://mcp.example.com/"] {
            assert_eq!(endpoint(url).as_deref(), Some("/mcp"), "{url}");
        }
        assert_eq!(endpoint("https://mcp.example.com/servers/git/mcp").as_deref(), Some("/servers/git/mcp"));
        for url in [
            "https://mcp.example.com.example.net/mcp",
            "https://mcp.example.com:444/mcp",
            "https://mcp.example.com@example.net/mcp",
            "https://mcp.example.com/mcp#x",
            "https://mcp.example.com/servers/a/b/mcp",
            "/mcp",
        ] {
            assert_eq!(endpoint(url), None, "{url}");
        }
    }
}
