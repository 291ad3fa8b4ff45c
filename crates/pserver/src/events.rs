//! What goes into a server's state machine, and what comes out.

use oarlock_wire::proto::Vitals;
use oarlock_wire::{Failure, Message};

use crate::disk::{DiskEvent, DiskJob};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LinkId {
    /// To the coordinator, on the server of this index.
    Uplink(usize),
    /// To a server that gets this one's updates.
    Stream(usize),
    /// To a server that is asked who coordinates.
    Probe(usize),
    Accepted(u64),
}

impl LinkId {
    /// The server that it leads to, if this one dialled it.
    pub fn server(self) -> Option<usize> {
        match self {
            Self::Uplink(server) | Self::Stream(server) | Self::Probe(server) => Some(server),
            Self::Accepted(_) => None,
        }
    }
}

#[derive(Debug)]
pub enum Event {
    Message(LinkId, Message),
    Closed(LinkId, String),
    /// Nothing listens where this link is being dialled.
    Refused(LinkId),
    Disk(DiskEvent),
    /// The start-up barrier has passed, or has failed.
    Gathered(Result<(), Failure>),
    /// The process was told to terminate.
    Terminate,
    /// What the process has measured of itself, for the coordinator to show.
    Vitals(Vitals),
    /// Only time has passed. One comes at the start, and whenever a tenth of a second has no other.
    Tick,
}

#[derive(Debug)]
pub enum Effect {
    Send(LinkId, Message),
    Close(LinkId),
    /// Open this link anew, to this address. Events of the old one, as of one that was closed, must
    /// not be passed on.
    Dial(LinkId, String),
    Disk(DiskJob),
    /// The job is complete and its results are on disk.
    Finished,
    /// The job goes on without this server, which is about to end.
    Drained,
    Exit(Result<(), Failure>),
}
