//! Tells a process what it is in its job, and lets the job's processes meet.
//!
//! [`Role`] reads Paddle's `PADDLE_*` variables. [`KvServer`] is the HTTP store that server 0
//! hosts, and [`Rendezvous`] runs barriers, all-gathers and all-reduces over it. Nothing here
//! knows about models.

mod kv;
mod rendezvous;
mod role;

pub use kv::{Connector, KvServer, Stream};
pub use rendezvous::{Canceller, Group, ReduceOp, Rendezvous, RendezvousError};
pub use role::{Role, RoleError, RoleKind};
