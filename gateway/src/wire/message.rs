//! JSON-RPC messages, opened as far as their `params`, `result` or `error`.

use bytes::Bytes;

use super::envelope::{Envelope, invalid};
use super::scan::{self, Scanner};
use super::{Failure, Object, Payload, Raw};

const MAX_METHOD: usize = 256;
const MAX_ID: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Request(Request),
    Notification(Notification),
    Response(Response),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub id: Raw,
    pub method: String,
    pub params: Object,
    /// Members of the envelope that JSON-RPC does not define.
    pub extra: Object,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    pub method: String,
    pub params: Object,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Response {
    pub id: Raw,
    pub reply: Reply,
}

/// A peer's answer: its `result` or its `error`.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub body: Result<Object, Object>,
    pub extra: Object,
}

/// What one body or line held.
pub enum Parsed {
    One(Message),
    /// An array, whose members are still to be parsed.
    Batch(Raw),
}

impl Parsed {
    pub fn from_bytes(bytes: Bytes, max_depth: usize) -> Result<Self, Failure> {
        if bytes.trim_ascii_start().starts_with(b"[") {
            Raw::parse(bytes, max_depth.saturating_add(1)).map(Self::Batch)
        } else {
            Message::parse(bytes, max_depth).map(Self::One)
        }
    }
}

impl Message {
    pub fn parse(bytes: Bytes, max_depth: usize) -> Result<Self, Failure> {
        let source = scan::one_line(bytes)?;
        let mut scanner = Scanner::new(&source, max_depth);
        if scanner.peek() != b'{' {
            scanner.value()?;
            scanner.end()?;
            return Err(invalid("it must be an object"));
        }
        let Envelope { values: [version, id, method], bodies: [params, result, error], extra } =
            Envelope::read(&source, &mut scanner)?;
        if !version.is_some_and(|version| version.is("2.0")) {
            return Err(invalid("`jsonrpc` must be \"2.0\""));
        }
        if id.as_ref().is_some_and(|id| id.bytes().len() > MAX_ID) {
            return Err(invalid(&format!("`id` is longer than {MAX_ID} bytes")));
        }
        let body = match (method, result, error) {
            (None, Some(result), None) => Ok(result),
            (None, None, Some(error)) => Err(error),
            (Some(method), None, None) => {
                let method = method.as_str().filter(|method| method.len() <= MAX_METHOD);
                let method = method.ok_or_else(|| invalid("`method` must be a short string"))?.into_owned();
                let params = params.unwrap_or_default();
                return match id {
                    None => Ok(Self::Notification(Notification { method, params })),
                    Some(id) if id.is_string() || id.is_number() => {
                        Ok(Self::Request(Request { id, method, params, extra }))
                    }
                    Some(_) => Err(invalid("`id` must be a string or a number")),
                };
            }
            _ => return Err(invalid("it needs exactly one of `method`, `result` and `error`")),
        };
        Ok(Self::Response(Response { id: id.unwrap_or(Raw::NULL), reply: Reply { body, extra } }))
    }

    pub fn request(id: Raw, method: &str, params: Object) -> Self {
        Self::Request(Request { id, method: method.to_owned(), params, extra: Object::default() })
    }

    pub fn notification(method: &str, params: Object) -> Self {
        Self::Notification(Notification { method: method.to_owned(), params })
    }

    pub fn response(id: Raw, reply: Reply) -> Self {
        Self::Response(Response { id, reply })
    }

    /// Roughly what the message holds in memory.
    pub fn size(&self) -> usize {
        let body = match self {
            Self::Request(request) => &request.params,
            Self::Notification(notification) => &notification.params,
            Self::Response(response) => response.reply.body.as_ref().unwrap_or_else(|error| error),
        };
        body.size() + 256
    }

    /// The message on one line, with no line ending.
    pub fn encode(&self) -> Payload {
        let mut out = Payload::default();
        out.reserve(self.size());
        self.write(&mut out);
        out
    }

    pub fn write(&self, out: &mut Payload) {
        let (id, method, key, body, extra): (_, _, &[u8], _, _) = match self {
            Self::Request(Request { id, method, params, extra }) => {
                (Some(id), Some(method), b",\"params\":", params, Some(extra))
            }
            Self::Notification(Notification { method, params }) => (None, Some(method), b",\"params\":", params, None),
            Self::Response(Response { id, reply }) => match &reply.body {
                Ok(result) => (Some(id), None, b",\"result\":", result, Some(&reply.extra)),
                Err(error) => (Some(id), None, b",\"error\":", error, Some(&reply.extra)),
            },
        };
        out.copy(b"{\"jsonrpc\":\"2.0\"");
        if let Some(id) = id {
            out.copy(b",\"id\":");
            out.copy(id.bytes());
        }
        if let Some(method) = method {
            out.copy(b",\"method\":");
            out.copy_string(method);
        }
        if method.is_none() || !body.is_empty() {
            out.copy(key);
            body.write(out);
        }
        if let Some(extra) = extra {
            extra.write_members(out, true);
        }
        out.copy(b"}");
    }
}

