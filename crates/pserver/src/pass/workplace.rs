//! What a group's pass is given to work with.

use std::time::Duration;

use oarlock_table::Workers;

use crate::service::Actions;
use crate::store::Store;
use crate::streams::Streams;

/// During one event.
pub(crate) struct Workplace<'a> {
    pub store: &'a mut Store,
    pub workers: &'a Workers,
    pub streams: &'a mut Streams,
    pub pauses: &'a mut Pauses,
    pub now: Duration,
    pub out: &'a mut Actions,
}

/// For as long as the pass lasts.
pub(super) struct Place {
    pub group: u32,
    pub shares: Vec<usize>,
    /// Whether the job has no other group.
    pub is_alone: bool,
    pub began_at: Duration,
}

/// The times between a server's updates within one call, through failovers, moves and rollbacks.
#[derive(Default)]
pub(crate) struct Pauses {
    call: u64,
    updated_at: Option<Duration>,
    pub longest: Duration,
}

impl Pauses {
    pub(super) fn begin(&mut self, call: u64) {
        self.updated_at.take_if(|_| call != self.call);
        self.call = call;
    }

    pub(super) fn note_update(&mut self, now: Duration) {
        self.longest = self.longest.max(now - self.updated_at.replace(now).unwrap_or(now));
    }

    /// The server holds nothing, so the job does not wait for it.
    pub fn leave(&mut self) {
        self.updated_at = None;
    }
}
