//! Reads the weights for one batch that is not trained on. One trainer may do so alone.

use std::sync::Arc;

use oarlock_data::Batch;
use oarlock_table::KeyIndex;
use oarlock_wire::proto::pull::Dense;
use oarlock_wire::proto::{Pull, Rows, Tensor};
use oarlock_wire::{Failure, Message};

use crate::communicator::DenseMessage;
use crate::prepared::Prepared;
use crate::schedule::misfit;
use crate::task::Weights;
use crate::{Effect, Work, Worker};

pub struct Peek {
    work: Arc<Work>,
    prepared: Prepared,
    /// By server.
    parts: Vec<Part>,
    /// The number that the answers will carry, once they have been asked for.
    pub(crate) asked: Option<u64>,
}

struct Part {
    pull: Pull,
    /// Floats of each table's rows, and of the dense weights.
    sizes: (Vec<usize>, usize),
    answer: Option<(Vec<Tensor>, DenseMessage)>,
}

impl Peek {
    pub fn new(work: &Arc<Work>, batch: Batch) -> Self {
        let mut prepared = Prepared::default();
        prepared.batch = batch;
        prepared.number_keys(work, &mut KeyIndex::default());
        let part = |server| {
            let tables = work.plan.tables.iter().enumerate().map(|(table, plan)| {
                let keys = prepared.keys(work, table).keys(server);
                (keys.len() / 8 * plan.dim, keys)
            });
            let (floats, keys) = tables.unzip();
            let pull = Pull { keys, is_peek: true, dense: Dense::Always.into(), ..Pull::default() };
            Part { pull, sizes: (floats, work.dense_len(server)), answer: None }
        };
        Self {
            parts: (0..work.servers()).map(part).collect(),
            work: work.clone(),
            prepared,
            asked: None,
        }
    }

    /// `when` names the deal, lane and batches to wait for, if any.
    pub(crate) fn ask(&mut self, number: u64, when: &Pull, out: &mut Vec<Effect>) {
        self.asked = Some(number);
        let &Pull { deal, lane, after, .. } = when;
        for (server, part) in self.parts.iter_mut().enumerate() {
            part.answer = None;
            let pull = Pull { deal, lane, after, batch: number, ..part.pull.clone() };
            out.push(Effect::Send(server, Message::Pull(pull)));
        }
    }

    /// `number` is higher than that of any earlier message.
    pub(crate) fn on_rows(
        &mut self,
        server: usize,
        number: u64,
        rows: Rows,
    ) -> Result<(), Failure> {
        if self.asked != Some(rows.batch) {
            return Ok(());
        }
        let (part, bytes) = (&mut self.parts[server], rows.dense.unwrap_or_default());
        let (floats, dense) = &part.sizes;
        if bytes.len() != 4 * dense
            || !floats.iter().copied().map(Some).eq(rows.tables.iter().map(Tensor::floats))
        {
            return Err(misfit(server));
        }
        part.answer = Some((rows.tables, DenseMessage { number, bytes }));
        Ok(())
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.parts.iter().all(|part| part.answer.is_some())
    }

    /// Gives the values of the work's `fetch`, for a peek that a session has given back.
    pub fn compute(self, worker: &mut Worker) -> Result<Vec<Vec<f32>>, Failure> {
        let (rows, dense) = self.parts.into_iter().filter_map(|part| part.answer).unzip();
        Ok(worker.compute(&self.work, &self.prepared, &Weights::Pulled { rows, dense })?.fetched)
    }
}
