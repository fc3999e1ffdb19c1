//! Pins and tool search.

mod pins;
mod search;
