//! Matching resource URIs, which a server may decode and normalise in ways that we cannot know.
//!
//! So a pattern that allows must match the URI as it is written, and one that forbids matches however it is spelled.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use url::Url;

use super::pattern::{Matcher, PatternSet, wildcard};
use crate::config::Patterns;
use crate::wire::fold_case;

const LONGEST_URI: usize = 8192;
const MOST_DECODINGS: usize = 4;

pub struct UriMatcher {
    pub written: Matcher,
    loosely_included: PatternSet,
    loosely_excepted: PatternSet,
}

impl UriMatcher {
    pub fn new(patterns: &Patterns) -> Self {
        let loosen = |pattern: &str| loose(&decoded(pattern).unwrap_or(pattern.into()));
        Self {
            written: Matcher::new(patterns),
            loosely_included: patterns.included().map(loosen).collect(),
            loosely_excepted: patterns.excepted().map(loosen).collect(),
        }
    }

    /// Whether the URI is among these however a server reads it.
    pub fn surely_matches(&self, uri: &str) -> bool {
        self.written.is_everything()
            || (surely_in(&self.written.included, uri) && !may_be_in(&self.loosely_excepted, uri))
    }

    /// Whether a server could read the URI as one of these.
    pub fn may_match(&self, uri: &str) -> bool {
        may_be_in(&self.loosely_included, uri) && !surely_in(&self.written.excepted, uri)
    }
}

fn surely_in(patterns: &PatternSet, uri: &str) -> bool {
    if patterns.exact.contains(uri) {
        return true;
    }
    let Some(plain) = contained(uri) else { return false };
    // A server may drop the query, and `secret?.md` must not pass for `*.md`.
    let without_query =
        |pattern: &str| decoded(pattern).is_some_and(|pattern| wildcard(before_query(&pattern), before_query(&plain)));
    patterns.wild.iter().any(|pattern| wildcard(pattern, uri) && without_query(pattern))
}

fn may_be_in(loose_patterns: &PatternSet, uri: &str) -> bool {
    if loose_patterns.is_empty() {
        return false;
    }
    let Some(plain) = contained(uri) else { return true };
    [Some(plain), as_parsed(uri).map(Cow::Owned)].iter().flatten().flat_map(|text| [text, before_query(text)]).any(
        |reading| {
            let reading = loose(reading);
            let bare = reading.trim_end_matches('/');
            loose_patterns.matches(bare) || loose_patterns.matches(&format!("{bare}/"))
        },
    )
}

/// The URI fully decoded, unless some reading of it could climb out of a folder.
fn contained(uri: &str) -> Option<Cow<'_, str>> {
    let plain = decoded(Some(uri).filter(|uri| uri.len() <= LONGEST_URI)?)?;
    // Windows ignores spaces and further dots at the end of a name; some servers cut a name at `;`.
    let climbs = |segment: &str| segment.contains("..") && segment.trim_matches(['.', ' ']).is_empty();
    let escapes = plain.contains(char::is_control)
        || plain.contains("..") && plain.split(['/', '\\', ';', '?', '#', '=', '&', ':']).any(climbs);
    (!escapes).then_some(plain)
}

/// Percent-decodes until nothing changes. What is not UTF-8 may be an overlong form of `.` or `/`.
fn decoded(text: &str) -> Option<Cow<'_, str>> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..=MOST_DECODINGS {
        match percent_decode_str(&text).into() {
            Cow::Borrowed(_) => return Some(text),
            Cow::<[u8]>::Owned(next) => text = String::from_utf8(next).ok()?.into(),
        }
    }
    None
}

/// As a URL parser sees it: without a user, a default port, or the host of a file.
fn as_parsed(uri: &str) -> Option<String> {
    let url = Url::parse(uri).ok()?;
    let host = url.host_str().filter(|_| url.scheme() != "file").unwrap_or_default();
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let slashes = if url.cannot_be_a_base() { "" } else { "//" };
    decoded(&format!("{}:{slashes}{host}{port}{}", url.scheme(), url.path())).map(Cow::into_owned)
}

/// One spelling for all that differ by case, by the kind or number of slashes, or by dots and spaces around a name.
fn loose(text: &str) -> String {
    let text = fold_case(text);
    let segments = text.split(['/', '\\']).map(|segment| segment.trim_start_matches(' ').trim_end_matches(['.', ' ']));
    let mut joined = segments.filter(|segment| !segment.is_empty()).collect::<Vec<_>>().join("/");
    if text.ends_with(['/', '\\']) {
        joined.push('/');
    }
    joined
}

