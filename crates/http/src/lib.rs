//! Serves axum's routes over HTTP/1.1, within limits. It knows nothing of what the routes do.
//!
//! `axum::serve` bounds neither the number of connections nor their silence, and cannot take over a
//! connection from another protocol's port. So this crate drives hyper itself.

mod bearer;
mod body;
mod room;
mod server;

pub use bearer::bears_token;
pub use body::{BodyError, read_body};
pub use server::{Connections, Limits, Server, accept};