impl Reply {
    pub fn result(result: Object) -> Self {
        Self { body: Ok(result), extra: Object::default() }
    }

    pub fn error(code: i64, message: &str) -> Self {
        let error = Object::default().with("code", Raw::of(&code)).with("message", message);
        Self { body: Err(error), extra: Object::default() }
    }

    /// A tool result of one text.
    pub fn tool_text(text: &str, is_error: bool) -> Self {
        let content = Raw::array_of([&Raw::text_block(text)]);
        Self::result(Object::default().with("content", content).with("isError", Raw::of(&is_error)))
    }

    /// A result that puts requests to a modern host: each one's key, method and params.
    pub fn input_required<'a>(questions: impl IntoIterator<Item = (String, &'a str, Object)>) -> Self {
        let mut requests = Object::default();
        for (key, method, params) in questions {
            requests.insert(&key, Object::default().with("method", method).with("params", params));
        }
        Self::result(Object::default().with("resultType", "input_required").with("inputRequests", requests))
    }

    pub fn error_code(&self) -> Option<i64> {
        self.body.as_ref().err()?.get("code")?.to()
    }

    /// The result, if its `resultType` is the given one.
    pub fn result_of_type(&mut self, result_type: &str) -> Option<&mut Object> {
        self.body.as_mut().ok().filter(|result| result.is("resultType", result_type))
    }
}

impl From<&Failure> for Reply {
    fn from(failure: &Failure) -> Self {
        let mut reply = Self::error(failure.code.rpc_code(), &failure.explained());
        if let (Err(error), Some(data)) = (&mut reply.body, &failure.data) {
            error.set("data", Raw::of(data));
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::wire::Code;

    fn parse(text: &str) -> Result<Message, Failure> {
        Message::parse(Bytes::copy_from_slice(text.as_bytes()), 8)
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            (-999..999).prop_map(|halves| Value::from(f64::from(halves) / 2.0)),
            "(?s)[\"\\\\a-z\n ]{0,40}.{0,4}".prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 32, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec(("(?s).{0,4}", inner), 0..4).prop_map(|members| members.into_iter().collect()),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_request_survives_on_one_line(key in "(?s).{0,6}", value in any_json(), pretty: bool) {
            let sent = json!({ "jsonrpc": "2.0", "id": 1, "method": "m", "params": { key: value }, "x": value });
            let text = if pretty { format!("{sent:#}") } else { sent.to_string() };
            let encoded = parse(&text).unwrap().encode().into_bytes();
            prop_assert!(!encoded.contains(&b'\n'));
            prop_assert_eq!(serde_json::from_slice::<Value>(&encoded).unwrap(), sent);
        }

        #[test]
        fn any_text_is_written_and_compared_as_serde_does(text in "(?s)[a-z]{0,20}[\"\\\\\n\x1f\x7fé ]?[a-z]{0,20}") {
            prop_assert_eq!(Raw::from(text.as_str()), Raw::of(&text));
            let escaped = format!("\"\\u0061{}", &Raw::of(&text).to_string()[1..]);
            let escaped = Raw::parse(escaped.into(), 1).unwrap();
            prop_assert_eq!(escaped.is("a"), text.is_empty());
        }

        #[test]
        fn damaged_json_is_judged_as_serde_judges_it(value in any_json(), at: prop::sample::Index, byte: u8) {
            let mut text = format!("[{value}]").into_bytes();
            *at.get_mut(&mut text) = byte;
            let valid = str::from_utf8(&text).is_ok() && serde_json::from_slice::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(Raw::parse(text.into(), 64).is_ok(), valid);
        }
    }

    #[test]
    fn numbers_keep_their_spelling() {
        let text =
            r#"{"jsonrpc":"2.0","id":9007199254740993,"result":{"a":[1.10,1E+2,123456789012345678901234567890]}}"#;
        assert_eq!(parse(text).unwrap().encode().into_bytes(), text);
    }

    #[test]
    fn keys_that_parsers_could_read_differently_are_refused() {
        for twin in [
            r#""method":"b""#,
            r#""Method":"b""#,
            r#""p\u0061rams":{}"#,
            r#""params":{}"#,
            r#""paramſ":{}"#,
            r#""\u0069d":2"#,
            r#""params":null"#,
        ] {
            let failure =
                parse(&format!(r#"{{"jsonrpc":"2.0","id":1,"method":"a","params":{{}},{twin}}}"#)).unwrap_err();
            assert_eq!(failure.code, Code::InvalidRequest, "{twin}");
        }
    }

    #[test]
    fn nesting_is_served_up_to_the_limit() {
        let nested = |levels| {
            parse(&format!(
                r#"{{"jsonrpc":"2.0","method":"a","params":{{"a":{}{}}}}}"#,
                "[".repeat(levels),
                "]".repeat(levels)
            ))
        };
        assert!(nested(6).is_ok());
        assert!(nested(7).unwrap_err().message.contains("limits.nesting"));
        assert!(nested(1_000_000).unwrap_err().message.contains("limits.nesting"));
    }
}
