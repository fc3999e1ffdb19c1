//! JSON-RPC, SSE and the differences between MCP revisions, with no I/O and no clock.

mod budget;
mod envelope;
mod failure;
pub mod headers;
mod json;
mod kind;
mod lines;
mod message;
mod payload;
pub mod revision;
mod scan;
pub mod sse;
mod uri_template;

pub use budget::{Allowance, Budget, Buffer};
pub use envelope::response_id;
pub use failure::{Code, Failure, Fault};
pub use json::{Object, Raw, fold_case, read_document};
pub use kind::Kind;
pub use lines::{Line, Lines};
pub use message::{Message, Notification, Parsed, Reply, Request, Response};
pub use payload::Payload;
pub use revision::{LogLevel, Revision};
pub use scan::write_string;
pub use uri_template::UriTemplate;
