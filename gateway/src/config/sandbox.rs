//! A server's `sandbox`: what its process may read, write, reach and use up.

use std::borrow::Cow;
use std::ops::Deref;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};

use super::values::WordOr;
use super::{Mistake, Server, Size, Template};

#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// The value is `none`.
    pub disabled: bool,
    settings: SandboxSettings,
}

/// Changes to the default confinement.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SandboxSettings {
    /// Folders or files that it may read. Once `read` or `write` names any, it reads only those and what programs
    /// need to run.
    pub read: Vec<Template>,
    /// Folders or files that it may read and write. A missing folder is made.
    pub write: Vec<Template>,
    /// The only TCP ports that it may connect to; `[]` for none.
    pub ports: Option<Vec<u16>>,
    /// The most memory that each of its processes may allocate.
    pub memory: Option<Size>,
    /// The largest file that it may write.
    pub file_size: Option<Size>,
    /// The most files and sockets that each of its processes may have open.
    pub open_files: Option<u64>,
    /// The processor time after which each of its processes is killed.
    pub cpu_time: Option<Duration>,
}

impl Sandbox {
    pub fn names_folders(&self) -> bool {
        self.templates().next().is_some()
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.read.iter().chain(&self.write)
    }

    pub(super) fn validate(&self, server: &Server) -> Result<(), Mistake> {
        for (key, paths) in [("read", &self.read), ("write", &self.write)] {
            for (index, path) in paths.iter().enumerate() {
                let checked = match path.as_literal() {
                    Some("") => Err(Mistake::new("the path is empty")),
                    Some(text) if text.starts_with('~') => Err(Mistake::new("write ${HOME} in place of ~")),
                    _ => path.validate(server.isolation),
                };
                checked.map_err(|mistake| mistake.under(index).under(key))?;
            }
        }
        Mistake::refuse_zeroes([
            ("ports", self.ports.iter().flatten().any(|port| *port == 0)),
            ("memory", self.memory == Some(Size(0))),
            ("open_files", self.open_files == Some(0)),
            ("cpu_time", self.cpu_time == Some(Duration::ZERO)),
        ])
    }
}

impl Deref for Sandbox {
    type Target = SandboxSettings;

    fn deref(&self) -> &SandboxSettings {
        &self.settings
    }
}

impl<'de> Deserialize<'de> for Sandbox {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match WordOr::read(deserializer, &["none"])? {
            WordOr::Word(_) => Self { disabled: true, ..Self::default() },
            WordOr::Section(settings) => Self { disabled: false, settings },
        })
    }
}

impl JsonSchema for Sandbox {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Sandbox".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        WordOr::<SandboxSettings>::schema(generator, "none")
    }
}
