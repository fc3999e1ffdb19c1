//! Values with placeholders that are filled in for each caller or instance.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::{Isolation, Mistake, reader, values};
use crate::identity::Caller;
use crate::wire::{Code, Failure};

const LONGEST_VALUE: usize = 255;
const LONGEST_HEADER_VALUE: usize = 8192;

/// Text that may hold secrets, so `Debug` shows only its placeholders.
#[derive(Clone, PartialEq)]
pub struct Template {
    parts: Vec<Part>,
    in_header: bool,
}

#[derive(Clone, PartialEq)]
enum Part {
    Text(String),
    Slot(Placeholder),
}

#[derive(Clone, PartialEq)]
enum Placeholder {
    InstanceDir,
    Tenant,
    User,
    Claim(String),
}

impl Template {
    pub fn fill(&self, caller: Option<&Caller>, instance_dir: Option<&Path>) -> Result<String, Failure> {
        let mut filled = String::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => filled.push_str(text),
                Part::Slot(slot) => filled.push_str(&self.value(slot, caller, instance_dir)?),
            }
        }
        Ok(filled)
    }

    pub fn uses_caller(&self) -> bool {
        self.slots().any(|slot| *slot != Placeholder::InstanceDir)
    }

    pub fn uses_instance_dir(&self) -> bool {
        self.slots().any(|slot| *slot == Placeholder::InstanceDir)
    }

    /// Whether two users of one tenant can get different values.
    pub fn uses_user(&self) -> bool {
        self.slots().any(|slot| matches!(slot, Placeholder::User | Placeholder::Claim(_)))
    }

    /// The text before the first placeholder.
    pub fn literal_prefix(&self) -> &str {
        if let Some(Part::Text(text)) = self.parts.first() { text } else { "" }
    }

    /// The text, if there is no placeholder in it.
    pub fn as_literal(&self) -> Option<&str> {
        match &self.parts[..] {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub(super) fn into_header(self) -> Result<Self, Mistake> {
        if self.uses_instance_dir() {
            return Err(Mistake::new("${instance.dir} works only for a server with `command`"));
        }
        if self.texts().any(|text| text.contains(char::is_control)) {
            return Err(Mistake::new("a header cannot hold a line break or another control character"));
        }
        Ok(Self { in_header: true, ..self })
    }

    /// Makes a relative path start from `folder`.
    pub(super) fn anchor(&mut self, folder: &Path) {
        let start = format!("{}{}", folder.display(), std::path::MAIN_SEPARATOR);
        match self.parts.first_mut() {
            Some(Part::Slot(Placeholder::InstanceDir)) => {}
            Some(Part::Text(text)) if Path::new(text).is_absolute() => {}
            Some(Part::Text(text)) => text.insert_str(0, &start),
            _ => self.parts.insert(0, Part::Text(start)),
        }
    }

    /// An instance is started once for all who share it, so it cannot hold what differs between them.
    pub(super) fn validate(&self, isolation: Isolation) -> Result<(), Mistake> {
        if self.texts().any(|text| text.contains('\0')) {
            return Err(Mistake::new("the value holds a NUL character"));
        }
        let finer = self.slots().find_map(|slot| match (slot, isolation) {
            (Placeholder::Tenant, Isolation::Shared) => Some((slot, "tenant")),
            (Placeholder::User | Placeholder::Claim(_), Isolation::Shared | Isolation::Tenant) => Some((slot, "user")),
            _ => None,
        });
        finer.map_or(Ok(()), |(slot, needed)| {
            let isolation = isolation.name();
            Err(Mistake::new(format!(
                "{slot} differs between callers who share an instance under `isolation: {isolation}`; \
                 use `isolation: {needed}`"
            )))
        })
    }

    fn value<'a>(
        &self,
        slot: &Placeholder,
        caller: Option<&'a Caller>,
        instance_dir: Option<&'a Path>,
    ) -> Result<Cow<'a, str>, Failure> {
        let refusal = |why: &str| Failure::new(Code::Refused, format!("This server needs {slot}, {why}"));
        let value = match (slot, caller) {
            (Placeholder::InstanceDir, _) => {
                return instance_dir.map(Path::to_string_lossy).ok_or_else(|| refusal("and there is no instance."));
            }
            (_, None) => return Err(refusal("and there is no caller.")),
            (Placeholder::Tenant, Some(caller)) => Some(caller.tenant.as_str().into()),
            (Placeholder::User, Some(caller)) => Some(caller.identity.subject.as_str().into()),
            (Placeholder::Claim(name), Some(caller)) => match caller.identity.claim(name) {
                Some(Value::Array(items)) if self.in_header => comma_separated(items).map(Cow::Owned),
                claim => claim.and_then(super::tenant::claim_text),
            },
        };
        match value {
            None => Err(refusal("which your credential does not carry as a single value.")),
            Some(value) if self.in_header && !fits_header(&value) => Err(refusal("and yours cannot go in a header.")),
            Some(value) if !self.in_header && !fits_command(&value) => {
                Err(refusal("and yours does not match [A-Za-z0-9][A-Za-z0-9_.@-]*."))
            }
            Some(value) => Ok(value),
        }
    }

    fn slots(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().filter_map(|part| if let Part::Slot(slot) = part { Some(slot) } else { None })
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        self.parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(text) } else { None })
    }
}

