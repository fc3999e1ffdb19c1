//! Turns names, descriptions and queries into the terms that search compares.

use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use rust_stemmers::{Algorithm, Stemmer};

const LONGEST_WORD: usize = 40;

static STOP_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let words = "a about am an and any are as at be been by can could did do does for from has have i if in into is it \
        its me my of on or our please should so some something that the their them there these this those to us was \
        we were will with would you your";
    words.split(' ').collect()
});

/// Words that people use for the same action or thing. The file opens with its format.
const SYNONYMS: &str = include_str!("synonyms.txt");

static RELATED: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let mut related = HashMap::<_, Vec<_>>::default();
    for line in SYNONYMS.lines().filter(|line| !line.starts_with('#')) {
        let (asked, found) = line.split_once('>').unwrap_or((line, line));
        let found = terms(found);
        for term in terms(&asked.replace('_', "")) {
            related.entry(term.clone()).or_default().extend(found.iter().filter(|other| **other != term).cloned());
        }
    }
    related
});

/// The stems of the words that carry meaning. `readFile` counts both whole and as two words.
pub fn terms(text: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let words = words(text).flat_map(with_parts).map(str::to_lowercase);
    let is_kept = |word: &String| {
        let is_long_enough = word.len() > 1;
        is_long_enough && word.len() <= LONGEST_WORD && !STOP_WORDS.contains(word.as_str())
    };
    words.filter(is_kept).map(|word| stemmer.stem(&word).into_owned()).collect()
}

/// A query's terms, then each two neighbours as one word, so that "time zone" finds `timezone`.
pub fn query_terms(query: &str) -> Vec<String> {
    let joined = words(query).zip(words(query).skip(1)).flat_map(|(first, second)| [first, second, " "]);
    [terms(query), terms(&joined.collect::<String>().to_lowercase())].concat()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

pub fn related(term: &str) -> &'static [String] {
    RELATED.get(term).map_or(&[], Vec::as_slice)
}

/// The word, then its parts if it has several. Scripts without spaces have a part for each character.
fn with_parts(word: &str) -> Vec<&str> {
    const FIRST_UNSPACED: char = '\u{2e80}';
    // A capitalised word is a name such as `GitHub`, whose parts mean something else.
    let is_camel_case = word.starts_with(char::is_lowercase);
    let pairs = word.chars().zip(word.char_indices().skip(1));
    let starts_part = |before: char, letter: char| {
        is_camel_case && before.is_lowercase() && letter.is_uppercase() || before.max(letter) >= FIRST_UNSPACED
    };
    let (mut parts, mut start) = (vec![word], 0);
    for (_, (at, _)) in pairs.filter(|(before, (_, letter))| starts_part(*before, *letter)) {
        parts.push(&word[std::mem::replace(&mut start, at)..at]);
    }
    parts.extend((start > 0).then(|| &word[start..]));
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_in_any_style_and_text_in_any_script_become_terms() {
        assert_eq!(terms("Lists the open_issues of a GitHub-repo"), ["list", "open", "issu", "github", "repo"]);
        assert_eq!(terms("readFiles"), ["readfil", "read", "file"]);
        assert_eq!(terms("天气 Größe"), ["天气", "天", "气", "größe"]);
    }

    #[test]
    fn neighbours_in_a_query_also_count_as_one_word() {
        assert_eq!(query_terms("Check  Out"), ["check", "out", "checkout"]);
        assert_eq!(related(&query_terms("sea level")[2]), terms("elevation"));
    }

    #[test]
    fn a_synonym_with_an_arrow_works_one_way() {
        assert_eq!(related("mkdir"), terms("create directory"));
        assert!(related("folder").contains(&"directori".into()) && related("directori").contains(&"folder".into()));
        assert!(!related("directori").contains(&"mkdir".into()));
    }
}
