//! Connections: the HTTP client for everything that we call, and TLS for our own listener.

mod accept;
mod acceptor;
mod acme;
mod body;
mod client;
mod dial;
mod error;
mod guard;
mod pool;
mod stream;
#[cfg(test)]
mod tests;
mod trust;

pub use accept::accept;
pub use acceptor::{Acceptor, TlsStream};
pub use acme::{Authority, Certificate, Challenge, Order};
pub use body::Body;
pub use client::{Client, Options};
pub use error::Error;
pub use stream::Stream;
