//! Answers pulls that are no batch of a lane.

use oarlock_wire::proto::{Pull, Rows};
use oarlock_wire::{Failure, Message};

use super::Host;
use crate::node::{Effects, LinkId};

impl Host {
    /// A trainer waits for one at a time, so its newest replaces any other.
    pub fn peek(&mut self, from: LinkId, pull: Pull, out: &mut Effects) -> Result<(), Failure> {
        if self.peeks.get(&from).is_none_or(|waiting| waiting.batch < pull.batch) {
            self.peeks.insert(from, pull);
        }
        self.answer_peeks(out)
    }

    pub(super) fn answer_peeks(&mut self, out: &mut Effects) -> Result<(), Failure> {
        let Some(store) =
            self.store.as_mut().filter(|_| self.orders.is_empty() && !self.peeks.is_empty())
        else {
            return Ok(());
        };
        // One of an older deal is asked for again under the next.
        let round = self.round.as_ref();
        self.peeks
            .retain(|_, pull| pull.deal.is_none() || pull.deal == round.map(|round| round.deal));
        let is_due = |_: &LinkId, pull: &mut Pull| {
            let applied = round.and_then(|round| round.applied.get(pull.lane as usize));
            pull.after <= applied.copied().unwrap_or(0)
        };
        for (from, pull) in self.peeks.extract_if(.., is_due) {
            store
                .check_pull(&pull)
                .map_err(|why| Failure::other(format!("refused a pull: {why}")))?;
            let rows = Rows {
                batch: pull.batch,
                tables: store.pull(&self.workers, &pull)?,
                dense: Some(store.dense_bytes(&self.workers)),
                is_peek: true,
                ..Rows::default()
            };
            out.send(from, Message::Rows(rows));
        }
        self.keep_within_limit(out)
    }
}
