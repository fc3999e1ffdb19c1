//! The `audit` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{LocalPath, Mistake, Size};

/// The audit log: one JSON line for each call and each refusal.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Audit {
    /// Where lines go. By default to `file` if it is set, and else to `stdout`.
    pub to: Option<AuditSink>,
    /// The file to write. Its folder must exist.
    pub file: Option<LocalPath>,
    /// The size at which the file is renamed to `FILE.1` and a new one begun.
    pub rotate_at: Size,
    /// How many renamed files are kept.
    pub keep: u16,
    /// Adds each call's arguments, up to 16 KiB. They may hold anything that a user or a model wrote.
    pub arguments: bool,
    /// Claims of the caller to add, by name or dotted path.
    pub claims: Vec<String>,
    /// What happens once `buffer` is full, because the destination is slow or failing.
    pub when_blocked: WhenBlocked,
    /// How much may wait to be written.
    pub buffer: Size,
}

/// A destination of audit lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuditSink {
    /// Standard output. Logs go to standard error.
    Stdout,
    /// The rotated `file`.
    File,
    /// An OpenTelemetry collector, as logs, set by the `OTEL_*` variables.
    Otlp,
    /// Nowhere.
    None,
}

/// What to give up while audit lines cannot be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenBlocked {
    /// Refuses calls, so that none runs unrecorded.
    Refuse,
    /// Serves calls and drops their lines. A later line says how many.
    Drop,
}

impl Default for Audit {
    fn default() -> Self {
        Self {
            to: None,
            file: None,
            rotate_at: Size(100 << 20),
            keep: 10,
            arguments: false,
            claims: Vec::new(),
            when_blocked: WhenBlocked::Refuse,
            buffer: Size(8 << 20),
        }
    }
}

impl Audit {
    pub fn sink(&self) -> AuditSink {
        self.to.unwrap_or(if self.file.is_some() { AuditSink::File } else { AuditSink::Stdout })
    }

    pub(super) fn validate(&self) -> Result<(), Mistake> {
        if (self.sink() == AuditSink::File) != self.file.is_some() {
            return Err(Mistake::at("to", "`to: file` and `file` go together"));
        }
        for (key, size) in [("rotate_at", self.rotate_at), ("buffer", self.buffer)] {
            if size.0 < 64 << 10 {
                return Err(Mistake::at(key, "must be at least 64KiB"));
            }
        }
        match self.keep {
            0 => Err(Mistake::at("keep", "must be at least 1")),
            _ => Ok(()),
        }
    }
}
