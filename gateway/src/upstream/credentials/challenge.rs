//! What a server asks for in `WWW-Authenticate`.

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

/// Scopes come from peers, and go into records, URLs and messages.
const MAX_SCOPES: usize = 100;
const LONGEST_SCOPE: usize = 256;

/// The parameters of the `Bearer` challenge.
#[derive(Debug, Default, PartialEq)]
pub struct Challenge {
    pub lacks_scope: bool,
    pub scopes: Vec<String>,
    pub resource_metadata: Option<String>,
}

impl Challenge {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut challenge = Self::default();
        for header in headers.get_all(WWW_AUTHENTICATE) {
            challenge.read(&String::from_utf8_lossy(header.as_bytes()));
        }
        challenge
    }

    fn read(&mut self, mut rest: &str) {
        let mut is_bearer = false;
        loop {
            rest = rest.trim_start_matches([' ', '\t', ',']);
            if rest.is_empty() {
                return;
            }
            let (name, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
            let Some(after) = after.trim_start().strip_prefix('=') else {
                (is_bearer, rest) = (name.eq_ignore_ascii_case("bearer"), after);
                continue;
            };
            let value;
            (value, rest) = take_value(after.trim_start());
            match name.to_ascii_lowercase().as_str() {
                _ if !is_bearer => {}
                "error" => self.lacks_scope = value == "insufficient_scope",
                "scope" => self.scopes = scopes(value.split(' ')),
                "resource_metadata" => self.resource_metadata = Some(value),
                _ => {}
            }
        }
    }
}

/// A token or a quoted string, and what follows it.
fn take_value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find([' ', ',']).unwrap_or(text.len()));
        return (value.to_owned(), rest);
    };
    let (mut value, mut letters) = (String::new(), quoted.chars());
    while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
        value.extend(if letter == '\\' { letters.next() } else { Some(letter) });
    }
    (value, letters.as_str())
}

/// The well-formed ones (RFC 6749 3.3), each once.
pub fn scopes(all: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let is_fit = |scope: &String| {
        (1..=LONGEST_SCOPE).contains(&scope.len())
            && scope.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
    };
    let distinct: indexmap::IndexSet<_> = all.into_iter().map(|scope| scope.as_ref().into()).filter(is_fit).collect();
    distinct.into_iter().take(MAX_SCOPES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(header: &str) -> Challenge {
        let mut challenge = Challenge::default();
        challenge.read(header);
        challenge
    }

    #[test]
    fn only_the_bearer_challenge_counts_however_it_is_spelled() {
        let expected = Challenge {
            lacks_scope: true,
            scopes: vec!["a:b".into(), "c".into()],
            resource_metadata: Some("https://s.example/m?a=b".into()),
        };
        for header in [
            r#"Bearer error="insufficient_scope", scope="a:b c", resource_metadata="https://s.example/m?a=b""#,
            r#"Negotiate YQ==, bearer Scope = "a:b  c c",ERROR=insufficient_scope resource_metadata=https://s.example/m?a=b"#,
            r#"Bearer scope="a:b c", error="insufficient_scope", error_description="no \", scope=\"x\"",
               resource_metadata="https://s.example/m?a=b", DPoP scope="other""#
                .replace('\n', "")
                .as_str(),
        ] {
            assert_eq!(read(header), expected, "{header}");
        }
        assert_eq!(read(r#"Basic realm="Bearer scope=x", scope="y""#), Challenge::default());
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_header_gives_only_scopes_that_are_safe_to_show(rest in r#"(scope|[ ,="\\<é\t]|\PC){0,40}"#) {
            for scope in read(&format!("Bearer scope=\"{rest}")).scopes {
                assert!(!scope.is_empty() && scope.bytes().all(|byte| byte.is_ascii_graphic()));
            }
        }
    }
}
