//! The caller, and the digests and seals that bind things to one.

mod caller;
mod digest;
mod seal;
mod signing;
mod system;

pub use caller::{Caller, Claims, Identity, Source};
pub use digest::Digest;
pub use seal::Sealer;
pub use signing::Signer;
pub use system::{random, random_token, unix_ms, unix_now};
