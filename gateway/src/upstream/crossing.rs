//! What changes in a request and its reply when host and server speak different eras.

use super::Call;
use crate::wire::revision::{IMPLEMENTATION, INVALID_PARAMS, RESOURCE_NOT_FOUND, TASKS_EXTENSION, meta};
use crate::wire::{LogLevel, Object, Raw, Reply, Revision, fold_case};

/// The `params` that a server of `revision` gets for `call`, sent under our `id`.
pub fn params_for(revision: Revision, call: &Call, id: u64, forward_roots: bool) -> Object {
    let host = &call.from.host;
    let (mut params, mut meta) = (call.params.clone(), call.meta.clone());
    if meta.get(meta::PROGRESS).is_some() {
        meta.set(meta::PROGRESS, id);
    }
    if call.is_use() && (revision.is_modern() != host.revision.is_modern()) {
        params.remove("task");
    }
    if revision.is_modern() {
        meta.set(meta::VERSION, revision.name());
        meta.set(meta::CAPABILITIES, capabilities_for_modern(call, forward_roots));
        meta.set(meta::CLIENT, host.client.clone().unwrap_or(IMPLEMENTATION));
        // A legacy host hears log messages without asking; a modern server sends none unless asked.
        if let Some(level) = call.log_level.or((!host.revision.is_modern()).then_some(LogLevel::Info)) {
            meta.set(meta::LOG_LEVEL, Raw::of(&level));
        }
        if !forward_roots {
            drop_roots_answers(&mut params);
        }
    } else if host.revision.is_modern() {
        params.remove("inputResponses");
        params.remove("requestState");
    }
    if meta.is_empty() { params } else { params.with("_meta", meta) }
}

fn capabilities_for_modern(call: &Call, forward_roots: bool) -> Raw {
    let host = &call.from.host;
    let legacy = !host.revision.is_modern();
    let Some(mut capabilities) = host.capabilities.object().filter(|all| !all.is_empty()) else {
        return Raw::EMPTY_OBJECT;
    };
    if !forward_roots {
        capabilities.remove("roots");
    }
    if legacy {
        capabilities.remove("tasks");
        capabilities.edit("extensions", |extensions| drop(extensions.remove(TASKS_EXTENSION)));
    }
    capabilities.into()
}

/// A host could otherwise volunteer roots that the server was never allowed to ask for.
pub fn drop_roots_answers(params: &mut Object) {
    let Some(answers) = params.get("inputResponses").filter(|answers| answers.is_object()) else { return };
    let is_safe = |answer: &Raw| {
        !answer.is_object()
            || answer.object().is_some_and(|answer| answer.iter().all(|(key, _)| fold_case(key) != "roots"))
    };
    let mut kept = Object::default();
    for (key, answer) in answers.object().unwrap_or_default().iter().filter(|(_, answer)| is_safe(answer)) {
        kept.insert(key, answer.clone());
    }
    params.set("inputResponses", kept);
}

/// Rewrites a final reply from a server of `revision` for the host of `call`.
pub fn reply_for_host(revision: Revision, call: &Call, reply: &mut Reply) {
    let to_modern = call.from.host.revision.is_modern();
    if revision.is_modern() == to_modern {
        return;
    }
    let code = reply.error_code();
    match &mut reply.body {
        Ok(result) if to_modern => result.set("resultType", Raw::literal("\"complete\"")),
        Ok(result) => {
            for key in ["resultType", "ttlMs", "cacheScope"] {
                result.remove(key);
            }
            result.edit("_meta", |meta| drop(meta.remove(meta::SERVER)));
        }
        Err(error) if to_modern && code == Some(RESOURCE_NOT_FOUND) => error.set("code", Raw::of(&INVALID_PARAMS)),
        Err(error) if !to_modern && code == Some(INVALID_PARAMS) && call.method == "resources/read" => {
            error.set("code", Raw::of(&RESOURCE_NOT_FOUND));
        }
        Err(_) => {}
    }
}