fn comma_separated(items: &[Value]) -> Option<String> {
    let texts = items.iter().map(|item| super::tenant::claim_text(item).filter(|text| !text.contains(',')));
    Some(texts.collect::<Option<Vec<_>>>()?.join(","))
}

/// Servers trim a header, so a value with space around it would pass for another.
fn fits_header(value: &str) -> bool {
    (1..=LONGEST_HEADER_VALUE).contains(&value.len()) && value.trim() == value && !value.contains(char::is_control)
}

/// Such a value is never an option, a second word or a way out of a folder.
fn fits_command(value: &str) -> bool {
    value.len() <= LONGEST_VALUE
        && value.starts_with(|first: char| first.is_ascii_alphanumeric())
        && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.@-".contains(&byte))
}

impl Placeholder {
    fn parse(name: &str) -> Result<Self, Mistake> {
        match (name, name.strip_prefix("caller.claims.")) {
            ("instance.dir", _) => Ok(Self::InstanceDir),
            ("caller.tenant", _) => Ok(Self::Tenant),
            ("caller.user", _) => Ok(Self::User),
            (_, Some(claim)) if !claim.is_empty() => Ok(Self::Claim(claim.to_owned())),
            _ => {
                let known = ["instance.dir", "caller.tenant", "caller.user", "caller.claims.NAME"];
                Err(Mistake::unknown(&format!("placeholder ${{{name}}}"), name, known))
            }
        }
    }
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InstanceDir => f.write_str("${instance.dir}"),
            Self::Tenant => f.write_str("${caller.tenant}"),
            Self::User => f.write_str("${caller.user}"),
            Self::Claim(name) => write!(f, "${{caller.claims.{name}}}"),
        }
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            Part::Text(_) => f.write_str("…"),
            Part::Slot(slot) => write!(f, "{slot}"),
        })
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pieces: Vec<String> = values::marked(deserializer, reader::PIECES)?;
        let mut parts = Vec::new();
        for (index, piece) in pieces.into_iter().enumerate() {
            if index % 2 == 1 {
                parts.push(Part::Slot(Placeholder::parse(&piece).map_err(de::Error::custom)?));
            } else if !piece.is_empty() {
                parts.push(Part::Text(piece));
            }
        }
        Ok(Self { parts, in_header: false })
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "number", "boolean"],
            "description": "Text, which may hold `${instance.dir}`, `${caller.tenant}`, `${caller.user}` and \
                `${caller.claims.NAME}`. A number or boolean is taken as it was typed.",
        })
    }
}
