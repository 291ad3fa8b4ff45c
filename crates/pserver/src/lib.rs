//! One server: it answers pulls, applies pushes, and saves its share of the weights. Server 0 also
//! hosts the coordinator.
//!
//! [`Node`] is the whole protocol as a state machine: it takes events and returns effects, and has
//! no socket, clock or thread. [`Server`] runs one for real, and tests run many under a fake network.

mod config;
mod direct;
mod disk;
mod events;
mod host;
mod intake;
mod job;
mod memory;
mod node;
mod pass;
mod peers;
mod saving;
mod server;
mod service;
mod store;
mod sums;
mod weights;

pub use config::{JobConfig, TablesConfig};
pub use disk::{Disk, DiskEvent, DiskJob};
pub use events::{Effect, Event, LinkId};
pub use memory::{MemoryLimit, Overflow};
pub use node::Node;
pub use server::{Server, ServerHandle};
pub use weights::{Gradient, ServerPlan, TablePlan, Weights};
