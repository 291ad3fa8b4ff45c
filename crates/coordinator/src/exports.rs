//! Saves to a folder of the user's choice. One trainer may ask alone, so it is no numbered call.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};

use oarlock_wire::proto::{Export, Exported};
use oarlock_wire::{Message, PeerId};

use crate::effects::Effects;

/// Tells one state of the weights from another: the generation, the call and the steps.
pub(crate) type Moment = (u64, usize, u64);

/// More than a program saves between two steps.
const REMEMBERED: usize = 8;

#[derive(Default)]
pub(crate) struct Exports {
    /// Each trainer's request, until it is answered.
    waiting: BTreeMap<PeerId, Export>,
    /// Those begun at the newest moment, without what tells one trainer's request from another's.
    written: VecDeque<(Export, Moment)>,
}

impl Exports {
    pub fn take(&mut self, peer: PeerId, export: Export) {
        self.waiting.insert(peer, export);
    }

    pub fn remove(&mut self, peer: PeerId) {
        self.waiting.remove(&peer);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Answers what needs no writing, and gives the first that does. `place` says where the job
    /// is, against the place in the trainer's program at which it asks.
    pub fn next(
        &mut self,
        moment: Moment,
        place: impl Fn(PeerId, &Export) -> Ordering,
        out: &mut Effects,
    ) -> Option<Export> {
        let mut due = None;
        self.waiting.retain(|&peer, export| {
            let (place, wanted) = (place(peer, export), (anonymous(export), moment));
            if place.is_eq() && !self.written.contains(&wanted) {
                due.get_or_insert(wanted.0);
            } else if place.is_ge() {
                let exported = Exported { number: export.number, is_past: place.is_gt() };
                out.send(peer, Message::Exported(exported));
                return false;
            }
            true
        });
        due
    }

    pub fn begin(&mut self, export: Export, moment: Moment) {
        self.written.retain(|(earlier, at)| *at == moment && earlier.folder != export.folder);
        self.written.drain(..self.written.len().saturating_sub(REMEMBERED));
        self.written.push_back((export, moment));
    }
}

fn anonymous(export: &Export) -> Export {
    Export { number: 0, fed: None, ..export.clone() }
}
