//! Mistakes in the file: what is wrong, where, and what to write instead.

use std::fmt;
use std::path::PathBuf;

use serde::de::{Expected, Unexpected};

/// Why a file did not load.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    /// Absent when the configuration came from the command line.
    pub file: Option<PathBuf>,
    pub line: Option<usize>,
    /// The keys that lead to the mistake, joined by dots.
    pub key: String,
    pub cause: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, _) => {}
        }
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

/// A mistake within a section. The loader finds its line from its keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Mistake {
    /// Outermost first; a position in a list counts from 0.
    pub(super) keys: Vec<String>,
    pub(super) cause: String,
}

impl Mistake {
    /// A mistake in the section as a whole. The cause never quotes a value that could be a secret.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { keys: Vec::new(), cause: cause.into() }
    }

    /// A mistake in one key of the section.
    pub fn at(key: impl ToString, cause: impl Into<String>) -> Self {
        Self::new(cause).under(key)
    }

    /// `name` is none of the `known` names of `what`.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(format!("unknown {what}{}", suggestion(name, known)))
    }

    /// The same mistake, seen from the section that holds `key`.
    pub fn under(mut self, key: impl ToString) -> Self {
        self.keys.insert(0, key.to_string());
        self
    }

    /// Fails at the first of the keys whose value is 0.
    pub(super) fn refuse_zeroes<'a>(keys: impl IntoIterator<Item = (&'a str, bool)>) -> Result<(), Self> {
        match keys.into_iter().find(|(_, is_zero)| *is_zero) {
            Some((key, _)) => Err(Self::at(key, "must be more than 0")),
            None => Ok(()),
        }
    }

    /// The keys, joined by dots. A key such as `TOKEN=…` or `Authorization:Bearer …` has swallowed its value.
    pub(super) fn path(&self) -> String {
        let shown =
            self.keys.iter().map(|key| match key.find(['=', ':']).filter(|at| !key[*at..].starts_with("://")) {
                Some(at) => format!("{}…", &key[..=at]),
                None => key.clone(),
            });
        shown.collect::<Vec<_>>().join(".")
    }
}

/// Names the nearest valid word, or else lists them.
fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 12;
    let known: Vec<&str> = known.into_iter().collect();
    let name = name.to_lowercase();
    let likeness = |word: &str| {
        let contained = name.len().min(word.len()) > 2 && (name.contains(word) || word.contains(&name));
        strsim::normalized_damerau_levenshtein(&name, word) + if contained { 0.3 } else { 0.0 }
    };
    match known.iter().map(|word| (likeness(word), word)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        None => "; there are none".into(),
        Some((score, word)) if score >= 0.6 => format!("; did you mean `{word}`?"),
        Some((score, word)) if known.len() > LISTED && score >= 0.4 => format!("; the nearest is `{word}`"),
        Some(_) if known.len() > LISTED => "; none of the valid ones is like it".into(),
        Some(_) => format!("; expected one of `{}`", known.join("`, `")),
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Mistake {}

// Serde's own wording quotes the value, which may be a secret.
impl serde::de::Error for Mistake {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause.to_string())
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Seq => "a list",
            Unexpected::Map => "a mapping",
            Unexpected::Unit => "no value",
            _ => "a single value",
        };
        Self::new(format!("expected {expected}, found {found}"))
    }

    fn invalid_value(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {expected}"))
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("value", name, known.iter().copied())
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("key", name, known.iter().copied())
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("`{name}` is required"))
    }
}
