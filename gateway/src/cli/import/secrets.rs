//! Finds the parts of a value that are likely to be secret, by their names and by their shape.

use std::ops::Range;

/// A name is secret if one of its words is among these,
const WORDS: &[&str] = &[
    "auth",
    "authorization",
    "bearer",
    "code",
    "cookie",
    "cred",
    "credential",
    "credentials",
    "creds",
    "dsn",
    "jwt",
    "otp",
    "pass",
    "passcode",
    "passphrase",
    "pat",
    "pin",
    "pw",
    "pwd",
    "salt",
    "session",
    "sid",
    "sig",
    "signature",
    "webhook",
];
/// or ends in one of these, as `apikey` and `PGPASSWORD` do,
const ENDINGS: &[&str] = &["key", "keys", "passwd", "password", "secret", "secrets", "token"];
/// unless its last word says that it only describes the secret.
const DESCRIPTIONS: &[&str] = &["dir", "enabled", "file", "method", "mode", "path", "timeout", "ttl", "type"];
/// The headers whose values are kept. People give any name to a header that carries a key.
const PLAIN_HEADERS: &[&str] = &["agent", "language", "readonly", "region", "toolsets", "version"];
const SCHEMES: &[&str] = &["bearer ", "basic ", "token "];
const TOKEN_PREFIXES: &[&str] =
    &["ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "sk-", "sk_", "xoxb-", "xoxp-", "AKIA", "AIza", "ntn_", "eyJ"];

/// A secret's place in a value, and the name beside it.
pub type Span<'a> = (Range<usize>, Option<&'a str>);

pub fn is_secret_name(name: &str) -> bool {
    let words = words(name);
    let is_secret = |word: &String| WORDS.contains(&&**word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    words.iter().any(is_secret)
        && words.first().is_some_and(|first| first != "no")
        && words.last().is_some_and(|last| !DESCRIPTIONS.contains(&&**last))
}

pub fn is_secret_header(name: &str) -> bool {
    is_secret_name(name) || !words(name).last().is_some_and(|last| PLAIN_HEADERS.contains(&&**last))
}

/// The words of `api-key`, `API_KEY` or `apiKey`, in lower case.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (letter, before) in name.chars().zip(std::iter::once(' ').chain(name.chars())) {
        if letter.is_ascii_uppercase() && before.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// All of a value that is known to be secret, but for a leading `Bearer` or the like.
pub fn whole(text: &str) -> Vec<Span<'_>> {
    let is_setting = ["", "true", "false", "0", "1", "none"].iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_setting { Vec::new() } else { vec![(after_scheme(text, 0)..text.len(), None)] }
}

/// The secrets inside a value, in order and apart from each other.
pub fn within(text: &str) -> Vec<Span<'_>> {
    let mut found: Vec<Span> = url_passwords(text).chain(assignments(text)).chain(tokens(text)).collect();
    found.retain(|(range, _)| !range.is_empty());
    // A `$` that was left in front would escape the reference that takes the secret's place.
    found.iter_mut().for_each(|(range, _)| range.start = text[..range.start].trim_end_matches('$').len());
    found.sort_by_key(|(range, _)| range.start);
    found.dedup_by(|(next, _), (kept, _)| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    found
}

/// The password in `postgres://ann:password@db`, even with a `/` or an `@` that should have been escaped.
fn url_passwords(text: &str) -> impl Iterator<Item = Span<'_>> {
    text.match_indices("://").filter_map(|(at, _)| {
        let start = at + "://".len();
        let url = text[start..].split(char::is_whitespace).next()?;
        let (user, password) = url[..url.rfind('@')?].split_once(':')?;
        let is_port = password.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        let start = start + user.len() + 1;
        (!user.contains('/') && !is_port).then_some((start..start + password.len(), Some("password")))
    })
}

/// The values in `token=x`, `"token": "x"`, `Authorization: Bearer x` and `--token x`.
fn assignments(text: &str) -> impl Iterator<Item = Span<'_>> {
    runs(text, "_-").filter(|name| is_secret_name(&text[name.clone()])).filter_map(|range| {
        let (name, rest) = (&text[range.clone()], text[range.end..].trim_start_matches(['"', '\'', '\\']));
        let value = match rest.trim_start().strip_prefix(['=', ':']) {
            Some(value) if !value.starts_with("//") && !text[..range.start].ends_with("://") => value,
            None if name.starts_with("--") && !rest.trim_start().starts_with('-') => rest.strip_prefix(' ')?,
            _ => return None,
        };
        let value = value.trim_start();
        let quote = value.chars().next().filter(|first| "\"'".contains(*first));
        let start = text.len() - value.len() + usize::from(quote.is_some());
        let start = after_scheme(text, start);
        let length = match quote {
            Some(quote) => text[start..].find(quote),
            // What is all one assignment, as `--token=x` is, has nothing after its value.
            None if range.start == 0 && !text.contains(';') => None,
            None => text[start..].find(|letter: char| letter.is_whitespace() || "&;\"'".contains(letter)),
        };
        let end = length.map_or(text.len(), |length| start + length);
        (!whole(&text[start..end]).is_empty()).then_some((start..end, Some(name)))
    })
}

