//! A group's second copy. It applies what the primary has applied, in that order, and can take the
//! primary's place in the middle of a pass.

use oarlock_wire::Failure;
use oarlock_wire::proto::begin_pass::Rule;
use oarlock_wire::proto::{BeginPass, Forward, Outcome, Position};
use oarlock_wire::tensor::from_bytes;

use super::answers::Overwritten;
use super::running::Pass;
use super::workplace::{Place, Workplace};
use crate::weights::Gradient;

pub(super) struct Standby {
    pub primary: usize,
    place: Place,
    is_sync: bool,
    /// As they are without `last`.
    lanes: Vec<Position>,
    steps: u64,
    total: Outcome,
    /// In sync, the newest step waits for the next. Another group may yet lack a push of it, which
    /// would then have to be computed again from the weights before.
    last: Option<Forward>,
}

impl Standby {
    pub fn new(begin: &BeginPass, place: Place, primary: usize) -> Self {
        Self {
            primary,
            place,
            is_sync: begin.rule() == Rule::Step,
            lanes: begin.lanes.clone(),
            steps: begin.steps,
            total: Outcome::default(),
            last: None,
        }
    }

    pub fn take(&mut self, update: Forward, work: &mut Workplace) -> Result<(), Failure> {
        self.apply_last(work)?;
        work.store.note_message(update.rows.iter().map(|rows| rows.bytes.len()).sum::<usize>() / 2);
        self.last = Some(update);
        if self.is_sync { Ok(()) } else { self.apply_last(work) }
    }

    pub fn apply_last(&mut self, work: &mut Workplace) -> Result<(), Failure> {
        let Some(update) = self.last.take() else { return Ok(()) };
        work.store.put_records(work.workers, &update.rows, true)?;
        if let Some(dense) = &update.dense {
            let dense = from_bytes(dense).unwrap_or_default();
            let gradient = Gradient::mean_of(&dense, &[], update.examples);
            let gradient = Gradient { rate_factor: update.rate_factor, ..gradient };
            work.store.optimize(work.workers, &self.place.shares, gradient, self.steps)?;
        }
        for (lane, end) in update.lanes {
            self.lanes.get_mut(lane as usize).into_iter().for_each(|position| *position = end);
        }
        (self.steps, self.total) = (update.steps, update.total.unwrap_or_default());
        Ok(())
    }

    pub fn promote(mut self, begin: &BeginPass, work: &mut Workplace) -> Result<Pass, Failure> {
        let overwritten = |last: &Forward| {
            Overwritten::by(&last.rows, &self.place.shares, work.store, work.workers)
        };
        let overwritten = self.last.as_ref().map(overwritten).transpose()?;
        self.apply_last(work)?;
        let begin = BeginPass { lanes: self.lanes, steps: self.steps, ..begin.clone() };
        let mut pass = Pass::new(&begin, self.place, work);
        pass.inherit(self.total, overwritten);
        Ok(pass)
    }
}
