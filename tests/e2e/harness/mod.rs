//! What end-to-end tests are made of. A test file starts with `use crate::harness::*`.

mod browser;
mod credentials;
mod fault;
mod fetched;
mod files;
mod gateway;
mod host;
mod oauth;
mod oidc;
mod parts;
mod process;
mod services;
mod tls;
mod values;
mod wait;
mod web;

pub use browser::{Browser, Login, Page};
pub use credentials::{Issuer, api_key, api_keys, claims_of, key_entry, sha256, unix_time, with_header};
pub use fault::Fault;
pub use fetched::{npx, uvx};
pub use gateway::{Gateway, portico};
pub use host::{ERAS, Era, Host, text_of};
pub use oauth::{App, REDIRECT, Tokens, VERIFIER, registration};
pub use oidc::Oidc;
pub use parts::{binary, fixture, part, part_command, parts_folder, repository, run, run_ok};
pub use process::{Output, Process, is_running, signal};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use services::{Nginx, Redis, free_port, wait_for_port};
pub use tls::{Authority, connect_tls};
pub use values::{assert_contains, between, items, merged};
pub use wait::{PATIENCE, eventually, in_time, until};
pub use web::{Reply, Request};
