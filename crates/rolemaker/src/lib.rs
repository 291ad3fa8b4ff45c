//! Tells a process what it is in its job, and lets the job's processes meet.
//!
//! [`Role`] reads Paddle's `PADDLE_*` variables; where they name only a master, [`PeerExchange`]
//! finds the rest. [`KvServer`] is the HTTP store, and [`Rendezvous`] runs barriers, all-gathers
//! and all-reduces over that or a shared folder. Nothing here knows about models.

pub mod endpoint;
mod exchange;
mod kv;
mod ports;
mod rendezvous;
mod role;

pub use exchange::{ExchangeError, PeerExchange, Roster};
pub use kv::{Connector, KvServer, Route, Stream};
pub use ports::Ports;
pub use rendezvous::{Canceller, ReduceOp, Rendezvous, RendezvousError};
pub use role::{
    Environment, GeneralOptions, Group, Role, RoleError, RoleKind, Store, UserDefinedRole,
    environment,
};

/// The job's shared secret, unless `OARLOCK_TOKEN` is unset or empty.
pub fn token() -> Option<String> {
    let token = std::env::var_os("OARLOCK_TOKEN").filter(|token| !token.is_empty())?;
    Some(token.to_string_lossy().into_owned())
}
