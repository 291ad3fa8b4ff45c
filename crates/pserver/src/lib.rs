//! One server: it answers pulls, applies pushes, and saves its share of the weights. One server also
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
mod loading;
mod memory;
mod moving;
mod node;
mod pass;
mod peers;
mod saving;
mod search;
mod server;
mod service;
mod store;
mod streams;
mod sums;
mod uplink;
mod weights;

pub use config::{JobConfig, TablesConfig};
pub use disk::{Disk, DiskEvent, DiskJob};
pub use events::{Effect, Event, LinkId};
pub use memory::{MemoryLimit, Overflow};
pub use node::Node;
pub use server::{Server, ServerHandle};
pub use weights::{Gradient, Room, ServerPlan, TablePlan, Weights};