/// What looks random. Hashes that pin a version, and the names in a path, are no secrets.
fn tokens(text: &str) -> impl Iterator<Item = Span<'_>> {
    let is_one_word = runs(text, "_-.+/=").next() == Some(0..text.len()) && !text.starts_with('-');
    let is_pin = |start: usize| ["sha256:", "@", "#"].iter().any(|mark| text[..start].ends_with(mark));
    let random = runs(text, "_-.+%").filter(move |run| looks_random(&text[run.clone()]) && !is_pin(run.start));
    random.filter(|_| !is_path(text)).map(move |run| (if is_one_word { 0..text.len() } else { run }, None))
}

pub fn is_path(text: &str) -> bool {
    let is_absolute = text.starts_with('/') && !text.contains(['+', '=']);
    is_absolute || ["./", "../", "~/"].iter().any(|start| text.starts_with(start)) || text.get(1..3) == Some(":\\")
}

fn looks_random(run: &str) -> bool {
    let has = |text: &str, test: fn(&u8) -> bool| text.as_bytes().iter().any(test);
    let is_mixed = |piece: &str| {
        piece.len() >= 16 && has(piece, u8::is_ascii_digit) && has(piece, u8::is_ascii_alphabetic)
            || piece.len() >= 20 && words(piece).len() * 4 > piece.len()
    };
    let is_uuid = run.len() == 36 && run.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let is_issued = run.len() >= 12 && TOKEN_PREFIXES.iter().any(|prefix| run.starts_with(prefix));
    is_uuid || is_issued || runs(run, "").any(|piece| is_mixed(&run[piece]))
}

fn after_scheme(text: &str, start: usize) -> usize {
    let leads =
        |scheme: &&&str| text.get(start..start + scheme.len()).is_some_and(|lead| lead.eq_ignore_ascii_case(scheme));
    start + SCHEMES.iter().find(leads).map_or(0, |scheme| scheme.len())
}

/// The longest stretches of letters, digits and `others`.
fn runs<'a>(text: &'a str, others: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let pieces = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !others.contains(letter));
    pieces.filter(|piece| !piece.is_empty()).filter_map(|piece| text.substr_range(piece)).map(Range::from)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn secrets_are_found_by_name_and_by_shape() {
        let cases: &[(&str, &[&str])] = &[
            ("postgres://ann:p@ss/w@db:5432/app", &["p@ss/w"]),
            ("redis://token:hunter2@cache", &["hunter2"]),
            ("https://example.com/mcp?region=eu&apiKey=abc&x=1", &["abc"]),
            ("https://example.com/s/Zm9vYmFyMTIzNDU2Nzg5/mcp", &["Zm9vYmFyMTIzNDU2Nzg5"]),
            ("--api-key=two words&more", &["two words&more"]),
            ("Authorization: Bearer abc", &["abc"]),
            (r#"{"Authorization": "Bearer abc", "Version": "2"}"#, &["abc"]),
            ("Server=db;Password=abc;User=ann", &["abc"]),
            ("exec server --token abc --verbose", &["abc"]),
            ("PGPASSWORD='a b' psql", &["a b"]),
            ("ab/cdEFgh12ijKLmn34op+q==", &["ab/cdEFgh12ijKLmn34op+q=="]),
            ("sk-not-a-real-key", &["sk-not-a-real-key"]),
        ];
        for (text, expected) in cases {
            let found: Vec<_> = within(text).into_iter().map(|(range, _)| &text[range]).collect();
            assert_eq!(found, *expected, "in {text}");
        }
    }

    #[test]
    fn ordinary_values_are_left_alone() {
        let plain = [
            "@modelcontextprotocol/server-filesystem@2025.8.21",
            "/nix/store/0c5b1x9v8m2k4j7h3g6f5d4s3a2q1w0e-node/bin/node",
            "ghcr.io/acme/server@sha256:0123456789abcdef0123456789abcdef",
            "http://localhost:8080/@acme/mcp",
            "https://auth:8443/mcp",
            "--no-auth",
            "--auth-type=oauth",
            "--max-tokens=100",
            "GITHUB_PERSONAL_ACCESS_TOKEN",
            "enableExperimentalFeatures",
        ];
        for text in plain {
            assert_eq!(within(text), [], "in {text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn spans_are_ordered_slices_of_any_text(text in r#"(token|--key|://|Bearer |[=:@/"' é;&]|a1b2c3d4e5){0,16}"#) {
            let mut end = 0;
            for (range, _) in within(&text) {
                prop_assert!(range.start >= end && text.get(range.clone()).is_some());
                end = range.end;
            }
        }
    }
}
