//! Building and reading JSON values and text.

use serde_json::Value;

/// `base` with the keys of `changes` set, or removed where they are null.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let fields = base.as_object_mut().expect("only objects merge");
    for (key, value) in changes.as_object().expect("only objects merge") {
        match value {
            Value::Null => fields.shift_remove(key),
            _ => fields.insert(key.clone(), value.clone()),
        };
    }
    base
}

/// The elements of an array that may be absent.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Asserts that `text` contains `part`, and shows both if not.
#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "expected {part:?} in: {text:.4000}");
}

/// What lies between the first `start` and the next `end`.
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let found = text.split_once(start).and_then(|(_, rest)| rest.split_once(end));
    found.unwrap_or_else(|| panic!("no {start} in {text}")).0
}

/// The JSON objects in `text`, one a line, less a last line that is still being written.
pub(super) fn json_lines(text: &str) -> Vec<Value> {
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not a JSON line: {line}"))).collect()
}
