//! What goes into a server's state machine, and what comes out.

use oarlock_wire::proto::Vitals;
use oarlock_wire::{Failure, Message};

use crate::disk::{DiskEvent, DiskJob};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LinkId {
    /// To server 0, from any other.
    Uplink,
    Accepted(u64),
}

#[derive(Debug)]
pub enum Event {
    Message(LinkId, Message),
    Closed(LinkId, String),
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
    /// Open `LinkId::Uplink` anew. Events of the old one must not be passed on.
    DialCoordinator,
    Disk(DiskJob),
    /// The job is complete and its results are on disk.
    Finished,
    Exit(Result<(), Failure>),
}
