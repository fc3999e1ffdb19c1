//! A host's capabilities, reduced to the few that change what a server offers or asks.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::wire::revision::{APPS_EXTENSION, TASKS_EXTENSION};
use crate::wire::{Object, Raw, Revision};

const FORM: u16 = 1;
const URL: u16 = 1 << 1;
const SAMPLING: u16 = 1 << 2;
const SAMPLING_TOOLS: u16 = 1 << 3;
const SAMPLING_CONTEXT: u16 = 1 << 4;
const ROOTS: u16 = 1 << 5;
/// The host runs a question as a task, in the 2025-11-25 form.
const SAMPLING_TASKS: u16 = 1 << 6;
const ELICITATION_TASKS: u16 = 1 << 7;
const APPS: u16 = 1 << 8;
const TASKS: u16 = 1 << 9;
const QUESTIONS: u16 = APPS - 1;

/// Unknown capabilities are part of an instance's key, so their size is capped.
const MAX_UNKNOWN: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Profile {
    bits: u16,
    /// `experimental` and the extensions that we do not know, as JSON with sorted keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unknown: Option<std::sync::Arc<str>>,
}

impl Profile {
    pub(super) fn of(revision: Revision, capabilities: &Raw, keep_unknown: bool) -> Self {
        let Some(all) = capabilities.object().filter(|all| !all.is_empty()) else { return Self::default() };
        let has = |path: &[&str]| {
            let found =
                path[1..].iter().fold(all.get(path[0]).cloned(), |value, key| value?.object()?.get(key).cloned());
            found.is_some_and(|value| value.is_object())
        };
        let (modern, url) = (revision.is_modern(), has(&["elicitation", "url"]));
        let bits = [
            // An elicitation capability that names no mode means forms.
            (FORM, has(&["elicitation"]) && (!url || has(&["elicitation", "form"]))),
            (URL, url),
            (SAMPLING, has(&["sampling"])),
            (SAMPLING_TOOLS, has(&["sampling", "tools"])),
            (SAMPLING_CONTEXT, has(&["sampling", "context"])),
            (ROOTS, has(&["roots"])),
            (SAMPLING_TASKS, !modern && has(&["tasks", "requests", "sampling", "createMessage"])),
            (ELICITATION_TASKS, !modern && has(&["tasks", "requests", "elicitation", "create"])),
            (APPS, has(&["extensions", APPS_EXTENSION])),
            (TASKS, modern && has(&["extensions", TASKS_EXTENSION])),
        ];
        let bits = bits.into_iter().filter(|(_, set)| *set).map(|(bit, _)| bit).sum();
        Self { bits, unknown: keep_unknown.then(|| unknown(&all)).flatten() }
    }

    /// The capabilities to declare to a server of `revision`.
    pub fn capabilities(&self, revision: Revision) -> Raw {
        let mut all = self.unknown.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(json!({}));
        let legacy = !revision.is_modern();
        let mut declare = |bit, path: &[&str], value: Value| {
            if self.has(bit) {
                *path.iter().fold(&mut all, |within, key| &mut within[key]) = value;
            }
        };
        declare(FORM, &["elicitation", "form"], json!({}));
        declare(URL, &["elicitation", "url"], json!({}));
        declare(SAMPLING, &["sampling"], json!({}));
        declare(SAMPLING_TOOLS, &["sampling", "tools"], json!({}));
        declare(SAMPLING_CONTEXT, &["sampling", "context"], json!({}));
        declare(ROOTS, &["roots"], if legacy { json!({ "listChanged": true }) } else { json!({}) });
        declare(APPS, &["extensions", APPS_EXTENSION], json!({ "mimeTypes": ["text/html;profile=mcp-app"] }));
        if legacy {
            declare(SAMPLING_TASKS, &["tasks", "requests", "sampling", "createMessage"], json!({}));
            declare(ELICITATION_TASKS, &["tasks", "requests", "elicitation", "create"], json!({}));
            declare(SAMPLING_TASKS | ELICITATION_TASKS, &["tasks", "cancel"], json!({}));
        } else {
            declare(TASKS, &["extensions", TASKS_EXTENSION], json!({}));
        }
        Raw::of(&all)
    }

    /// Whether the host declared that it answers this request.
    pub fn answers(&self, method: &str, params: &Object) -> bool {
        match method {
            "elicitation/create" if params.is("mode", "url") => self.has(URL),
            "elicitation/create" => self.has(FORM),
            "sampling/createMessage" => self.has(SAMPLING),
            "roots/list" => self.has(ROOTS),
            "tasks/get" | "tasks/result" | "tasks/cancel" => self.has(SAMPLING_TASKS | ELICITATION_TASKS),
            // We are the server's peer, so we answer it ourselves.
            "ping" => false,
            _ => self.has_unknown(),
        }
    }

    pub fn has_roots(&self) -> bool {
        self.has(ROOTS)
    }

    pub fn has_tasks_extension(&self) -> bool {
        self.has(TASKS)
    }

    pub fn has_unknown(&self) -> bool {
        self.unknown.is_some()
    }

    pub fn without_unknown(&self) -> Self {
        Self { bits: self.bits, unknown: None }
    }

    pub(super) fn without_roots(self) -> Self {
        self.without(ROOTS)
    }

    pub(super) fn without_questions(self) -> Self {
        self.without(QUESTIONS)
    }

    pub(super) fn without_tasks_extension(self) -> Self {
        self.without(TASKS)
    }

    fn without(self, bits: u16) -> Self {
        Self { bits: self.bits & !bits, ..self }
    }

    fn has(&self, bits: u16) -> bool {
        self.bits & bits != 0
    }
}

fn unknown(capabilities: &Object) -> Option<std::sync::Arc<str>> {
    let mut unknown = Map::new();
    for key in ["experimental", "extensions"] {
        let small = capabilities.get(key).filter(|members| members.bytes().len() <= MAX_UNKNOWN);
        let Some(mut members) = small.and_then(Raw::to::<Map<String, Value>>) else { continue };
        members.retain(|name, _| name != APPS_EXTENSION && name != TASKS_EXTENSION);
        if !members.is_empty() {
            unknown.insert(key.to_owned(), members.into());
        }
    }
    let mut unknown = Value::from(Some(unknown).filter(|unknown| !unknown.is_empty())?);
    unknown.sort_all_objects();
    Some(unknown.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(capabilities: &'static str, keep_unknown: bool) -> Profile {
        Profile::of(Revision::LAST_LEGACY, &Raw::literal(capabilities), keep_unknown)
    }

    #[test]
    fn hosts_that_a_server_cannot_tell_apart_have_one_profile() {
        let plain = profile(r#"{"elicitation":{},"roots":{}}"#, true);
        assert_eq!(
            plain,
            profile(r#"{"roots":{"listChanged":true},"elicitation":{"form":{}},"experimental":{}}"#, true)
        );
        assert_eq!(plain, profile(r#"{"elicitation":{},"roots":{},"extensions":{"a/b":{}}}"#, false));
        assert_ne!(plain, profile(r#"{"elicitation":{"url":{}},"roots":{}}"#, true));
    }

    #[test]
    fn what_is_declared_to_a_server_reduces_to_the_same_profile() {
        let full = profile(r#"{"elicitation":{"url":{}},"sampling":{"tools":{}},"extensions":{"a/b":{"c":1}}}"#, true);
        assert_eq!(Profile::of(Revision::LAST_LEGACY, &full.capabilities(Revision::LAST_LEGACY), true), full);
    }
}
