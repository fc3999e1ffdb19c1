//! Matching names against patterns in which `*` stands for any text.

use foldhash::HashSet;

use crate::config::Patterns;

/// Patterns with their exceptions.
pub struct Matcher {
    pub included: PatternSet,
    pub excepted: PatternSet,
}

/// Exact names are looked up, so a long list of them costs no more than a short one.
#[derive(Default)]
pub struct PatternSet {
    pub exact: HashSet<String>,
    pub wild: Vec<String>,
}

impl Matcher {
    pub fn new(patterns: &Patterns) -> Self {
        Self { included: patterns.included().collect(), excepted: patterns.excepted().collect() }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.included.matches(name) && !self.excepted.matches(name)
    }

    pub fn is_everything(&self) -> bool {
        self.included.is_everything() && self.excepted.is_empty()
    }

    pub fn is_nothing(&self) -> bool {
        self.included.is_empty() || self.excepted.is_everything()
    }
}

impl PatternSet {
    pub fn matches(&self, name: &str) -> bool {
        self.exact.contains(name) || self.wild.iter().any(|pattern| wildcard(pattern, name))
    }

    pub fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.wild.is_empty()
    }

    fn is_everything(&self) -> bool {
        self.wild.iter().any(|pattern| pattern.bytes().all(|byte| byte == b'*'))
    }
}

impl<T: Into<String>> FromIterator<T> for PatternSet {
    fn from_iter<I: IntoIterator<Item = T>>(patterns: I) -> Self {
        let (wild, exact): (Vec<String>, _) = patterns.into_iter().map(T::into).partition(|text| text.contains('*'));
        Self { exact: exact.into_iter().collect(), wild }
    }
}

/// Whether a setting that may be narrowed to some `tools` applies to a use, which may be of no tool.
pub fn is_among(tool: Option<&str>, tools: Option<&Matcher>) -> bool {
    tools.is_none_or(|tools| tool.is_some_and(|tool| tools.matches(tool)))
}

/// Taking the first occurrence of each inner piece is never wrong, so there is no backtracking.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let is_star = |byte| byte == b'*';
    let Some(first) = pattern.bytes().position(is_star) else { return pattern == text };
    let Some(rest) = text.strip_prefix(&pattern[..first]) else { return false };
    let last = pattern.bytes().rposition(is_star).unwrap_or(first);
    let Some(rest) = rest.strip_suffix(&pattern[last + 1..]) else { return false };
    first == last
        || pattern[first..last].split('*').try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_definition(pattern: &[char], text: &[char]) -> bool {
        match pattern.split_first() {
            None => text.is_empty(),
            Some(('*', rest)) => (0..=text.len()).any(|taken| by_definition(rest, &text[taken..])),
            Some((letter, rest)) => text.first() == Some(letter) && by_definition(rest, &text[1..]),
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 3000, ..crate::seeded() })]

        #[test]
        fn a_star_stands_for_any_text_and_nothing_else_is_special(pattern in "[aé?**]{0,6}", text in "[aé?]{0,7}") {
            let letters = |text: &str| text.chars().collect::<Vec<_>>();
            prop_assert_eq!(wildcard(&pattern, &text), by_definition(&letters(&pattern), &letters(&text)));
        }
    }
}
