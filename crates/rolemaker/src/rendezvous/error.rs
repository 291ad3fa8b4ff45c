//! How a collective fails.

use std::time::Duration;

use super::Group;
use crate::kv::refused_token;

/// Why a collective did not complete.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RendezvousError {
    /// Some members did not arrive in time.
    #[error(
        "gave up after {waited:.0?} waiting for {missing} ({call}); check that each was started, \
         and with the same server list"
    )]
    TimedOut { missing: String, call: String, waited: Duration },
    /// The store never answered.
    #[error(
        "gave up after {waited:.0?} waiting for {host}: its KV store at {endpoint} cannot be \
         reached ({reason}); check that it was started, and that its port is open"
    )]
    StoreUnreachable { host: String, endpoint: String, reason: String, waited: Duration },
    /// The store answered once, and has stopped.
    #[error("lost {host}: its KV store at {endpoint} stopped answering ({reason}); see its log")]
    StoreLost { host: String, endpoint: String, reason: String },
    /// The store is full, or something else is listening at its endpoint.
    #[error("{endpoint} answered {status}; is that the job's KV store, and has it room?")]
    Refused { endpoint: String, status: String },
    /// The store's folder cannot be read or written.
    #[error("cannot use the file store: {0}; choose a folder that every process can write to")]
    Folder(String),
    /// A restarted process repeats a call whose values the others have since replaced.
    #[error(
        "{member} is already past {call}, whose values are gone; a restarted process can repeat \
         any barrier, but a call that carries values only while the others are within one call"
    )]
    Overtaken { member: String, call: String },
    /// The store wants a token, and this process has none or another.
    #[error("{}", refused_token(.endpoint))]
    Unauthorized { endpoint: String },
    /// [`Canceller::cancel`](super::Canceller::cancel) was called.
    #[error("the collective was cancelled")]
    Cancelled,
    /// A member made a different call, or has a different idea of the job.
    #[error(
        "{member} is at {theirs:?}, but this process is at {ours:?}; all must make the same calls \
         in the same order, with the same server list and PADDLE_TRAINERS_NUM"
    )]
    OutOfStep { member: String, theirs: String, ours: String },
    /// A worker left the call out, and now waits for this one in a call to the servers.
    #[error(
        "{member} has skipped {call}, and gone on to train, load or stop; all workers must make \
         the same calls in the same order, so look for a branch or an early `return` before this one"
    )]
    Skipped { member: String, call: String },
    /// The caller does not belong to the group.
    #[error("{member} is not in group `{group}`, so it cannot join that group's collectives")]
    NotAMember { member: String, group: Group },
    /// The value would not fit in the store.
    #[error("a collective carries at most {limit} bytes from each member, not {bytes}; split it")]
    ValueTooLarge { bytes: usize, limit: usize },
}
