//! One tool, prompt, resource or template, checked so that no host rejects a list because of it.

use super::names::Naming;
use crate::wire::headers::Mirrored;
use crate::wire::{Kind, Object, Raw, UriTemplate};

const MAX_NAME: usize = 8192;

/// The members of a tool's `_meta` that name its app, besides `ui.resourceUri`.
pub const APP_KEYS: [&str; 2] = ["ui/resourceUri", "openai/outputTemplate"];

pub struct Entry {
    /// What the server calls it: a name, a URI or a template. Grants use this one.
    pub own: String,
    /// Its name on the server's own endpoint.
    pub shown: String,
    /// Its name on a merged endpoint.
    pub merged: String,
    /// Its name there when an earlier unprefixed server has, or may have, the other.
    pub yielded: Option<String>,
    pub definition: Raw,
    pub read_only: bool,
    pub mirrored: Mirrored,
    /// Its output schema is no object, so a legacy host gets it under `result`.
    pub wraps_output: bool,
    /// It runs only as a 2025-11-25 task.
    pub needs_task: bool,
    /// The URIs of its app.
    pub apps: Vec<String>,
    /// An app may call it.
    pub app_callable: bool,
    pub template: Option<UriTemplate>,
}

impl Entry {
    pub fn read(kind: Kind, definition: Raw, naming: &Naming, modern: bool) -> Result<Self, String> {
        let mut object = definition.object().ok_or("an entry is not an object")?;
        let own = object.str(kind.id_key()).filter(|own| (1..=MAX_NAME).contains(&own.len()));
        let own = own.ok_or_else(|| format!("an entry has no usable {:?}", kind.id_key()))?.into_owned();
        let defect = |cause: String| format!("{:.100?}: {cause}", own);
        object.check_keys(&[kind.id_key()]).map_err(|failure| defect(failure.message))?;
        let mended = drop_nulls(&mut object);
        check(kind, &object).map_err(|key| defect(format!("its {key:?} is missing or of the wrong type")))?;

        let mirrored = match object.get("inputSchema").map(Mirrored::from_schema) {
            Some(Err(cause)) if modern => return Err(defect(cause)),
            mirrored => mirrored.and_then(Result::ok).unwrap_or_default(),
        };
        let renamed = naming.overrides.get(&own).filter(|_| kind == Kind::Tool).and_then(|change| change.name.clone());
        let shown = renamed.unwrap_or_else(|| own.clone());
        let is_named = matches!(kind, Kind::Tool | Kind::Prompt);
        let meta = object.object("_meta").unwrap_or_default();
        let ui = meta.object("ui").unwrap_or_default();
        let apps = APP_KEYS.iter().map(|key| meta.str(key)).chain([ui.str("resourceUri")]);
        let field = |outer: &str, inner: &str| object.object(outer).and_then(|outer| outer.get(inner).cloned());
        Ok(Self {
            merged: if is_named { naming.merged(&shown) } else { String::new() },
            yielded: (is_named && naming.contested).then(|| naming.hashed(&shown)),
            read_only: field("annotations", "readOnlyHint").is_some_and(|hint| hint.is_true()),
            wraps_output: object.get("outputSchema").is_some_and(|schema| !describes_object(schema)),
            needs_task: !modern
                && field("execution", "taskSupport").is_some_and(|support| support == "required".into()),
            apps: apps.flatten().map(String::from).collect(),
            app_callable: ui
                .get("visibility")
                .and_then(Raw::to::<Vec<String>>)
                .is_none_or(|to| to.iter().any(|to| to == "app")),
            template: (kind == Kind::Template).then(|| UriTemplate::parse(&own)).flatten(),
            definition: if mended { object.into() } else { definition },
            mirrored,
            shown,
            own,
        })
    }
}

const TEXTS: [&str; 3] = ["description", "title", "mimeType"];
const OBJECTS: [&str; 4] = ["annotations", "outputSchema", "execution", "_meta"];
const ARRAYS: [&str; 2] = ["arguments", "icons"];

/// Some servers write an absent member as null, which strict hosts reject.
fn drop_nulls(object: &mut Object) -> bool {
    let optional = TEXTS.into_iter().chain(OBJECTS).chain(ARRAYS).chain(["size"]);
    let nulls: Vec<_> = optional.filter(|key| object.get(key).is_some_and(Raw::is_null)).collect();
    nulls.iter().for_each(|key| drop(object.remove(key)));
    !nulls.is_empty()
}

/// Fails with the member that hosts' schemas would reject.
fn check(kind: Kind, entry: &Object) -> Result<(), &'static str> {
    let optional = |key, valid: &dyn Fn(&Raw) -> bool| if entry.get(key).is_none_or(valid) { Ok(()) } else { Err(key) };
    let all_have = |key: &'static str| {
        move |array: &Raw| {
            let mut valid = true;
            array.for_each(|item| valid &= item.object().is_some_and(|item| item.str(key).is_some())) && valid
        }
    };
    TEXTS.into_iter().try_for_each(|key| optional(key, &Raw::is_string))?;
    OBJECTS.into_iter().try_for_each(|key| optional(key, &Raw::is_object))?;
    optional("icons", &all_have("src"))?;
    match kind {
        Kind::Tool => {
            let hints = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
            let is_flag = |hints: &Object, key| hints.get(key).is_none_or(|hint| hint.to::<bool>().is_some());
            optional("annotations", &|all| all.object().is_some_and(|all| hints.iter().all(|key| is_flag(&all, key))))?;
            let schema = entry.get("inputSchema").filter(|schema| describes_object(schema)).and_then(Raw::object);
            let is_sound = |schema: &Object| {
                schema.get("properties").is_none_or(Raw::is_object)
                    && schema.get("required").is_none_or(|names| names.to::<Vec<String>>().is_some())
            };
            schema.filter(is_sound).map(drop).ok_or("inputSchema")
        }
        Kind::Prompt => optional("arguments", &all_have("name")),
        Kind::Resource | Kind::Template => entry.str("name").map(drop).ok_or("name"),
    }
}

fn describes_object(schema: &Raw) -> bool {
    schema.object().is_some_and(|schema| schema.is("type", "object"))
}
