//! Portico puts many MCP servers behind one authenticated URL.
//!
//! Modules are listed from the top of the stack to the bottom; imports point down only.

pub mod cli;

pub mod accounts;
pub mod console;
pub mod edge;

pub mod auth;

pub mod dispatch;

pub mod catalog;

pub mod upstream;

pub mod policy;

pub mod store;
pub mod telemetry;

pub mod link;
pub mod net;
pub mod process;

pub mod config;

pub mod identity;
pub mod runtime;
pub mod wire;

/// Property tests run the same cases every time, and few enough to be quick.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x706f_7274),
        failure_persistence: None,
        ..Default::default()
    }
}
