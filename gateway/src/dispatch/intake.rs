//! Turns a host's request into a call, refusing whatever a server could read differently than we do.

use crate::upstream::{Call, Requester};
use crate::wire::revision::meta;
use crate::wire::{Code, Failure, Kind, LogLevel, Object, Raw, Request, fold_case};

const PARAMS_KEYS: &[&str] =
    &["name", "uri", "arguments", "ref", "_meta", "requestState", "inputResponses", "taskId", "task", "notifications"];
const META_KEYS: &[&str] =
    &[meta::VERSION, meta::CAPABILITIES, meta::CLIENT, meta::LOG_LEVEL, meta::PROGRESS, meta::RELATED_TASK];

/// Methods that we route or answer, besides lists and uses. No other spelling of one passes as an extension.
const KNOWN_METHODS: &[&str] = &[
    "initialize",
    "ping",
    "server/discover",
    "resources/subscribe",
    "resources/unsubscribe",
    "completion/complete",
    "logging/setlevel",
    Call::LISTEN,
    Call::ROOTS_CHANGED,
    "notifications/cancelled",
    "notifications/initialized",
    "notifications/progress",
];

/// A request whose `_meta` has been taken apart.
pub struct Incoming {
    pub id: Raw,
    pub method: String,
    pub params: Object,
    pub version: Option<Raw>,
    pub capabilities: Option<Raw>,
    pub client: Option<Raw>,
    pub log_level: Option<Raw>,
    meta: Object,
    extra: Object,
}

/// Enough of a call to tell later whether it would still be permitted.
pub struct Subject {
    pub kind: Kind,
    pub name: Raw,
    /// They name the tool, in a call through tool search.
    pub arguments: Option<Raw>,
}

impl Incoming {
    pub fn read(request: Request) -> Result<Self, (Raw, Failure)> {
        let Request { id, method, mut params, extra } = request;
        let mut read_meta = || {
            params.check_keys(PARAMS_KEYS)?;
            let Some(meta) = params.remove("_meta").filter(|meta| !meta.is_null()) else {
                return Ok(Object::default());
            };
            let meta = meta.object().ok_or_else(|| Failure::new(Code::InvalidMeta, "`_meta` must be an object"))?;
            meta.check_keys(META_KEYS).map(|()| meta)
        };
        let mut meta = read_meta().map_err(|failure| (id.clone(), failure))?;
        let [version, capabilities, client, log_level] =
            [meta::VERSION, meta::CAPABILITIES, meta::CLIENT, meta::LOG_LEVEL].map(|key| meta.remove(key));
        Ok(Self { id, method, params, version, capabilities, client, log_level, meta, extra })
    }

    pub fn subject(&self) -> Option<Subject> {
        let kind = Kind::used_by(&self.method)?;
        let (name, arguments) = (self.params.get(kind.id_key())?.clone(), self.params.get("arguments").cloned());
        Some(Subject { kind, name, arguments })
    }

    pub fn into_call(self, from: Requester, log_level: Option<LogLevel>) -> Call {
        let Self { method, params, meta, extra, .. } = self;
        Call { from, method, params, meta, extra, log_level, headers: Vec::new() }
    }
}

/// Whether a method is none of those that policy or limits depend on, however leniently a server reads it.
pub fn is_extension(method: &str) -> bool {
    let folded = fold_case(method);
    method.bytes().all(|byte| byte.is_ascii_graphic())
        && !KNOWN_METHODS.contains(&folded.as_str())
        && Kind::listed_by(&folded).or(Kind::used_by(&folded)).is_none()
        && !folded.starts_with("tasks/")
        && !folded.starts_with(Call::INTERNAL)
}
