//! The HTTP headers that mirror a modern request's body.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::{Code, Failure, Kind, Object, Raw};

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const PARAM_PREFIX: &str = "mcp-param-";
pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
/// The `Accept` of a POST, as the specification spells it.
pub const ACCEPT_BOTH: &str = "application/json, text/event-stream";

const SENTINEL: (&str, &str) = ("=?base64?", "?=");
const ANNOTATION: &str = "x-mcp-header";

/// The member of `params` that `Mcp-Name` mirrors.
pub fn name_key(method: &str) -> Option<&'static str> {
    match method {
        "tasks/get" | "tasks/update" | "tasks/cancel" => Some("taskId"),
        _ => Kind::used_by(method).map(Kind::id_key),
    }
}

/// Whether a host's header is one that may go on to a server.
pub fn may_pass(name: &str) -> bool {
    name.starts_with(PARAM_PREFIX) || matches!(name, TRACEPARENT | TRACESTATE)
}

/// Whether a `Content-Type` names `media_type`, in any case and with any parameters.
pub fn is_media_type(value: &[u8], media_type: &str) -> bool {
    value
        .split(|&byte| byte == b';')
        .next()
        .is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(media_type.as_bytes()))
}

pub fn encode(text: &str) -> HeaderValue {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && unwrap(text).is_none();
    let value = if plain {
        HeaderValue::from_str(text)
    } else {
        HeaderValue::try_from([SENTINEL.0, &BASE64_STANDARD.encode(text), SENTINEL.1].concat())
    };
    value.expect("the text is visible ASCII")
}

pub fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let text = value.to_str().ok()?;
    match unwrap(text) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(Cow::Borrowed(text)),
    }
}

fn unwrap(text: &str) -> Option<&str> {
    text.strip_circumfix(SENTINEL.0, SENTINEL.1)
}

/// Requires exactly one header `name`, which `agrees` with the body.
pub fn require(headers: &HeaderMap, name: &HeaderName, agrees: impl FnOnce(&str) -> bool) -> Result<(), Failure> {
    let mut values = headers.get_all(name).iter();
    let fault = match (values.next(), values.next()) {
        (None, _) => "is missing",
        (Some(value), None) if decode(value).is_some_and(|text| agrees(&text)) => return Ok(()),
        _ => "does not match the body",
    };
    Err(Failure::new(Code::HeaderMismatch, format!("the {name} header {fault}")))
}

/// The arguments of one tool that its schema mirrors into `Mcp-Param-*` headers.
#[derive(Debug, Default)]
pub struct Mirrored(Vec<(HeaderName, Vec<String>)>);

impl Mirrored {
    /// Fails for a schema whose annotations make the tool invalid.
    pub fn from_schema(schema: &Raw) -> Result<Self, String> {
        let mut mirrored = Self::default();
        if schema.mentions(ANNOTATION) {
            mirrored.collect(&schema.to().ok_or("its schema nests too deeply")?, Some(&[]))?;
        }
        Ok(mirrored)
    }

    /// The headers for a call's arguments.
    pub fn build(&self, arguments: Option<&Raw>) -> Result<Vec<(HeaderName, HeaderValue)>, Failure> {
        let mut headers = Vec::new();
        for (name, path) in &self.0 {
            headers.extend(value_at(arguments, path)?.map(|text| (name.clone(), encode(&text))));
        }
        Ok(headers)
    }

