//! How Oarlock's processes talk: the messages, the tensor codec, the links that carry them over gRPC,
//! over a Unix socket or within one process, and the sessions that outlive those links. It knows
//! nothing of training.

mod arithmetic;
mod channel;
mod connection;
mod definition;
mod failure;
mod frames;
pub mod grpc;
mod hello;
mod limits;
mod link;
mod mailbox;
mod outcome;
mod poller;
mod shard_map;
pub mod tensor;
mod tree;
mod unix;

/// The types generated from `proto/`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    tonic::include_proto!("oarlock");

    pub mod direct {
        tonic::include_proto!("oarlock.direct");
    }
}

pub use arithmetic::Arithmetics;
pub use channel::{ACKNOWLEDGE_EVERY, Channel, PeerId};
pub use connection::{Connection, Received};
pub use limits::{
    DIRECT_PROGRAM, LEAST_FOR_WORK, MAX_BATCH_ROWS, MAX_IN_FLIGHT, MAX_KEYS, MAX_LANES,
    MAX_MESSAGE_BYTES, MAX_SERVERS, PIECE_BYTES, RELEASE, batches_per_update, redial_grace,
};
pub use link::{Acceptor, Dialer, Inbox, LocalDialer, Outbox};
pub use mailbox::{Mail, Mailbox};
pub use outcome::add_gpu_use;
pub use poller::Poller;
pub use proto::Failure;
pub use proto::message::Body as Message;
pub use tree::{Insertion, LaneTree, sum_subtrees};
