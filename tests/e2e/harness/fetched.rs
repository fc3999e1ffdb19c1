//! Entries for reference servers that `npx` and `uvx` fetch, at the versions that the other tests use.

use std::fs;

use super::{Value, fixture, json};

/// A server's own version leaves its dependencies free, so later releases are ruled out. Move it with the pins.
const RELEASED_BEFORE: &str = "2027-01-07T21:00:00Z";

pub fn npx(name: &str, args: &[&str]) -> Value {
    let package = format!("@modelcontextprotocol/server-{name}");
    let pins: Value = serde_json::from_slice(&fs::read(fixture("package.json")).unwrap()).unwrap();
    let version = ["dependencies", "devDependencies"].iter().find_map(|kind| pins[kind][&package].as_str()).unwrap();
    let (before, pinned) = (format!("--before={RELEASED_BEFORE}"), format!("{package}@{version}"));
    let args = [&["-y", &before, &pinned], args].concat();
    json!({"command": "npx", "args": args})
}

pub fn uvx(name: &str, args: &[&str]) -> Value {
    let pins = fs::read_to_string(fixture("requirements.txt")).unwrap();
    let pinned = pins.lines().find(|pin| pin.starts_with(&format!("mcp-server-{name}=="))).unwrap();
    let args = [&["--exclude-newer", RELEASED_BEFORE, pinned], args].concat();
    json!({"command": "uvx", "args": args})
}