    pub fn check(&self, arguments: Option<&Raw>, headers: &HeaderMap) -> Result<(), Failure> {
        for (name, path) in &self.0 {
            let expected = value_at(arguments, path)?;
            if expected.is_some() || headers.contains_key(name) {
                require(headers, name, |text| expected.as_deref() == Some(text))?;
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, name: &HeaderName) -> bool {
        self.0.iter().any(|(own, _)| own == name)
    }

    /// `path` is `None` wherever a chain of `properties` from the root does not lead.
    fn collect(&mut self, schema: &Value, path: Option<&[String]>) -> Result<(), String> {
        let members = match schema {
            Value::Object(members) => members,
            Value::Array(items) => return items.iter().try_for_each(|item| self.collect(item, None)),
            _ => return Ok(()),
        };
        for (key, value) in members {
            match (key.as_str(), value) {
                (ANNOTATION, _) => self.bind(value, &schema["type"], path)?,
                ("properties", Value::Object(properties)) => {
                    for (name, property) in properties {
                        let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                        self.collect(property, path.as_deref())?;
                    }
                }
                ("default" | "const" | "enum" | "examples", _) => {}
                _ => self.collect(value, None)?,
            }
        }
        Ok(())
    }

    fn bind(&mut self, annotation: &Value, kind: &Value, path: Option<&[String]>) -> Result<(), String> {
        let invalid = |cause: &str| format!("its {ANNOTATION} {annotation} {cause}");
        let path = path.filter(|path| !path.is_empty()).ok_or_else(|| invalid("is not on a plain property"))?;
        let kinds = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
        if !kinds.iter().all(|kind| matches!(kind.as_str(), Some("string" | "integer" | "boolean" | "null")))
            || kind == "null"
        {
            return Err(invalid("is not on a string, integer or boolean"));
        }
        let name = annotation.as_str().filter(|name| !name.is_empty());
        let name = name.and_then(|name| HeaderName::try_from([PARAM_PREFIX, name].concat()).ok());
        let name = name.ok_or_else(|| invalid("is not a header name"))?;
        if self.covers(&name) {
            return Err(invalid("is used twice"));
        }
        self.0.push((name, path.to_vec()));
        Ok(())
    }
}

/// An argument as header text; `None` if it is absent, null or no primitive.
fn value_at(arguments: Option<&Raw>, path: &[String]) -> Result<Option<String>, Failure> {
    let mut value = arguments.cloned();
    for key in path {
        let object: Object = value.as_ref().and_then(Raw::object).unwrap_or_default();
        object.check_keys(&[key])?;
        value = object.get(key).cloned();
    }
    Ok(value.and_then(|value| match value.bytes()[0] {
        b'"' => value.as_str().map(Cow::into_owned),
        b'n' | b'{' | b'[' => None,
        // `42.0` is the integer 42.
        _ if value.mentions(".") => value.to::<f64>().map(|number| number.to_string()),
        _ => Some(value.to_string()),
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_survives_a_header(text in "(?s)(=\\?base64\\?)?.{0,12}(\\?=)?") {
            prop_assert_eq!(decode(&encode(&text)).map(Cow::into_owned), Some(text));
        }
    }

    #[test]
    fn nested_arguments_are_mirrored_and_checked() {
        let schema =
            json!({ "properties": { "a": { "properties": { "n": { "type": "integer", ANNOTATION: "N" } } } } });
        let mirrored = Mirrored::from_schema(&Raw::of(&schema)).unwrap();
        let arguments = Raw::literal(r#"{"a":{"n":42.0}}"#);
        let headers: HeaderMap = mirrored.build(Some(&arguments)).unwrap().into_iter().collect();
        assert_eq!(headers["mcp-param-n"], "42");
        assert!(mirrored.check(Some(&arguments), &headers).is_ok());
        assert!(mirrored.check(Some(&arguments), &HeaderMap::new()).is_err());
        assert!(mirrored.check(None, &headers).is_err());
        assert!(mirrored.build(Some(&Raw::literal(r#"{"a":{"n":1,"N":2}}"#))).is_err());
    }

    #[test]
    fn misplaced_annotations_make_the_tool_invalid() {
        for property in [
            json!({ "type": "number", ANNOTATION: "A" }),
            json!({ "type": "string", ANNOTATION: "a b" }),
            json!({ "type": "array", "items": { "type": "string", ANNOTATION: "A" } }),
        ] {
            assert!(Mirrored::from_schema(&Raw::of(&json!({ "properties": { "p": property } }))).is_err());
        }
    }
}
