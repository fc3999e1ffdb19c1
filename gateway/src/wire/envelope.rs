//! The top level of a JSON-RPC message, which must read the same to every parser.

use bytes::Bytes;

use super::scan::Scanner;
use super::{Code, Failure, Object, Raw};

const KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

#[derive(Default)]
pub struct Envelope {
    /// `jsonrpc`, `id` and `method`.
    pub values: [Option<Raw>; 3],
    /// `params`, `result` and `error`.
    pub bodies: [Option<Object>; 3],
    /// The members that JSON-RPC does not define.
    pub extra: Object,
}

impl Envelope {
    /// A body is opened in the same pass, so a large value is scanned once.
    pub fn read(source: &Bytes, scanner: &mut Scanner) -> Result<Self, Failure> {
        let mut envelope = Self::default();
        let Self { values, bodies, extra } = &mut envelope;
        scanner.object(|scanner, key| {
            match KEYS.iter().position(|known| known.as_bytes() == &source[key.start + 1..key.end - 1]) {
                Some(at @ ..3) if values[at].is_none() => values[at] = Some(Raw::read(source, scanner)?),
                Some(at @ 3..) if bodies[at - 3].is_none() && scanner.peek() == b'{' => {
                    bodies[at - 3] = Some(Object::read(source, scanner)?);
                }
                _ => extra.read_member(source, scanner, key)?,
            }
            Ok(())
        })?;
        scanner.end()?;
        if !envelope.extra.is_empty() {
            envelope.sort_unusual()?;
        }
        Ok(envelope)
    }

    /// Takes from `extra` the known members that were escaped, repeated or of another type.
    fn sort_unusual(&mut self) -> Result<(), Failure> {
        self.extra.check_keys(&KEYS)?;
        for (at, key) in KEYS.into_iter().enumerate() {
            let Some(value) = self.extra.remove(key) else { continue };
            let is_repeated = match at.checked_sub(3) {
                None => self.values[at].replace(value).is_some(),
                Some(at) if value.is_null() => self.bodies[at].is_some(),
                Some(at) => {
                    let body = value.object().ok_or_else(|| invalid(&format!("`{key}` must be an object")))?;
                    self.bodies[at].replace(body).is_some()
                }
            };
            if is_repeated {
                return Err(invalid(&format!("the key {key:?} is repeated")));
            }
        }
        Ok(())
    }
}

pub fn invalid(cause: &str) -> Failure {
    Failure::new(Code::InvalidRequest, format!("not a JSON-RPC message: {cause}"))
}

/// The numeric id of a response that cannot be read whole, if its first or last bytes show it at the top level.
pub fn response_id(head: &[u8], tail: &[u8]) -> Option<u64> {
    let nests = |byte: &u8| b"{}[]".contains(byte);
    let before_body = head.trim_ascii_start().strip_prefix(b"{")?.split(nests).next()?;
    let after_body = tail.trim_ascii_end().strip_suffix(b"}").and_then(|tail| tail.rsplit(nests).next());
    let levels = [before_body, after_body.unwrap_or_default()];
    let after = |text: &[u8], key: &str| memchr::memmem::find(text, key.as_bytes()).map(|at| at + key.len());
    let has = |key| levels.iter().any(|text| after(text, key).is_some());
    if has("\"method\"") || !(has("\"result\"") || has("\"error\"")) {
        return None;
    }
    levels.iter().find_map(|text| {
        let value = text[after(text, "\"id\"")?..].trim_ascii_start().strip_prefix(b":")?;
        str::from_utf8(value.split(|&byte| byte == b',').next()?.trim_ascii()).ok()?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_response_is_traced_only_by_its_own_id() {
        assert_eq!(response_id(br#"{"jsonrpc":"2.0", "id": 7,"result":{"id":1"#, br#"x"}}"#), Some(7));
        assert_eq!(response_id(br#"{"result":{"id":1,"#, br#""id":2},"jsonrpc":"2.0","id":7}"#), Some(7));
        assert_eq!(response_id(br#"{"result":{"id":1,"#, br#""id":2}}"#), None);
        assert_eq!(response_id(br#"{"id":7,"method":"a","params":{"#, b"}}"), None);
    }
}
