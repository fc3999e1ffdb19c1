//! Child processes: what they are given, what they can reach, and how they end.

mod child;
mod environment;
mod folders;
mod hidden;
mod launcher;
mod paths;
mod plan;
mod platform;
mod private;
mod program;
mod reach;
mod stderr;

pub use child::Child;
pub use folders::{Folders, Scratch};
pub use launcher::{Launch, Launcher, Spawned};
pub use platform::{init, memory_available, raise_file_limit, unread};
pub use private::private_file;
