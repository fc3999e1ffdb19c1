//! Rewrites one value: the host's references become ours, and secrets become references.

use serde_json::Value;

use super::hosts::{Entry, HostFile, Syntax};
use super::secrets;
use super::variables::{Variables, variable_name};
use crate::config::{escape, is_variable_name};

/// While secrets are looked for, this character stands for each reference.
const MARK: char = '\0';

pub struct Rewriter<'a> {
    pub host: &'a HostFile,
    pub entry: &'a Entry,
    pub server: &'a str,
    pub variables: &'a mut Variables,
}

/// Where a value stands.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The host's key, such as `env`.
    pub field: &'a str,
    /// The name of the variable, header or flag that the value is for.
    pub name: Option<&'a str>,
    /// Whether that name marks all of the value as secret.
    pub is_secret: bool,
}

impl<'a> Place<'a> {
    pub fn of(field: &'a str) -> Self {
        Self { field, name: None, is_secret: false }
    }

    fn describe(&self, entry: &Entry) -> String {
        let name = self.name.map(|name| format!(" {name:?}")).unwrap_or_default();
        format!("`{}`{name} of {}", self.field, entry.label())
    }
}

impl Rewriter<'_> {
    pub fn rewrite(&mut self, text: &str, place: Place) -> Result<String, String> {
        if text.contains(MARK) {
            return Err(format!("`{}` holds a NUL character", place.field));
        }
        let (marked, references) = self.mark(text, place)?;
        let is_whole = place.is_secret && references.is_empty();
        let spans = if is_whole { secrets::whole(&marked) } else { secrets::within(&marked) };
        let mut references = references.into_iter();
        let (mut out, mut copied) = (String::new(), 0);
        let mut append = |text: &str, convert: &mut dyn FnMut(&str) -> String| {
            for (index, piece) in text.split(MARK).enumerate() {
                out.extend(references.by_ref().take(usize::from(index > 0)));
                if !piece.is_empty() {
                    out.push_str(&convert(piece));
                }
            }
        };
        for (range, name) in spans {
            append(&marked[copied..range.start], &mut escape);
            let named = name.or(place.name).unwrap_or("secret");
            append(&marked[range.clone()], &mut |secret| self.hide(secret, named, place));
            copied = range.end;
        }
        append(&marked[copied..], &mut escape);
        Ok(out)
    }

    /// A reference to a new variable that is to hold `secret`.
    pub fn hide(&mut self, secret: &str, name: &str, place: Place) -> String {
        let meaning = format!("the secret in {}", place.describe(self.entry));
        format!("${{{}}}", self.variables.replace(self.server, name, secret, meaning))
    }

    /// A reference to a variable that the host also took from its environment.
    pub fn variable(&mut self, name: &str, place: Place) -> String {
        self.variables.require(name, format!("used in {}", place.describe(self.entry)));
        format!("${{{name}}}")
    }

    /// The text with a mark for each reference, and those references in our syntax.
    fn mark(&mut self, text: &str, place: Place) -> Result<(String, Vec<String>), String> {
        let (mut marked, mut references, mut rest) = (String::new(), Vec::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            marked.push_str(before);
            let found = match after.strip_prefix('{').and_then(|inner| inner.split_once('}')) {
                Some((inner, after)) => self.braced(inner, place)?.map(|ours| (ours, after)),
                None => self.bare(&marked, after, place),
            };
            marked.push(if found.is_some() { MARK } else { '$' });
            rest = found.as_ref().map_or(after, |(_, after)| after);
            references.extend(found.map(|(ours, _)| ours));
        }
        Ok((marked + rest, references))
    }

    fn braced(&mut self, inner: &str, place: Place) -> Result<Option<String>, String> {
        if self.is_left_to_server(inner, place) {
            return Ok(is_variable_name(inner).then(|| format!("$${{{inner}}}")));
        }
        let workspace = self.entry.workspace.as_deref();
        let name = inner.trim_prefix("env:");
        let (name, default) = name.split_once(":-").map_or((name, None), |(name, default)| (name, Some(default)));
        Ok(Some(match (name, inner.split_once(':')) {
            ("userHome", _) => if cfg!(windows) { "${USERPROFILE}" } else { "${HOME}" }.to_owned(),
            ("/" | "pathSeparator", _) => std::path::MAIN_SEPARATOR.to_string(),
            ("workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR", _) => match workspace {
                Some(folder) => escape(&folder.to_string_lossy()),
                None => self.variable("WORKSPACE_FOLDER", place),
            },
            ("workspaceFolderBasename", _) => match workspace.and_then(|folder| folder.file_name()) {
                Some(name) => escape(&name.to_string_lossy()),
                None => self.variable("WORKSPACE_NAME", place),
            },
            (_, Some(("input", id))) => self.input(id, place),
            (_, Some((kind @ ("command" | "config" | "workspaceFolder"), _))) => {
                return Err(format!("`{}` uses ${{{kind}:…}}, which only the editor can fill in", place.field));
            }
            _ if !is_variable_name(name) => return Ok(None),
            _ => match default.filter(|default| is_plain_default(default, name, place)) {
                Some(default) => format!("${{{name}:-{default}}}"),
                None => self.variable(name, place),
            },
        }))
    }

    /// `$NAME`. With any host, nobody means a variable or header to be just those characters.
    fn bare<'t>(&mut self, before: &str, text: &'t str, place: Place) -> Option<(String, &'t str)> {
        let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let (name, after) = text.split_at(end.unwrap_or(text.len()));
        let is_all = matches!(place.field, "env" | "headers") && matches!(before, "" | "Bearer ") && after.is_empty();
        let expands = self.host.syntax == Syntax::BracesAndBare;
        // In lower case it is more likely to be part of a password.
        let is_upper = name == name.to_ascii_uppercase();
        let is_reference = if is_all { is_upper } else { expands && (is_upper || !place.is_secret) };
        match is_variable_name(name) {
            true if is_reference && !self.is_left_to_server(name, place) => Some((self.variable(name, place), after)),
            // It is for a shell, and no secret.
            true if is_upper && place.field == "args" && !place.is_secret => Some((format!("${name}"), after)),
            _ => None,
        }
    }

    /// Shells and `mcp-remote` fill in their own arguments, from the `env` that is set beside them.
    fn is_left_to_server(&self, name: &str, place: Place) -> bool {
        let is_its_own = self.entry.settings["env"][name].as_str().is_some_and(|value| !value.contains(name));
        self.host.syntax == Syntax::Literal || place.field == "args" && is_its_own
    }

    fn input(&mut self, id: &str, place: Place) -> String {
        let name = variable_name(id);
        let input = self.host.inputs.iter().find(|input| input["id"] == id).unwrap_or(&Value::Null);
        let default = input["default"].as_str().filter(|_| input["password"] != true);
        match default.filter(|default| is_plain_default(default, id, place)) {
            Some(default) => format!("${{{name}:-{default}}}"),
            None => {
                self.variables.require(&name, format!("what the editor asked for as {id:?}"));
                format!("${{{name}}}")
            }
        }
    }
}

fn is_plain_default(default: &str, name: &str, place: Place) -> bool {
    let is_secret = place.is_secret || secrets::is_secret_name(name) || !secrets::within(default).is_empty();
    default.is_empty() || !is_secret && !default.contains(['{', '}'])
}