fn before_query(uri: &str) -> &str {
    &uri[..memchr::memchr2(b'?', b'#', uri.as_bytes()).unwrap_or(uri.len())]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matcher(patterns: &[&str]) -> UriMatcher {
        UriMatcher::new(&Patterns(patterns.iter().map(|pattern| (*pattern).to_owned()).collect()))
    }

    #[test]
    fn a_folder_cannot_be_left() {
        let public = matcher(&["file:///public/*"]);
        for inside in ["a.txt", "a/b c.txt", "a%20b", "notes..old", "..hidden", "100%", "./a", "a?v=1", "caf%C3%A9"] {
            assert!(public.surely_matches(&format!("file:///public/{inside}")), "{inside}");
        }
        for escape in [
            "../s",
            "a/../../s",
            "..",
            "%2e%2e/s",
            "%2E%2E%2Fs",
            ".%2e/s",
            "%252e%252e%252fs",
            "%25252e%25252e/s",
            "..\\s",
            "..%5cs",
            "a%255c..%255c..%255cs",
            ".\t./s",
            ".%0a./s",
            "%c0%ae%c0%ae/s",
            "..;/s",
            ".. /s",
            "a?p=../s",
            "a%00",
            "%25252525252e%25252525252e/s",
            "%%32e%%32e/s",
        ] {
            assert!(!public.surely_matches(&format!("file:///public/{escape}")), "{escape}");
        }
        assert!(!public.surely_matches("file:///public%2Fa"));
        assert!(!public.surely_matches("file:///publicity"));
    }

    #[test]
    fn a_query_cannot_supply_the_ending() {
        let markdown = matcher(&["file:///docs/*.md", "db://rows?table=*"]);
        assert!(markdown.surely_matches("file:///docs/a.md"));
        assert!(markdown.surely_matches("db://rows?table=t"));
        for uri in ["file:///docs/key.pem?.md", "file:///docs/key.pem#.md", "file:///docs/key.pem%23.md"] {
            assert!(!markdown.surely_matches(uri), "{uri}");
        }
    }

    #[test]
    fn what_is_forbidden_is_forbidden_in_every_spelling() {
        let forbidden = ["file:///secret/*", "file:///my key", "https://wiki.example/hr/*", "memo:boss"];
        let denial = matcher(&forbidden);
        let exceptions = forbidden.map(|pattern| format!("!{pattern}"));
        let grant = matcher(&["*"].into_iter().chain(exceptions.iter().map(String::as_str)).collect::<Vec<_>>());
        for uri in [
            "file:///secret/a",
            "file:///secret",
            "file:///%73ecret/a",
            "file:///%2573ecret/a",
            "FILE:///SECRET/a",
            "file:////secret//a",
            "file:/secret/a",
            "file://localhost/secret/a",
            "file://other/secret/a",
            "file:///./secret/a",
            "file:///secret\\a",
            "file:///secret./a",
            "file:///x/../secret/a",
            " file:///secret/a",
            "file:///my%20key",
            "file:///my key?x",
            "file:///my key#x",
            "file:///my key/",
            "memo:boss?",
            "Memo:%62oss",
            "https://wiki.example:443/hr/a",
            "https://me@wiki.example/hr/a",
            "https://wiki.example./hr/a",
        ] {
            assert!(denial.may_match(uri) && !grant.surely_matches(uri), "{uri}");
        }
        for uri in ["file:///secrets", "file:///open/secret/a", "https://wiki.example/it/a", "memo:bossa"] {
            assert!(!denial.may_match(uri) && grant.surely_matches(uri), "{uri}");
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 2000, ..crate::seeded() })]

        #[test]
        fn what_is_allowed_stays_inside_for_a_server_that_decodes_and_resolves(
            path in r"(\.|\.\.|/|\\|%2e|%2f|%5c|%25|2e|%|a|s|\t| ){1,8}",
        ) {
            let mut uri = format!("file:///p/{path}");
            if matcher(&["file:///p/*", "!file:///p/s/*"]).surely_matches(&uri) {
                for _ in 0..3 {
                    let resolved = Url::parse(&uri).unwrap().path().to_owned();
                    prop_assert!(resolved.starts_with("/p/") && !resolved.starts_with("/p/s/"), "{path}: {resolved}");
                    uri = percent_decode_str(&uri).decode_utf8_lossy().into_owned();
                }
            }
        }
    }
}
