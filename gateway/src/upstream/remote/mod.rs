//! Instances that run elsewhere: on another replica, or behind a connector.

mod cluster;
mod forward;
mod leases;
mod op;
mod overview;
mod peer;
mod placement;
mod serve;
mod tell;
mod tunnel;

pub use cluster::Cluster;
pub use op::Addressee;
pub use overview::{InstanceOverview, ReplicaOverview, ServerOverview};
pub use tunnel::{Slot, Terms};
