//! References inside values: `${VAR}`, `${VAR:-default}` and `${file:PATH}`, and the files that values name.

use std::cell::RefCell;
use std::env::VarError;
use std::path::{Path, PathBuf};

use super::tree::Scalar;
use super::{Mistake, Secrets};
use crate::identity::Digest;

/// With secrets skipped, these replace an unset reference in turn until its setting accepts one.
/// Before them comes a hash of the reference, which passes as text, as a secret and as a key's hash.
pub const STAND_INS: &[&str] = &[
    "https://unset.invalid",
    "redis://unset.invalid",
    "unset",
    "64",
    "1MiB",
    "1m",
    "1/s",
    "false",
    "127.0.0.1:0",
    "127.0.0.1",
    "user",
    "auto",
    "all",
    "2100-01-01T00:00:00Z",
];

/// A shorter value is likelier to be a word of a message than a secret.
const SHORTEST_SECRET: usize = 6;

/// What a file's values are resolved against, and what resolving them has touched.
pub struct Expander {
    pub folder: PathBuf,
    secrets: Secrets,
    pub files: RefCell<Vec<PathBuf>>,
    /// Each reference and its value, to keep the values out of errors.
    resolved: RefCell<Vec<(String, String)>>,
}

impl Expander {
    pub fn new(folder: PathBuf, secrets: Secrets) -> Self {
        Self { folder, secrets, files: RefCell::default(), resolved: RefCell::default() }
    }

    pub fn text(&self, scalar: &Scalar) -> Result<String, Mistake> {
        let mut pieces = self.pieces(scalar)?;
        match pieces.get(1) {
            Some(name) => Err(Mistake::new(format!("${{{name}}} works only in args, env, cwd, sandbox and headers"))),
            None => Ok(pieces.remove(0)),
        }
    }

    /// Text and the names of per-caller placeholders in turn, starting and ending with text.
    /// What a reference yields is never expanded again.
    pub fn pieces(&self, scalar: &Scalar) -> Result<Vec<String>, Mistake> {
        let (mut pieces, mut text, mut rest) = (Vec::new(), String::new(), scalar.text.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                text.extend([before, "${"]);
                rest = after;
                continue;
            }
            text.push_str(before);
            let (reference, after) = after
                .split_once('}')
                .ok_or_else(|| Mistake::new("${ is never closed; write $${ for those two characters"))?;
            if reference.contains("${") {
                return Err(Mistake::new("one ${…} cannot hold another"));
            }
            if reference.starts_with("caller.") || reference.starts_with("instance.") {
                pieces.extend([std::mem::take(&mut text), reference.to_owned()]);
            } else {
                text.push_str(&self.resolve(reference, scalar)?);
            }
            rest = after;
        }
        text.push_str(rest);
        pieces.push(text);
        scalar.read_as.set(Digest::of(&pieces.iter().map(String::as_bytes).collect::<Vec<_>>()));
        Ok(pieces)
    }

    /// An absolute path. One that `is_file` must be readable, and is watched for changes.
    pub fn path(&self, scalar: &Scalar, is_file: bool) -> Result<PathBuf, Mistake> {
        let text = self.text(scalar)?;
        if text.is_empty() {
            return Err(Mistake::new("the path is empty"));
        }
        if text.contains(char::is_control) {
            return Err(Mistake::new("expected the path of a file, not its contents"));
        }
        let path = self.absolute(&text);
        if is_file {
            match self.read(&path, &scalar.text) {
                Ok(contents) => scalar.read_as.set(Digest::of(&[text.as_bytes(), &contents])),
                Err(mistake) if self.secrets == Secrets::Required => return Err(mistake),
                Err(_) => {}
            }
        }
        Ok(path)
    }

    /// Puts each reference back in place of its value.
    pub fn redact(&self, message: &str) -> String {
        let mut resolved = self.resolved.borrow_mut();
        resolved.retain(|(_, value)| value.len() >= SHORTEST_SECRET);
        resolved.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        resolved.iter().fold(message.to_owned(), |text, (name, value)| text.replace(value, &format!("${{{name}}}")))
    }

    fn resolve(&self, reference: &str, scalar: &Scalar) -> Result<String, Mistake> {
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, text)| (name, Some(text)));
        let found = match name.strip_prefix("file:") {
            Some(path) => self.file_text(path),
            None if is_variable_name(name) => std::env::var(name).map_err(|error| {
                Mistake::new(match error {
                    VarError::NotPresent => format!("the environment variable {name} is not set"),
                    VarError::NotUnicode(_) => format!("the environment variable {name} is not UTF-8"),
                })
            }),
            None => {
                return Err(Mistake::new(
                    "expected ${VAR}, ${VAR:-default} or ${file:PATH}; write $${ for those two characters",
                ));
            }
        };
        match (found, default) {
            (Ok(value), _) if !value.is_empty() || default.is_none() => {
                self.resolved.borrow_mut().push((name.to_owned(), value.clone()));
                Ok(value)
            }
            (_, Some(default)) => Ok(default.to_owned()),
            (Err(_), None) if self.secrets == Secrets::Skipped => Ok(stand_in(name, scalar)),
            (found, None) => found,
        }
    }

    fn file_text(&self, path: &str) -> Result<String, Mistake> {
        let text = String::from_utf8(self.read(&self.absolute(path), path)?)
            .map_err(|_| Mistake::new(format!("{path} is not UTF-8 text")))?;
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
    }

    /// The error gives the path as it was `written`, since a variable may hold a key in place of its path.
    fn read(&self, path: &Path, written: &str) -> Result<Vec<u8>, Mistake> {
        self.files.borrow_mut().push(path.to_owned());
        std::fs::read(path).map_err(|error| Mistake::new(format!("cannot read {written}: {error}")))
    }

    fn absolute(&self, path: &str) -> PathBuf {
        let in_home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        in_home.unwrap_or_else(|| self.folder.join(path)).components().collect()
    }
}

/// Text that is read as it is, with no reference in it.
pub fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

/// Whether `${name}` refers to an environment variable.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn stand_in(name: &str, scalar: &Scalar) -> String {
    let attempt = scalar.stand_in.get().unwrap_or(0);
    scalar.stand_in.set(Some(attempt));
    match attempt.checked_sub(1).and_then(|index| STAND_INS.get(index)) {
        Some(text) => (*text).to_owned(),
        None => format!("{0}{0}", Digest::of(&[name.as_bytes()])),
    }
}
