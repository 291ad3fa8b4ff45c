//! Decides when computed batches go to the servers, and sends them.

use oarlock_data::Cursor;
use oarlock_wire::proto::{self, Position, Push, Span};
use oarlock_wire::{Message, batches_per_update};

use super::{Grouping, Schedule};
use crate::lanes::{Action, Lane};
use crate::links::Links;
use crate::outgoing::Bundle;
use crate::task::Computed;
use crate::work::Exchange;

/// One message takes no more pulls once it has this many bytes of keys.
const MOST_KEY_BYTES: usize = 4 << 20;

impl Schedule {
    pub(super) fn on_computed(
        &mut self,
        number: u32,
        Computed { outcome, gradients, rate_factor, .. }: Computed,
        next: Cursor,
    ) {
        let Cursor { epoch, window, row } = next;
        let finish = |lane: &mut Lane| {
            (lane.computed, lane.is_computing) = (lane.computed + 1, false);
            let end = Position {
                batches: lane.computed,
                epoch,
                window,
                row,
                is_finished: epoch >= self.epochs,
            };
            let (lease, first, examples) = (lane.lease, lane.computed - 1, outcome.examples);
            let span = Span {
                lane: number,
                lease,
                first,
                end: Some(end),
                examples,
                tables: Vec::new(),
                outcome: Some(outcome),
                rate_factor,
            };
            (span, first < lane.replay_until)
        };
        match (self.lanes.change(number, finish), &mut self.local_steps) {
            (Some((span, _)), Some(steps)) => steps.add(span),
            (Some((span, true)), None) => {
                self.outgoing.close();
                self.outgoing.add(span, gradients);
                self.outgoing.close();
            }
            (Some((span, _)), None)
                if span.examples == 0 && self.grouping == Grouping::EveryLane =>
            {
                self.resting.push(span)
            }
            (Some((span, false)), None) => self.outgoing.add(span, gradients),
            (None, _) => {}
        }
    }

    /// Sends what is ready to be pushed.
    pub(super) fn push(&mut self, links: &mut Links) {
        if self.local_steps.is_some() {
            // A trade is too rare to wait for.
            self.send(Vec::new(), links);
            let trade = self
                .local_steps
                .as_mut()
                .and_then(|steps| steps.trade(&self.work, &self.shards, self.pushes));
            return trade.into_iter().for_each(|pushes| self.send(pushes, links));
        }
        while let Some(bundle) = self.next_bundle() {
            let mut pushes = bundle.into_pushes(&self.shards);
            let trained = pushes[0]
                .spans
                .iter()
                .filter(|span| span.examples > 0 && self.work.exchange != Exchange::Nothing);
            let steps = trained
                .take(if self.grouping == Grouping::EveryLane { 1 } else { usize::MAX })
                .count() as u64;
            pushes.iter_mut().for_each(|push| (push.number, push.steps) = (self.pushes, steps));
            self.send(pushes, links);
        }
    }

    fn next_bundle(&mut self) -> Option<Bundle> {
        let is_leaving =
            |span: &Span| self.lanes.get(span.lane).is_some_and(|lane| lane.is_revoked);
        let is_epoch_over = self.resting.len() as u64 >= self.lanes.totals.active;
        for span in self.resting.extract_if(.., |span| is_epoch_over || is_leaving(span)) {
            self.outgoing.add(span, None);
        }
        let (batches, totals) = (self.outgoing.open_batches() as u64, self.lanes.totals);
        let is_idle = totals.computing == 0 && self.lanes.first(Action::Compute).is_none();
        let is_due = match self.grouping {
            Grouping::Step => is_idle || self.outgoing.is_full(),
            Grouping::EveryLane => batches + self.resting.len() as u64 >= totals.active,
            Grouping::Threads => {
                let wanted = batches_per_update(
                    totals.active.min(self.threads) as u32,
                    self.work.exchange.depth(),
                );
                is_idle || self.outgoing.is_full() || batches >= wanted.into()
            }
        };
        if is_due {
            self.outgoing.close();
        }
        self.outgoing.pop()
    }

    /// `pushes` are one for each group, or none. Every pull that may go now goes too.
    pub(super) fn send(&mut self, pushes: Vec<Push>, links: &mut Links) {
        self.pushes += u64::from(!pushes.is_empty());
        for span in pushes.first().into_iter().flat_map(|push| &push.spans) {
            self.lanes.change(span.lane, |lane| {
                lane.pushed = span.end.map_or(lane.pushed, |end| end.batches)
            });
            self.drain_if_done(span.lane);
        }
        let mut pushes = pushes.into_iter();
        loop {
            let (mut pulls, mut bytes) = (vec![Vec::new(); self.shards.groups()], 0);
            while bytes < MOST_KEY_BYTES
                && let Some(more) = self.pull_next(&mut pulls)
            {
                bytes += more;
            }
            if pushes.len() == 0 && pulls[0].is_empty() {
                return;
            }
            let (map_version, encoding) = (self.shards.version, self.work.encodings.0.into());
            for (group, pulls) in pulls.into_iter().enumerate() {
                let exchange = proto::Exchange {
                    pass: self.pass,
                    map_version,
                    push: pushes.next(),
                    pulls,
                    encoding,
                    group: group as u32,
                };
                links.send_to_group(group, Message::Exchange(exchange));
            }
        }
    }
}
