//! Renders one audit line. Whatever a caller supplied is escaped and cut to a length.

use core::fmt::NumBuffer;
use std::io::Write;
use std::net::IpAddr;
use std::time::UNIX_EPOCH;

use serde_json::value::RawValue;

use crate::config::Audit;
use crate::identity::{Caller, Source};
use crate::telemetry::Record;
use crate::telemetry::record::{bare_uri, capped};
use crate::wire;

const MAX_NAME_BYTES: usize = 256;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_CLAIM_BYTES: usize = 2048;
const MAX_ARGUMENT_BYTES: usize = 16 << 10;

/// The start of a line, up to the fraction of its second, which is rendered once a second.
#[derive(Default)]
pub(super) struct Clock {
    second: u64,
    opening: String,
}

pub(super) struct Line<'a>(&'a mut Vec<u8>);

impl Line<'_> {
    /// Appends a line to `out`, and returns its time in microseconds.
    pub fn write(out: &mut Vec<u8>, clock: &mut Clock, fields: impl FnOnce(&mut Line<'_>)) -> u64 {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        if clock.second != now.as_secs() || clock.opening.is_empty() {
            let time = jiff::Timestamp::from_second(now.as_secs() as i64).unwrap_or_default();
            *clock =
                Clock { second: now.as_secs(), opening: format!("{{\"v\":1,\"time\":\"{}", time.strftime("%FT%T")) };
        }
        let mut line = Line(out);
        line.raw(&clock.opening);
        line.fraction(now.subsec_micros(), 1_000_000);
        line.raw("Z\"");
        fields(&mut line);
        line.raw("}\n");
        now.as_micros() as u64
    }

    pub fn call(&mut self, record: &Record<'_>, audit: &Audit) {
        self.raw(",\"event\":\"call\"");
        self.who(record.caller, record.address, audit);
        self.optional("host", record.host);
        self.optional("endpoint", Some(record.endpoint));
        self.optional("method", Some(record.method));
        self.optional("revision", Some(record.revision));
        self.optional("server", record.server);
        match (record.name, record.method) {
            (name, "tools/call") => self.optional("tool", name),
            (name, "prompts/get") => self.optional("prompt", name),
            (Some(uri), method) if method.starts_with("resources/") || uri.contains("://") => {
                self.text("resource", &bare_uri(uri), MAX_TEXT_BYTES);
            }
            (name, _) => self.optional("name", name),
        }
        self.optional("outcome", Some(record.outcome));
        if let Some(code) = record.rpc_code {
            self.number("code", code);
        }
        if let Some(reason) = record.reason {
            self.text("reason", reason, MAX_TEXT_BYTES);
        }
        self.number("duration_ms", record.duration.as_millis() as i64);
        self.fraction(record.duration.subsec_micros() % 1000, 1000);
        if let Some(span) = &record.span {
            let _ = write!(self.0, ",\"trace_id\":\"{}\"", span.trace_id());
        }
        if let Some(arguments) = record.arguments.filter(|_| audit.arguments) {
            self.key("arguments");
            self.json(arguments, MAX_ARGUMENT_BYTES);
        }
    }

    pub fn event(
        &mut self,
        name: &str,
        caller: Option<&Caller>,
        address: Option<IpAddr>,
        fields: &[(&str, &str)],
        audit: &Audit,
    ) {
        self.optional("event", Some(name));
        self.who(caller, address, audit);
        fields.iter().for_each(|(key, value)| self.text(key, value, MAX_TEXT_BYTES));
    }

    pub fn gap(&mut self, dropped: u64) {
        self.optional("event", Some("audit_gap"));
        self.number("dropped", dropped as i64);
    }

    fn who(&mut self, caller: Option<&Caller>, address: Option<IpAddr>, audit: &Audit) {
        if let Some(Caller { identity, tenant, .. }) = caller {
            self.optional("tenant", Some(tenant));
            self.optional("user", Some(&identity.subject));
            if let Source::Issuer(issuer) = &identity.source {
                self.optional("issuer", Some(issuer));
            }
            self.optional("client", identity.client.as_deref());
            let mut separator = ",\"claims\":{";
            for (name, claim) in audit.claims.iter().filter_map(|name| Some((name, identity.claim(name)?))) {
                self.raw(std::mem::replace(&mut separator, ","));
                self.string(name, MAX_NAME_BYTES);
                self.raw(":");
                self.json(claim.to_string().as_bytes(), MAX_CLAIM_BYTES);
            }
            if separator == "," {
                self.raw("}");
            }
        }
        match address.map(|address| address.to_canonical()) {
            Some(IpAddr::V4(address)) => {
                for (before, octet) in [",\"address\":\"", ".", ".", "."].into_iter().zip(address.octets()) {
                    self.raw(before);
                    self.raw(octet.format_into(&mut NumBuffer::new()));
                }
                self.raw("\"");
            }
            Some(address) => drop(write!(self.0, ",\"address\":\"{address}\"")),
            None => {}
        }
    }

    fn optional(&mut self, key: &str, name: Option<&str>) {
        if let Some(name) = name.filter(|name| !name.is_empty()) {
            self.text(key, name, MAX_NAME_BYTES);
        }
    }

    fn text(&mut self, key: &str, text: &str, limit: usize) {
        self.key(key);
        self.string(text, limit);
    }

    fn number(&mut self, key: &str, number: i64) {
        self.key(key);
        self.raw(number.format_into(&mut NumBuffer::new()));
    }

    /// A point, and `value` with as many digits as `scale` has zeros.
    fn fraction(&mut self, value: u32, scale: u32) {
        self.raw(".");
        self.raw(&(scale + value).format_into(&mut NumBuffer::new())[1..]);
    }

    /// The value as it came, on one line; or, if it is too long, its beginning as a string.
    fn json(&mut self, json: &[u8], limit: usize) {
        if json.len() <= limit && serde_json::from_slice::<&RawValue>(json).is_ok() {
            self.0.extend(json.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
        } else {
            self.string(&String::from_utf8_lossy(&json[..json.len().min(limit + 4)]), limit);
        }
    }

    fn string(&mut self, text: &str, limit: usize) {
        if text.len() > limit {
            return self.string(&[capped(text, limit), "…"].concat(), usize::MAX);
        }
        wire::write_string(self.0, text);
    }

    fn key(&mut self, key: &str) {
        self.raw(",\"");
        self.raw(key);
        self.raw("\":");
    }

    fn raw(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::identity::{Digest, Identity};

    fn rendered(record: &Record<'_>, audit: &Audit) -> (Value, usize) {
        let mut text = Vec::new();
        Line::write(&mut text, &mut Clock::default(), |line| line.call(record, audit));
        assert_eq!(text.iter().position(|byte| b"\r\n".contains(byte)), Some(text.len() - 1));
        (serde_json::from_slice(&text).unwrap(), text.len())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_gives_one_bounded_line_of_json(piece in "(?s).{1,12}", repeats in prop_oneof![Just(1), Just(3000usize)]) {
            let text = piece.repeat(repeats);
            let claims = json!({ "org": text }).as_object().cloned().unwrap();
            let identity = Identity { source: Source::Anonymous, subject: text.clone(), client: Some(text.clone()), claims };
            let caller = Caller::new(identity, text.clone(), Digest::default());
            let some = Some(text.as_str());
            let record = Record {
                caller: Some(&caller), host: some, endpoint: &text, method: "tools/call", name: some, revision: &text,
                reason: some, arguments: Some(text.as_bytes()), ..Record::default()
            };
            let (line, length) = rendered(&record, &Audit { arguments: true, claims: vec!["org".into()], ..Audit::default() });
            prop_assert!(length < 128 << 10);
            let expected = if repeats == 1 { text.clone() } else { format!("{}…", capped(&text, MAX_NAME_BYTES)) };
            prop_assert_eq!(&line["tool"], &json!(expected));
        }
    }

    #[test]
    fn arguments_keep_their_form_and_appear_only_when_asked_for() {
        let (arguments, duration) = (Some(&b"{\r\n\"a\": \"x\\n\"\n}"[..]), Duration::from_micros(2005));
        let record = Record { arguments, duration, address: Some([10, 0, 0, 255].into()), ..Record::default() };
        assert_eq!(rendered(&record, &Audit::default()).0.get("arguments"), None);
        let line = rendered(&record, &Audit { arguments: true, ..Audit::default() }).0;
        assert_eq!(line["arguments"], json!({ "a": "x\n" }));
        assert_eq!((&line["duration_ms"], &line["address"]), (&json!(2.005), &json!("10.0.0.255")));
        line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }

    #[test]
    fn a_resource_is_named_without_its_credentials_or_query() {
        let name = Some("postgres://ann:p@ss@db/users/@me?token=t");
        let record = Record { method: "resources/read", name, ..Record::default() };
        assert_eq!(rendered(&record, &Audit::default()).0["resource"], "postgres://db/users/@me");
    }
}
