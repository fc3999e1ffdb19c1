//! The configuration file, read into a validated, immutable snapshot.
//!
//! One set of types is deserialised, described by the schema and used. Their doc comments are the reference manual.

mod audit;
mod auth;
mod cluster;
mod condition;
mod error;
mod expand;
mod grant;
mod limits;
mod load;
mod pins;
mod rate;
mod reader;
mod root;
mod sandbox;
mod schema;
mod server;
mod server_auth;
mod template;
mod tenant;
#[cfg(test)]
mod tests;
mod tls;
mod transport;
mod tree;
mod urls;
mod values;

pub use audit::*;
pub use auth::*;
pub use cluster::*;
pub use condition::Condition;
pub use error::{Error, Mistake};
pub use expand::{escape, is_variable_name};
pub use grant::{Patterns, Rule, Rules, Selection};
pub use limits::*;
pub use load::{Overrides, Secrets, load, load_unpinned, load_with, parse};
pub use pins::{Approved, Lock, PinnedTools};
pub use rate::{Per, Period, Rate, RateLimit};
pub use root::Config;
pub use sandbox::*;
pub use schema::schema;
pub use server::{Era, Isolation, Server, ToolOverride};
pub use server_auth::*;
pub use template::Template;
pub use tenant::{Admins, EVERY_SERVER, Endpoint, Match, Role, Tenant, ToolSearch};
pub use tls::*;
pub use transport::{Http, Stdio, Transport, Tunnel};
pub use urls::{is_loopback, is_secure};
pub use values::{FilePath, LocalPath, OneOrMany, Secret, Sha256, Size, is_name};
