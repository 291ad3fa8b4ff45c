//! How Oarlock's processes talk: the messages, the tensor codec, and the links that carry them,
//! over gRPC or within one process. This crate knows nothing of training.

mod definition;
mod failure;
pub mod grpc;
mod hello;
mod link;
mod mailbox;
pub mod tensor;

/// The types generated from `proto/`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    tonic::include_proto!("oarlock");

    pub mod direct {
        tonic::include_proto!("oarlock.direct");
    }
}

pub use link::{Acceptor, Dialer, Inbox, LocalDialer, Outbox};
pub use mailbox::{Mail, Mailbox};
pub use proto::Failure;
pub use proto::message::Body as Message;

/// All processes of a job run one release, so the protocol is free to change between releases.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// What a direct client gives as its program.
pub const DIRECT_PROGRAM: &str = "a direct client";
/// The longest message, which bounds the dense weights that one server can hold.
pub const MAX_MESSAGE_BYTES: usize = 1 << 31;
/// The most keys of one table in one pull or push.
pub const MAX_KEYS: usize = 1 << 24;
pub const MAX_BATCH_ROWS: usize = 1 << 20;
pub const MAX_LANES: u32 = 4096;
/// The most pulls, and the most pushes, that one lane may have waiting on a server.
pub const MAX_IN_FLIGHT: usize = 128;
/// A peer that answers pings is busy rather than lost, and gets at least this long for its work.
pub const LEAST_FOR_WORK: std::time::Duration = std::time::Duration::from_secs(1800);
